// A stand-in for NVML: two H100s on NVSwitches, two A40s with a bridge, and a card of another container.
//   -DMIG         the last A40's place holds an A100 in MIG mode
//   -DINIT=n      what nvmlInit_v2 returns
//   -DDRIVER="…"  the driver's version
//   -DCONFIDENTIAL
// Events are read from a file. Xid 79 loses its card, and a recovery event asks for a reset.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef VENDOR_HEADER
#include <nvml.h>
#else
typedef int nvmlReturn_t, nvmlEnableState_t, nvmlGpuTopologyLevel_t, nvmlGpuP2PCapsIndex_t, nvmlGpuP2PStatus_t,
    nvmlIntNvLinkDeviceType_t, nvmlComputeMode_t;
typedef void *nvmlDevice_t, *nvmlEventSet_t;
typedef struct { unsigned long long total, free, used; } nvmlMemory_t;
typedef struct { unsigned gpu, memory; } nvmlUtilization_t;
typedef struct { char legacy[16]; unsigned domain, bus, device, ids[2]; char text[32]; } nvmlPciInfo_t;
typedef struct { unsigned environment, ccFeature, tools; } nvmlConfComputeSystemState_t;
typedef struct { nvmlDevice_t device; unsigned long long eventType, eventData; unsigned instances[2]; } nvmlEventData_t;
typedef struct {
  unsigned fieldId, scope;
  long long times[2];
  int type, nvmlReturn;
  union { unsigned uiVal; double wide; } value;
} nvmlFieldValue_t;
enum {
  NVML_SUCCESS = 0, NVML_ERROR_NOT_SUPPORTED = 3, NVML_ERROR_NO_PERMISSION = 4, NVML_ERROR_NOT_FOUND = 6,
  NVML_ERROR_TIMEOUT = 10, NVML_ERROR_GPU_IS_LOST = 15, NVML_TOPOLOGY_SINGLE = 10, NVML_TOPOLOGY_SYSTEM = 50,
  NVML_P2P_CAPS_INDEX_NVLINK = 2, NVML_P2P_STATUS_OK = 0, NVML_P2P_STATUS_NOT_SUPPORTED = 5,
  NVML_NVLINK_DEVICE_TYPE_GPU = 0, NVML_NVLINK_DEVICE_TYPE_SWITCH = 2, NVML_COMPUTEMODE_DEFAULT = 0,
  NVML_FI_DEV_GET_GPU_RECOVERY_ACTION = 230, NVML_GPU_RECOVERY_ACTION_GPU_RESET = 1,
  nvmlEventTypeDoubleBitEccError = 2, nvmlEventTypeXidCriticalError = 8, nvmlEventTypeGpuRecoveryAction = 0x8000,
};
#endif

#ifndef INIT
#define INIT NVML_SUCCESS
#endif
#ifndef DRIVER
#define DRIVER "570.86.15"
#endif

static struct card {
  const char *name;
  int sm, gib, links, mig, instance;
  int lost, action;
  unsigned long long registered;
} cards[] = {
    {"NVIDIA H100", 90, 80, 18}, {"NVIDIA H100", 90, 80, 18}, {"NVIDIA A40", 86, 48, 4},
#ifdef MIG
    {"NVIDIA A100", 80, 40, 0, 1},
#else
    {"NVIDIA A40", 86, 48, 4},
#endif
    {"NVIDIA A100 MIG 3g.20gb", 80, 20, 0, 0, 1}, {"NVIDIA A100 MIG 1g.5gb", 80, 5, 0, 0, 9},
};

// From NVML 13 on, a handle may be a struct that holds the pointer.
static struct card *card(nvmlDevice_t device) { return *(struct card **)&device; }
static int place(nvmlDevice_t device) { return card(device) - cards; }
static nvmlReturn_t give(nvmlDevice_t *device, int place) { *(struct card **)device = cards + place; return NVML_SUCCESS; }
static nvmlReturn_t locate(nvmlPciInfo_t *pci, int place) {
  memset(pci, 0, sizeof *pci);
  pci->bus = 0x18 + 0x20 * place;
  return NVML_SUCCESS;
}

#define ANSWER(...) { __VA_ARGS__; return NVML_SUCCESS; }

nvmlReturn_t nvmlInit_v2(void) { return INIT; }
nvmlReturn_t nvmlShutdown(void) ANSWER()
nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) ANSWER(snprintf(text, size, DRIVER))
#ifdef CONFIDENTIAL
nvmlReturn_t nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t *state) ANSWER(state->ccFeature = 1)
#endif
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) ANSWER(*count = 5)
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  if (index == 4) return NVML_ERROR_NO_PERMISSION;
  return cards[3 - index].lost ? NVML_ERROR_GPU_IS_LOST : give(device, 3 - index);
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *text, unsigned size)
    ANSWER(snprintf(text, size, "%s-00000000-0000-0000-0000-0000000000a%d", card(d)->instance ? "MIG" : "GPU", place(d)))
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *text, unsigned size) ANSWER(snprintf(text, size, "%s", card(d)->name))
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *memory)
    ANSWER(memory->total = (unsigned long long)card(d)->gib << 30, memory->free = 1, memory->used = 2)
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *rates) {
  if (card(d)->mig || card(d)->instance) return NVML_ERROR_NOT_SUPPORTED;
  rates->gpu = 90 + place(d), rates->memory = 7;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
  int place;
  return sscanf(uuid, "%*3s-00000000-0000-0000-0000-0000000000a%d", &place) == 1 ? give(device, place) : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor)
    ANSWER(*major = card(d)->sm / 10, *minor = card(d)->sm % 10)
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t d, unsigned *minor) ANSWER(*minor = 4 + place(d))
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *pci) { return locate(pci, place(d)); }
nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t d, unsigned words, unsigned long *set)
    ANSWER(memset(set, 0, words * sizeof *set), set[place(d) / 2] = 6)
nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t d, nvmlComputeMode_t *mode) ANSWER(*mode = NVML_COMPUTEMODE_DEFAULT)

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending) {
  if (card(d)->sm == 86) return NVML_ERROR_NOT_SUPPORTED;
  ANSWER(*current = card(d)->mig, *pending = 1)
}
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *count) ANSWER(*count = 7)
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned slot, nvmlDevice_t *instance) {
  return slot == 0 || slot == 2 ? give(instance, 4 + slot / 2) : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t d, unsigned *id) ANSWER(*id = card(d)->instance)
nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t d, unsigned *id) ANSWER(*id = 0)

static int paired(nvmlDevice_t a, nvmlDevice_t b) { return place(a) / 2 == place(b) / 2; }
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *level)
    ANSWER(*level = paired(a, b) ? NVML_TOPOLOGY_SINGLE : NVML_TOPOLOGY_SYSTEM)
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t index, nvmlGpuP2PStatus_t *status)
    ANSWER(*status = index == NVML_P2P_CAPS_INDEX_NVLINK && paired(a, b) ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED)
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t d, unsigned link, nvmlEnableState_t *active) {
  if (link >= 18) return NVML_ERROR_NOT_SUPPORTED;
  ANSWER(*active = link < card(d)->links)
}
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t d, unsigned link, nvmlIntNvLinkDeviceType_t *type)
    ANSWER(*type = card(d)->sm == 90 ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU)
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t d, unsigned link, nvmlPciInfo_t *pci) { return locate(pci, place(d) ^ 1); }

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed)
    ANSWER(*corrected = 3, *uncorrected = 1, *pending = 1, *failed = 0)
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int count, nvmlFieldValue_t *values) {
  for (int i = 0; i < count; i++) {
    values[i].nvmlReturn = values[i].fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    values[i].value.uiVal = card(d)->action;
  }
  return NVML_SUCCESS;
}

static const unsigned long long supported = nvmlEventTypeDoubleBitEccError | nvmlEventTypeXidCriticalError | nvmlEventTypeGpuRecoveryAction;
static long events_read;

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) ANSWER(*(void **)set = &events_read)
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) ANSWER()
nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t d, unsigned long long *kinds) ANSWER(*kinds = supported | 1)
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long kinds, nvmlEventSet_t set) {
  if (kinds & ~supported) return NVML_ERROR_NOT_SUPPORTED;
  ANSWER(card(d)->registered = kinds)
}
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned milliseconds) {
  int at = 0, got = 0;
  FILE *events = fopen("@FOLDER@/events", "r");
  if (events) {
    fseek(events, events_read, SEEK_SET);
    got = fscanf(events, "%d %llx %llu", &at, &data->eventType, &data->eventData) == 3;
    if (got) events_read = ftell(events);
    fclose(events);
  }
  if (!got || !(cards[at].registered & data->eventType)) {
    usleep(1000);
    return NVML_ERROR_TIMEOUT;
  }
  cards[at].lost |= data->eventData == 79;
  if (data->eventType == nvmlEventTypeGpuRecoveryAction) cards[at].action = NVML_GPU_RECOVERY_ACTION_GPU_RESET;
  return give(&data->device, at);
}
