package rm

import (
	"fmt"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
)

// The allow-list: every call that may reach the driver. None changes a setting of the card, which
// root could otherwise do by the same ioctls.
var (
	allowedOps = []abi.Op{
		abi.OpVersion, abi.OpCardInfo, abi.OpRegisterFD, abi.OpAlloc, abi.OpAllocMemory, abi.OpControl, abi.OpFree,
		abi.OpMapMemory, abi.OpUnmapMemory, abi.OpMapDMA, abi.OpUnmapDMA,
		abi.OpUVMInitialize, abi.OpUVMInitializeMM, abi.OpUVMRegisterGPU, abi.OpUVMUnregisterGPU,
		abi.OpUVMRegisterSpace, abi.OpUVMUnregisterSpace, abi.OpUVMRegisterChannel, abi.OpUVMUnregisterChannel,
		abi.OpUVMCreateRange, abi.OpUVMMap, abi.OpUVMFree,
	}
	allowedCommands = []abi.Command{
		abi.GetIDInfo, abi.GetClassList, abi.GetGPUInfo, abi.GetGIDInfo, abi.GetGRInfo, abi.GetFBInfo,
		abi.GetCapabilities, abi.GetToken, abi.SetSchedule,
	}
	allowedClasses = append(architectureClasses(),
		abi.ClassClient, abi.ClassDevice, abi.ClassSubdevice, abi.ClassConfidential, abi.ClassVASpace, abi.ClassVirtual,
		abi.ClassVideoMemory, abi.ClassSystemMemory, abi.ClassOwnPages, abi.ClassGroup, abi.ClassShare)
)

func architectureClasses() []uint32 {
	var classes []uint32
	for _, a := range arch.All() {
		classes = append(classes, a.UsermodeClass, a.ChannelClass, a.ComputeClass, a.CopyClass)
	}
	return classes
}

// screen refuses a call that is not on the allow-list. It judges the very bytes that would be sent,
// and returns the class or command that they name.
func screen(op abi.Op, m abi.Message) (detail uint32, err error) {
	allowed := slices.Contains(allowedOps, op)
	switch op {
	case abi.OpAlloc, abi.OpAllocMemory:
		detail = uint32(m.Get("hClass"))
		allowed = slices.Contains(allowedClasses, detail)
	case abi.OpControl:
		detail = uint32(m.Get("cmd"))
		allowed = slices.ContainsFunc(allowedCommands, func(c abi.Command) bool { return c.Number == detail })
	}
	if !allowed {
		return detail, fmt.Errorf("ioctl %s %#x is not on the allow-list, and was not sent", op.Name, detail)
	}
	return detail, nil
}
