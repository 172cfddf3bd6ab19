package rm

import (
	"errors"
	"syscall"
	"testing"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/push"
)

// These tests put mistakes into the host path. The model must catch each, or the others prove little.

// tamperer changes the ioctls of one kind on their way to the model.
type tamperer struct {
	*model.Model
	op     abi.Op
	change func(outer abi.Message, inner []byte) (send bool)
	window []byte
}

var branch580, _ = abi.ForVersion(model.DefaultDriverVersion)

func (d *tamperer) Reserve(hint uintptr, bytes int) (window []byte, err error) {
	d.window, err = d.Model.Reserve(hint, bytes)
	return d.window, err
}

func (d *tamperer) Ioctl(fd driver.FD, request uint32, arg []byte) error {
	scratch := tinyPlan().Place().Scratch
	if request == d.op.Request(len(arg)) && !d.change(branch580.Layout(d.op.Struct).At(arg), d.window[scratch.Host+scratch.Bytes/4:]) {
		return nil
	}
	return d.Model.Ioctl(fd, request, arg)
}

func skip(op abi.Op) tamperer {
	return tamperer{op: op, change: func(abi.Message, []byte) bool { return false }}
}

func set(op abi.Op, field string, value uint64) tamperer {
	return tamperer{op: op, change: func(m abi.Message, _ []byte) bool {
		m.Set(field, value)
		return true
	}}
}

func setParam(class uint64, s abi.Struct, field string, value uint64) tamperer {
	return tamperer{op: abi.OpAlloc, change: func(m abi.Message, inner []byte) bool {
		if m.Get("hClass") == class {
			branch580.Layout(s).At(inner).Set(field, value)
		}
		return true
	}}
}

func TestModelRefusesWrongCalls(t *testing.T) {
	for _, c := range []struct {
		mistake tamperer
		want    string
	}{
		{skip(abi.OpRegisterFD), "ALLOC 0x80: no permission"},
		{skip(abi.OpUVMInitialize), "UVM_MM_INITIALIZE: bad argument"},
		{skip(abi.OpUVMInitializeMM), "UVM_REGISTER_GPU_VASPACE: bad state"},
		{skip(abi.OpUVMRegisterGPU), "UVM_REGISTER_GPU_VASPACE: bad device"},
		{skip(abi.OpUVMRegisterSpace), "UVM_MAP_EXTERNAL_ALLOCATION: bad device"},
		{skip(abi.OpUVMCreateRange), "UVM_MAP_EXTERNAL_ALLOCATION: bad address"},
		{skip(abi.OpUVMRegisterChannel), "CONTROL 0xa06c0101: bad state"},
		{skip(abi.OpMapMemory), "mapping the doorbell registers region: invalid argument"},
		{set(abi.OpControl, "paramsSize", 36), "CONTROL 0x205: bad argument"},
		{set(abi.OpControl, "params", 0x1000), "CONTROL 0x205: bad address"},
		{set(abi.OpControl, "hClient", 1), "CONTROL 0x205: bad client"},
		{set(abi.OpAllocMemory, "hObjectNew", 0), "ALLOC_MEMORY 0x71: bad handle"},
		{set(abi.OpAllocMemory, "hObjectNew", 7), "bad handle"},
		{set(abi.OpMapMemory, "length", 4096), "no such device or address"},
		{set(abi.OpUVMInitialize, "flags", 0), "UVM_INITIALIZE: not supported"},
		{set(abi.OpUVMRegisterChannel, "base", base), "UVM_REGISTER_CHANNEL: address in use"},
		{set(abi.OpUVMRegisterChannel, "base", 1<<40), "UVM_REGISTER_CHANNEL: bad address"},
		{setParam(abi.ClassDevice, abi.DeviceParams, "deviceId", 0), "ALLOC 0x80: bad device"},
		{setParam(abi.ClassVASpace, abi.VASpaceParams, "flags", 0), "UVM_REGISTER_GPU_VASPACE: bad flags"},
		{setParam(abi.ClassVideoMemory, abi.MemoryParams, "owner", 0), "ALLOC 0x40: bad owner"},
		{setParam(abi.ClassVideoMemory, abi.MemoryParams, "size", 4096), "MAP_MEMORY: bad limit"},
		{setParam(abi.ClassGroup, abi.GroupParams, "engineType", 0), "ALLOC 0xa06c: bad argument"},
		{setParam(0xC56F, abi.ChannelParams, "hVASpace", 1), "ALLOC 0xc56f: bad argument"},
		{setParam(0xC56F, abi.ChannelParams, "gpFifoEntries", 500), "ALLOC 0xc56f: bad argument"},
		{setParam(0xC56F, abi.ChannelParams, "userdOffset", 256), "ALLOC 0xc56f: bad argument"},
	} {
		c.mistake.Model = must(model.New(model.Config{Cards: []model.Card{{SM: 86}}}))(t)
		_, err := Open(&c.mistake, Config{Plan: tinyPlan()})
		wantError(t, err, c.want)
		if leaks := c.mistake.Leaks(); len(leaks) > 0 {
			t.Errorf("%s: leaked %q", c.want, leaks)
		}
	}
}

func TestModelSeesWhatIsNotGivenBack(t *testing.T) {
	for _, op := range []abi.Op{abi.OpFree, abi.OpUnmapMemory, abi.OpUnmapDMA, abi.OpUVMFree, abi.OpUVMUnregisterChannel, abi.OpUVMUnregisterGPU} {
		d, lifecycle := skip(op), DirectRM
		if op.UVM {
			lifecycle = UVM
		}
		d.Model = must(model.New(model.Config{Cards: []model.Card{{SM: 86}}}))(t)
		h := must(Open(&d, Config{Plan: tinyPlan(), Lifecycle: lifecycle}))(t)
		held := len(d.Leaks())
		check(t, h.Close())
		if held == 0 || len(d.Swept()) == 0 {
			t.Errorf("without %s, the model saw %d things held and swept up %q", op.Name, held, d.Swept())
		}
	}
}

func TestModelRefusesAnotherBranchsLayouts(t *testing.T) {
	c := open(t, newModel(t, model.Config{DriverVersion: "575.64"}), Config{Lifecycle: DirectRM}).client
	ours := c.branch
	c.branch = branch580
	_, err := c.call(c.ctl, abi.OpMapDMA, nil)
	c.branch = ours
	if e, ok := errors.AsType[*CallError](err); !ok || e.Call.Errno != int(syscall.EINVAL) {
		t.Errorf("got %v", err)
	}
}

func TestModelFaultsOnWrongCommands(t *testing.T) {
	start := func(b push.Buffer, qmd uint64) push.Buffer {
		return b.Methods(push.SubCompute, push.SendQMD, uint32(qmd>>8)).Methods(push.SubCompute, push.ScheduleQMD, push.InvalidateCopySchedule)
	}
	for want, mistake := range map[string]func(h *Host, b push.Buffer, qmd uint64) push.Buffer{
		"a kernel could overtake": func(_ *Host, b push.Buffer, qmd uint64) push.Buffer { return start(start(b, qmd), qmd) },
		"release could overtake":  func(_ *Host, b push.Buffer, qmd uint64) push.Buffer { return start(b, qmd).Stamp(base) },
		"a copy could overtake": func(h *Host, b push.Buffer, qmd uint64) push.Buffer {
			return start(b, qmd).Copy(base, base+4, 4, h.queue.semaphores.Device+copySemaphore, 0)
		},
		"a QMD (256 bytes at 0x100000000) is not mapped": func(_ *Host, b push.Buffer, _ uint64) push.Buffer { return start(b, 1<<32) },
		"QMD major version is 0":                         func(_ *Host, b push.Buffer, qmd uint64) push.Buffer { return start(b, qmd+2048) },
		"QMD at 0x803000000 was rewritten": func(h *Host, b push.Buffer, qmd uint64) push.Buffer {
			h.qmds.bytes[48]++
			return start(b, qmd)
		},
		"program at 0x802000000 was rewritten": func(h *Host, b push.Buffer, qmd uint64) push.Buffer {
			copy(h.program.bytes, nop)
			return start(b, qmd)
		},
		"class 0xcbc0 has no object": func(_ *Host, b push.Buffer, _ uint64) push.Buffer {
			hopper, _ := arch.Lookup(90)
			return b.Methods(push.SubCompute, push.SetObject, hopper.ComputeClass)
		},
		"subchannel 2, which has no class": func(_ *Host, b push.Buffer, _ uint64) push.Buffer { return b.Methods(2, push.WaitForIdle, 0) },
		"windows need 4 GiB each": func(h *Host, b push.Buffer, qmd uint64) push.Buffer {
			return start(b.BindCompute(h.device.Arch.ComputeClass, base, arena.LocalWindow), qmd)
		},
		"local memory has 32768 bytes per TPC": func(h *Host, b push.Buffer, qmd uint64) push.Buffer {
			return start(b.SetLocalMemory(h.place.Local.Device, 0x8000), qmd)
		},
		"is not aligned to 16":  func(_ *Host, b push.Buffer, _ uint64) push.Buffer { return b.Release(base+8, 1) },
		"runs past its segment": func(_ *Host, b push.Buffer, _ uint64) push.Buffer { return b.Release(base, 1)[:8] },
	} {
		h := open(t, newModel(t, model.Config{}), Config{})
		wantCount(t, h, 1, 1)
		h.queue.end(mistake(h, h.queue.begin(), h.qmds.Device))
		wantError(t, h.Ping(t.Context()), want)
	}
}
