package rm

import (
	"fmt"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
)

// space is the card's address space. It holds all that differs between the lifecycles.
type space interface {
	object() handle
	mapMemory(u *undo, memory handle, r arena.Region) error
	admit(u *undo, channel handle, context arena.Region) error
}

// uvmSpace has its page tables kept by the unified memory driver.
type uvmSpace struct {
	*client
	uuid    abi.UUID
	uvm     node
	vaSpace handle
}

func openUVMSpace(u *undo, c *client, dev *device) (space, error) {
	s := &uvmSpace{client: c, uuid: dev.uuid}
	var err error
	params := c.params(abi.VASpaceParams, abi.Values{
		"flags": abi.SpaceExternal | abi.SpaceFaulting, "vaBase": 0x1000, "vaSize": 0x1_FFFF_FB00_0000,
	})
	if s.vaSpace, err = c.alloc(u, dev.object, abi.ClassVASpace, params); err != nil {
		return nil, err
	}
	if s.uvm, err = c.open(u, "uvm", abi.UVMNode); err != nil {
		return nil, fmt.Errorf("unified-memory: %w; load the nvidia-uvm module, or use the direct-rm lifecycle", err)
	}
	// Without HMM, a stray pointer in a kernel faults instead of reaching this process's memory.
	if _, err = c.call(s.uvm, abi.OpUVMInitialize, abi.Values{"flags": abi.UVMNoHMM}); err != nil {
		return nil, err
	}
	// The second descriptor holds the process's memory map for UVM, and must stay open.
	keeper, err := c.open(u, "uvm", abi.UVMNode)
	if err != nil {
		return nil, err
	}
	_, err = c.call(keeper, abi.OpUVMInitializeMM, abi.Values{"uvmFd": uint64(s.uvm.fd)})
	if err != nil && statusOf(err) != abi.NothingToDo {
		return nil, err
	}
	if err = s.acquire(u, abi.OpUVMRegisterGPU, abi.OpUVMUnregisterGPU, abi.Values{"rmCtrlFd": abi.NoFD}); err != nil {
		return nil, err
	}
	return s, s.acquire(u, abi.OpUVMRegisterSpace, abi.OpUVMUnregisterSpace,
		abi.Values{"rmCtrlFd": uint64(c.ctl.fd), "hClient": c.root, "hVaSpace": s.vaSpace})
}

// send makes a UVM call. A struct takes the card's UUID and those of the values that it has fields for.
func (s *uvmSpace) send(op abi.Op, values abi.Values) error {
	m := s.build(s.outer, op.Struct, nil)
	for name, value := range values {
		if m.Has(name) {
			m.Set(name, value)
		}
	}
	if m.Has("gpuUuid") {
		copy(m.Field("gpuUuid"), s.uuid[:])
	}
	return s.ioctl(s.uvm, op, m, len(m.Bytes))
}

// acquire makes a call whose opposite takes some of the same values; which ones depends on the branch.
func (s *uvmSpace) acquire(u *undo, op, opposite abi.Op, values abi.Values) error {
	err := s.send(op, values)
	if err == nil {
		u.push(func() error { return s.send(opposite, values) })
	}
	return err
}

func (s *uvmSpace) object() handle { return s.vaSpace }

func (s *uvmSpace) mapMemory(u *undo, memory handle, r arena.Region) error {
	if err := s.acquire(u, abi.OpUVMCreateRange, abi.OpUVMFree, abi.Values{"base": r.Device, "length": r.Bytes}); err != nil {
		return err
	}
	return s.send(abi.OpUVMMap, abi.Values{
		"base": r.Device, "length": r.Bytes, "gpuAttributesCount": 1, "gpuMappingType": abi.UVMReadWriteAtomic,
		"rmCtrlFd": uint64(s.ctl.fd), "hClient": s.root, "hMemory": memory,
	})
}

func (s *uvmSpace) admit(u *undo, channel handle, context arena.Region) error {
	return s.acquire(u, abi.OpUVMRegisterChannel, abi.OpUVMUnregisterChannel, abi.Values{
		"rmCtrlFd": uint64(s.ctl.fd), "hClient": s.root, "hChannel": channel, "base": context.Device, "length": context.Bytes,
	})
}

// directSpace has its page tables kept by the resource manager.
type directSpace struct {
	*client
	device, vaSpace, virtual handle
}

func openDirectSpace(u *undo, c *client, dev *device) (space, error) {
	s := &directSpace{client: c, device: dev.object}
	var err error
	if s.vaSpace, err = c.alloc(u, dev.object, abi.ClassVASpace, c.params(abi.VASpaceParams, nil)); err != nil {
		return nil, err
	}
	s.virtual, err = c.alloc(u, dev.object, abi.ClassVirtual, c.params(abi.VirtualParams, abi.Values{"hVASpace": s.vaSpace}))
	if statusOf(err) == abi.BadClass {
		return nil, fmt.Errorf("%w; a sandbox such as gVisor refuses direct RM, so use the uvm lifecycle", err)
	}
	return s, err
}

func (s *directSpace) object() handle { return s.vaSpace }

func (s *directSpace) mapMemory(u *undo, memory handle, r arena.Region) error {
	flags := uint64(abi.DMAFixed | abi.DMASnoop)
	if r.OnHost {
		// The arena and local memory keep their own large pages, which kernels' speed depends on.
		flags |= abi.DMASmallPages
	}
	m, err := s.call(s.ctl, abi.OpMapDMA, abi.Values{
		"hClient": s.root, "hDevice": s.device, "hDma": s.virtual, "hMemory": memory,
		"length": r.Bytes, "flags": flags, "dmaOffset": r.Device,
	})
	if err != nil {
		return err
	}
	got := m.Get("dmaOffset")
	u.push(s.later(abi.OpUnmapDMA, abi.Values{"hClient": s.root, "hDevice": s.device, "hDma": s.virtual, "hMemory": memory, "dmaOffset": got}))
	if got != r.Device {
		return fmt.Errorf("the driver mapped it at %#x, not at the planned %#x", got, r.Device)
	}
	return nil
}

// admit has nothing to do: the resource manager maps a channel's context itself.
func (s *directSpace) admit(*undo, handle, arena.Region) error { return nil }
