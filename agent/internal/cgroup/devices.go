package cgroup

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

type device struct {
	kind         int32 // BPF_DEVCG_DEV_CHAR or BPF_DEVCG_DEV_BLOCK
	major, minor uint32
}

// denyDevices fences devices by number, so another path to the same one is no way round.
func denyDevices(g Group, paths []string) error {
	var devices []device
	for _, path := range paths {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); errors.Is(err, unix.ENOENT) {
			continue // a card that has gone must not stop the jobs on the others
		} else if err != nil {
			return fmt.Errorf("device %s: %w", path, err)
		}
		d := device{major: unix.Major(stat.Rdev), minor: unix.Minor(stat.Rdev)}
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFCHR:
			d.kind = unix.BPF_DEVCG_DEV_CHAR
		case unix.S_IFBLK:
			d.kind = unix.BPF_DEVCG_DEV_BLOCK
		default:
			return fmt.Errorf("%s is not a device", path)
		}
		devices = append(devices, d)
	}
	return attach(g, filter(devices))
}

// filter builds a program that answers 0 for the denied devices and 1 for all others.
func filter(denied []device) asm.Instructions {
	// The words of struct bpf_cgroup_dev_ctx. The first has the kind of device in its low half.
	const kind, major, minor = asm.R2, asm.R3, asm.R4
	program := asm.Instructions{
		asm.LoadMem(kind, asm.R1, 0, asm.Word),
		asm.And.Imm(kind, 0xffff),
		asm.LoadMem(major, asm.R1, 4, asm.Word),
		asm.LoadMem(minor, asm.R1, 8, asm.Word),
	}
	rule := func(i int) string { return fmt.Sprint("rule", i) }
	for i, d := range denied {
		program = append(program,
			asm.JNE.Imm(kind, d.kind, rule(i+1)).WithSymbol(rule(i)),
			asm.JNE.Imm(major, int32(d.major), rule(i+1)),
			asm.JNE.Imm(minor, int32(d.minor), rule(i+1)),
			asm.Mov.Imm(asm.R0, 0),
			asm.Return(),
		)
	}
	return append(program, asm.Mov.Imm(asm.R0, 1).WithSymbol(rule(len(denied))), asm.Return())
}

// attach gives a group its filter, which then lives as long as the group and not as the agent.
// Attached with no flags, it replaces an earlier one and nothing beneath can override it.
func attach(g Group, instructions asm.Instructions) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "sched_devices", Type: ebpf.CGroupDevice, Instructions: instructions, License: "Apache-2.0",
	})
	if err != nil {
		return err
	}
	defer program.Close()
	folder, err := os.Open(string(g))
	if err != nil {
		return err
	}
	defer folder.Close()
	return link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: int(folder.Fd()), Program: program, Attach: ebpf.AttachCGroupDevice,
	})
}

func tryDeviceFilter(jobs Group) error {
	trial := jobs.Child("trial")
	err := trial.make()
	if err == nil {
		defer trial.removeIfBare()
		err = attach(trial, filter(nil))
	}
	switch {
	case errors.Is(err, unix.EPERM):
		return errors.New("the agent may not attach a device filter, which takes root outside a container")
	case err != nil:
		return fmt.Errorf("the kernel takes no device filter (%w)", err)
	}
	return nil
}
