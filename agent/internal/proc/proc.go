// Package proc reads the process table, and signals processes without falling for a reused pid.
package proc

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// ID tells a process from every other of the same boot.
type ID struct {
	PID   int
	Birth uint64 // in clock ticks since boot
}

// Process is a process as it was when it was read.
type Process struct {
	ID
	Parent int
	Ended  bool // and not yet reaped
	Paused bool
}

func path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

// Find reads the process that has a pid now.
func Find(pid int) (Process, bool) {
	stat, err := os.ReadFile(path(pid, "stat"))
	if err != nil {
		return Process{}, false
	}
	// The name before the fields may itself hold spaces and brackets.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const state, parent, threads, birth = 0, 1, 17, 19
	if len(fields) <= birth {
		return Process{}, false
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i])
		return n
	}
	return Process{
		ID:     ID{PID: pid, Birth: uint64(number(birth))},
		Parent: number(parent),
		// A process whose first thread has ended shows as a zombie while the others run.
		Ended:  strings.Contains("ZX", fields[state]) && number(threads) <= 1,
		Paused: fields[state] == "T",
	}, true
}

// All lists the host's pids.
func All() []int { return numbers(names("/proc")) }

var kernelListsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// Children lists the children of a process, ended ones too. It may miss one that comes or goes meanwhile.
func Children(pid int) []int {
	if !kernelListsChildren() {
		return childrenByScan(pid)
	}
	var children []int
	for _, thread := range names(path(pid, "task")) {
		list, _ := os.ReadFile(path(pid, "task/"+thread+"/children"))
		children = append(children, numbers(strings.Fields(string(list)))...)
	}
	return children
}

func childrenByScan(pid int) []int {
	return slices.DeleteFunc(All(), func(other int) bool {
		p, ok := Find(other)
		return !ok || p.Parent != pid
	})
}

// LiveChildren reads those children of a process that have not ended.
func LiveChildren(pid int) []Process {
	var live []Process
	for _, child := range Children(pid) {
		if p, ok := Find(child); ok && p.Parent == pid && !p.Ended {
			live = append(live, p)
		}
	}
	return live
}

// Descendants reads the live processes beneath one, parents first.
func Descendants(pid int) []Process {
	tree := LiveChildren(pid)
	for i := 0; i < len(tree); i++ {
		tree = append(tree, LiveChildren(tree[i].PID)...)
	}
	return tree
}

// Alive reports whether this very process still runs.
func (id ID) Alive() bool {
	p, ok := Find(id.PID)
	return ok && p.ID == id && !p.Ended
}

// Signal signals this very process, if it still runs.
func (id ID) Signal(sig syscall.Signal) {
	// The handle is a pidfd where the kernel has them, so what is checked is what is signalled.
	handle, err := os.FindProcess(id.PID)
	if err != nil {
		return
	}
	defer handle.Release() //nolint:errcheck // only closes the handle
	if id.Alive() {
		_ = handle.Signal(sig) // it may have ended since
	}
}

// Catches reports whether the process has a handler for a signal.
func (id ID) Catches(sig syscall.Signal) bool { return id.inMask("SigCgt:", sig) }

// Ignores reports whether the process has chosen to ignore a signal.
func (id ID) Ignores(sig syscall.Signal) bool { return id.inMask("SigIgn:", sig) }

func (id ID) inMask(key string, sig syscall.Signal) bool {
	mask, _ := strconv.ParseUint(id.field("status", key), 16, 64)
	return mask>>(sig-1)&1 == 1
}

// LeadsNamespace reports whether the process has pid 1 in a namespace beneath ours.
func (id ID) LeadsNamespace() bool { return strings.HasSuffix(id.field("status", "NSpid:"), "\t1") }

// Program is the first word of the process's command line: for a script, its interpreter.
func (id ID) Program() string {
	line, _ := os.ReadFile(path(id.PID, "cmdline"))
	first, _, _ := bytes.Cut(line, []byte{0})
	return string(first)
}

// Input names what the process has as its standard input, such as "pipe:[123]".
func (id ID) Input() string {
	target, _ := os.Readlink(path(id.PID, "fd/0"))
	return target
}

// HasVariable reports whether the process was started with NAME=value in its environment.
// Given NAME alone, any value will do.
func (id ID) HasVariable(variable string) bool {
	env, _ := os.ReadFile(path(id.PID, "environ"))
	for entry := range bytes.SplitSeq(env, []byte{0}) {
		if name, _, _ := bytes.Cut(entry, []byte("=")); string(entry) == variable || string(name) == variable {
			return true
		}
	}
	return false
}

// Memory is the process's resident bytes. A shared page counts by its share, so that the
// figures of forked workers add up; or in full, if we may not look that closely.
func (id ID) Memory() uint64 {
	kib := id.field("smaps_rollup", "Pss:")
	if kib == "" {
		kib = id.field("status", "VmRSS:")
	}
	n, _ := strconv.ParseUint(kib, 10, 64)
	return n << 10
}

func (id ID) field(file, key string) string {
	text, _ := os.ReadFile(path(id.PID, file))
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			value, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			return value
		}
	}
	return ""
}

// Descriptors lists this process's open file descriptors.
func Descriptors() []int { return numbers(names("/proc/self/fd")) }

func names(folder string) []string {
	f, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer f.Close()
	list, _ := f.Readdirnames(-1)
	return list
}

func numbers(words []string) []int {
	var list []int
	for _, w := range words {
		if n, err := strconv.Atoi(w); err == nil {
			list = append(list, n)
		}
	}
	return list
}
