package abi

// The structs that the host path uses.
const (
	Version              Struct = "nv_ioctl_rm_api_version_t"
	CardInfo             Struct = "nv_ioctl_card_info_t"
	RegisterFD           Struct = "nv_ioctl_register_fd_t"
	Alloc                Struct = "NVOS21_PARAMETERS"
	Control              Struct = "NVOS54_PARAMETERS"
	Free                 Struct = "NVOS00_PARAMETERS"
	AllocMemory          Struct = "nv_ioctl_nvos02_parameters_with_fd"
	MapMemory            Struct = "nv_ioctl_nvos33_parameters_with_fd"
	UnmapMemory          Struct = "NVOS34_PARAMETERS"
	MapDMA               Struct = "NVOS46_PARAMETERS"
	UnmapDMA             Struct = "NVOS47_PARAMETERS"
	DeviceParams         Struct = "NV0080_ALLOC_PARAMETERS"
	SubdeviceParams      Struct = "NV2080_ALLOC_PARAMETERS"
	UsermodeParams       Struct = "NV_HOPPER_USERMODE_A_PARAMS"
	VASpaceParams        Struct = "NV_VASPACE_ALLOCATION_PARAMETERS"
	VirtualParams        Struct = "NV_MEMORY_VIRTUAL_ALLOCATION_PARAMS"
	MemoryParams         Struct = "NV_MEMORY_ALLOCATION_PARAMS"
	GroupParams          Struct = "NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS"
	ShareParams          Struct = "NV_CTXSHARE_ALLOCATION_PARAMETERS"
	ChannelParams        Struct = "NV_CHANNEL_ALLOC_PARAMS"
	ConfidentialParams   Struct = "NV_CONFIDENTIAL_COMPUTE_ALLOC_PARAMS"
	IDInfo               Struct = "NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS"
	ClassList            Struct = "NV0080_CTRL_GPU_GET_CLASSLIST_PARAMS"
	GIDInfo              Struct = "NV2080_CTRL_GPU_GET_GID_INFO_PARAMS"
	GRInfo               Struct = "NV2080_CTRL_GR_GET_INFO_PARAMS"
	FBInfo               Struct = "NV2080_CTRL_FB_GET_INFO_V2_PARAMS"
	GPUInfo              Struct = "NV2080_CTRL_GPU_GET_INFO_V2_PARAMS"
	Capabilities         Struct = "NV_CONF_COMPUTE_CTRL_CMD_SYSTEM_GET_CAPABILITIES_PARAMS"
	Token                Struct = "NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS"
	Schedule             Struct = "NVA06C_CTRL_GPFIFO_SCHEDULE_PARAMS"
	Notification         Struct = "NvNotification"
	UVMInitialize        Struct = "UVM_INITIALIZE_PARAMS"
	UVMInitializeMM      Struct = "UVM_MM_INITIALIZE_PARAMS"
	UVMRegisterGPU       Struct = "UVM_REGISTER_GPU_PARAMS"
	UVMUnregisterGPU     Struct = "UVM_UNREGISTER_GPU_PARAMS"
	UVMRegisterSpace     Struct = "UVM_REGISTER_GPU_VASPACE_PARAMS"
	UVMUnregisterSpace   Struct = "UVM_UNREGISTER_GPU_VASPACE_PARAMS"
	UVMRegisterChannel   Struct = "UVM_REGISTER_CHANNEL_PARAMS"
	UVMUnregisterChannel Struct = "UVM_UNREGISTER_CHANNEL_PARAMS"
	UVMCreateRange       Struct = "UVM_CREATE_EXTERNAL_RANGE_PARAMS"
	UVMMap               Struct = "UVM_MAP_EXTERNAL_ALLOCATION_PARAMS"
	UVMFree              Struct = "UVM_FREE_PARAMS"
)

// oldest is branch 535, from which the others inherit.
var oldest = layouts{
	Version: {72, fields{"cmd": {0, 4}, "reply": {4, 4}, "versionString": {8, 64}}},
	CardInfo: {72, fields{
		"valid": {0, 1}, "domain": {4, 4}, "bus": {8, 1}, "slot": {9, 1},
		"function": {10, 1}, "gpu_id": {16, 4}, "minor_number": {56, 4},
	}},
	RegisterFD: {4, fields{"ctl_fd": {0, 4}}},
	Alloc: {32, fields{
		"hRoot": {0, 4}, "hObjectParent": {4, 4}, "hObjectNew": {8, 4}, "hClass": {12, 4},
		"pAllocParms": {16, 8}, "paramsSize": {24, 4}, "status": {28, 4},
	}},
	Control: {32, fields{
		"hClient": {0, 4}, "hObject": {4, 4}, "cmd": {8, 4},
		"params": {16, 8}, "paramsSize": {24, 4}, "status": {28, 4},
	}},
	Free: {16, fields{"hRoot": {0, 4}, "hObjectParent": {4, 4}, "hObjectOld": {8, 4}, "status": {12, 4}}},
	AllocMemory: {56, fields{
		"hRoot": {0, 4}, "hObjectParent": {4, 4}, "hObjectNew": {8, 4}, "hClass": {12, 4}, "flags": {16, 4},
		"pMemory": {24, 8}, "limit": {32, 8}, "status": {40, 4}, "fd": {48, 4},
	}},
	MapMemory: {56, fields{
		"hClient": {0, 4}, "hDevice": {4, 4}, "hMemory": {8, 4}, "offset": {16, 8}, "length": {24, 8},
		"pLinearAddress": {32, 8}, "status": {40, 4}, "flags": {44, 4}, "fd": {48, 4},
	}},
	UnmapMemory: {32, fields{
		"hClient": {0, 4}, "hDevice": {4, 4}, "hMemory": {8, 4},
		"pLinearAddress": {16, 8}, "status": {24, 4},
	}},
	MapDMA:          {56, with(mapDMAFields, fields{"dmaOffset": {40, 8}, "status": {48, 4}})},
	UnmapDMA:        {40, with(unmapDMAFields, fields{"status": {32, 4}})},
	DeviceParams:    {56, fields{"deviceId": {0, 4}, "hClientShare": {4, 4}, "vaMode": {48, 4}}},
	SubdeviceParams: {4, fields{"subDeviceId": {0, 4}}},
	UsermodeParams:  {2, fields{"bBar1Mapping": {0, 1}}},
	VASpaceParams:   {48, fields{"flags": {4, 4}, "vaSize": {8, 8}, "vaBase": {40, 8}}},
	VirtualParams:   {24, fields{"offset": {0, 8}, "limit": {8, 8}, "hVASpace": {16, 4}}},
	MemoryParams: {120, fields{
		"owner": {0, 4}, "type": {4, 4}, "flags": {8, 4}, "attr": {24, 4}, "attr2": {28, 4},
		"format": {32, 4}, "size": {64, 8}, "alignment": {72, 8}, "limit": {88, 8},
	}},
	GroupParams: {20, fields{"hVASpace": {8, 4}, "engineType": {12, 4}}},
	ShareParams: {12, fields{"hVASpace": {0, 4}, "flags": {4, 4}}},
	ChannelParams: {360, fields{
		"hObjectError": {0, 4}, "hObjectBuffer": {4, 4}, "gpFifoOffset": {8, 8}, "gpFifoEntries": {16, 4}, "flags": {20, 4},
		"hContextShare": {24, 4}, "hVASpace": {28, 4}, "hUserdMemory": {32, 4}, "userdOffset": {64, 8}, "engineType": {128, 4},
	}},
	ConfidentialParams: {4, fields{"hClient": {0, 4}}},
	IDInfo:             {32, fields{"gpuId": {0, 4}, "deviceInstance": {8, 4}}},
	ClassList:          {16, fields{"numClasses": {0, 4}, "classList": {8, 8}}},
	GIDInfo:            {268, fields{"flags": {4, 4}, "length": {8, 4}, "data": {12, 256}}},
	GRInfo:             {32, fields{"grInfoListSize": {0, 4}, "grInfoList": {8, 8}}},
	FBInfo:             infoList(436, "fbInfoList"),
	GPUInfo:            infoList(516, "gpuInfoList"),
	Capabilities:       {5, fields{"ccFeature": {3, 1}}},
	Token:              {4, fields{"workSubmitToken": {0, 4}}},
	Schedule:           {2, fields{"bEnable": {0, 1}}},
	Notification:       {16, fields{"timeStamp": {0, 8}, "info32": {8, 4}, "info16": {12, 2}, "status": {14, 2}}},
	UVMInitialize:      {16, fields{"flags": {0, 8}, "rmStatus": {8, 4}}},
	UVMInitializeMM:    {8, fields{"uvmFd": {0, 4}, "rmStatus": {4, 4}}},
	UVMRegisterGPU:     {40, fields{"gpuUuid": {0, 16}, "rmCtrlFd": {24, 4}, "rmStatus": {36, 4}}},
	UVMUnregisterGPU:   {20, fields{"gpuUuid": {0, 16}, "rmStatus": {16, 4}}},
	UVMRegisterSpace: {32, fields{
		"gpuUuid": {0, 16}, "rmCtrlFd": {16, 4}, "hClient": {20, 4},
		"hVaSpace": {24, 4}, "rmStatus": {28, 4},
	}},
	UVMUnregisterSpace: {20, fields{"gpuUuid": {0, 16}, "rmStatus": {16, 4}}},
	UVMRegisterChannel: {56, fields{
		"gpuUuid": {0, 16}, "rmCtrlFd": {16, 4}, "hClient": {20, 4}, "hChannel": {24, 4},
		"base": {32, 8}, "length": {40, 8}, "rmStatus": {48, 4},
	}},
	UVMUnregisterChannel: {28, fields{"gpuUuid": {0, 16}, "hClient": {16, 4}, "hChannel": {20, 4}, "rmStatus": {24, 4}}},
	UVMCreateRange:       {24, fields{"base": {0, 8}, "length": {8, 8}, "rmStatus": {16, 4}}},
	UVMMap:               uvmMap(1200),
	UVMFree:              {24, fields{"base": {0, 8}, "length": {8, 8}, "rmStatus": {16, 4}}},
}

var (
	mapDMAFields = fields{
		"hClient": {0, 4}, "hDevice": {4, 4}, "hDma": {8, 4}, "hMemory": {12, 4},
		"offset": {16, 8}, "length": {24, 8}, "flags": {32, 4},
	}
	unmapDMAFields = fields{
		"hClient": {0, 4}, "hDevice": {4, 4}, "hDma": {8, 4},
		"hMemory": {12, 4}, "dmaOffset": {24, 8},
	}
)

// infoList is a count, then as many {index, value} pairs as the branch has room for.
func infoList(size int, name string) Layout {
	return Layout{size, fields{name + "Size": {0, 4}, name: {4, size - 4}}}
}

// uvmMap has an attribute entry for each GPU that the branch supports. We use the first.
func uvmMap(size int) Layout {
	return Layout{size, fields{
		"base": {0, 8}, "length": {8, 8}, "offset": {16, 8}, "gpuUuid": {24, 16}, "gpuMappingType": {40, 4},
		"gpuAttributesCount": {size - 24, 8}, "rmCtrlFd": {size - 16, 4}, "hClient": {size - 12, 4},
		"hMemory": {size - 8, 4}, "rmStatus": {size - 4, 4},
	}}
}
