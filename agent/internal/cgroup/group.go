package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Group is the folder of a cgroup.
type Group string

// Child names a group beneath g.
func (g Group) Child(name string) Group { return Group(filepath.Join(string(g), name)) }

// MakeLeaf makes the group of one task, and opens it for starting a process in it.
func (g Group) MakeLeaf() (*os.File, error) {
	if err := g.make(); err != nil {
		return nil, err
	}
	// A task that lost only a worker to the kernel would hang in a collective, or go on as if
	// all were well. The file is missing where memory is not controlled.
	if err := g.write("memory.oom.group", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return os.Open(string(g))
}

// Kill sends SIGKILL to every process in and beneath the group. No fork can outrun it.
func (g Group) Kill() error { return g.write("cgroup.kill", "1") }

// Populated reports whether any process runs in or beneath the group.
func (g Group) Populated() bool { return g.count("cgroup.events", "populated") > 0 }

// RanOutOfMemory reports whether the kernel killed one of the group's processes for lack of memory.
func (g Group) RanOutOfMemory() bool { return g.count("memory.events", "oom_kill") > 0 }

// CPUTime is what all processes that were ever in the group have used.
func (g Group) CPUTime() time.Duration {
	return time.Duration(g.count("cpu.stat", "usage_usec")) * time.Microsecond
}

// Remove removes the group and those beneath it, unless they hold processes.
func (g Group) Remove() error {
	if g.Populated() {
		return fmt.Errorf("cgroup %s still holds processes", g)
	}
	entries, _ := os.ReadDir(string(g))
	for _, e := range entries {
		if e.IsDir() {
			if err := g.Child(e.Name()).Remove(); err != nil {
				return err
			}
		}
	}
	if err := os.Remove(string(g)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (g Group) make() error {
	if err := os.Mkdir(string(g), 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (g Group) write(file, value string) error {
	f, err := os.OpenFile(filepath.Join(string(g), file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// words reads a file of the group; one that is missing has none.
func (g Group) words(file string) []string {
	text, _ := os.ReadFile(filepath.Join(string(g), file))
	return strings.Fields(string(text))
}

func (g Group) count(file, key string) uint64 {
	words := g.words(file)
	for i := 0; i+1 < len(words); i += 2 {
		if words[i] == key {
			n, _ := strconv.ParseUint(words[i+1], 10, 64)
			return n
		}
	}
	return 0
}
