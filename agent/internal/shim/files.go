package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/proc"
)

// formatVersion covers the files of a task, the lease and the orders to a shim.
const formatVersion = 1

const (
	claimFile   = "task.json"
	processFile = "process.json"
	controlFile = "control"
	aliveFile   = "alive"
	exitFile    = "exit.json"
	draftSuffix = ".draft"
)

// MarkVariable is the variable by which a task's processes are found if its shim dies.
const MarkVariable = "SCHED_TASK_MARK"

// ErrUnwritable is why no task starts on a full or failing disk.
var ErrUnwritable = errors.New("cannot write the task's records")

var errNewerFormat = errors.New("it was written by a newer sched; upgrade this agent")

// LogPath is the file that takes the output of a task that was given no files of its own.
func LogPath(dir string) string { return filepath.Join(dir, "log") }

// A claim is on disk before a task starts, and is never taken back once it may have.
type claim struct {
	StartedAt time.Time    `json:"started_at"`
	Boot      string       `json:"boot"`
	Mark      string       `json:"mark"`
	Cgroup    cgroup.Group `json:"cgroup"`
}

func (c claim) variable() string { return MarkVariable + "=" + c.Mark }

// BootID tells this boot of the host from every other.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

type versioned[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

func encode[T any](content T) []byte {
	text, err := json.Marshal(versioned[T]{formatVersion, content})
	if err != nil {
		panic(err) // the types are ours, and hold only plain values
	}
	return append(text, '\n')
}

func load[T any](path string) (content T, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return content, err
	}
	var file versioned[json.RawMessage]
	if err := json.Unmarshal(text, &file); err != nil {
		return content, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if file.Version > formatVersion {
		return content, fmt.Errorf("%s has format %d, not %d: %w", path, file.Version, formatVersion, errNewerFormat)
	}
	if err := json.Unmarshal(file.Content, &content); err != nil {
		return content, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return content, nil
}

func loadMain(dir string) (proc.ID, error) { return load[proc.ID](filepath.Join(dir, processFile)) }

// reserveExit takes the disk block for the exit file early, as the task's log may fill the disk.
// No task starts without it.
func reserveExit(dir string) error {
	return os.WriteFile(filepath.Join(dir, exitFile+draftSuffix), []byte("\n"), 0o600)
}

// withdraw takes back a claim whose agent died before it had a shim to run the task.
func withdraw(dir string, c claim) bool {
	if c.Boot != BootID() { // then files may be missing that were once there
		return false
	}
	lock, err := os.Open(filepath.Join(dir, claimFile))
	if err != nil {
		return false
	}
	defer lock.Close()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return false
	}
	for _, name := range []string{exitFile + draftSuffix, exitFile, processFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return false
		}
	}
	return os.Remove(lock.Name()) == nil
}

func saveExit(dir string, exit Exit) error {
	path := filepath.Join(dir, exitFile)
	f, err := os.OpenFile(path+draftSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	text := encode(exit)
	_, err = f.Write(text)
	if err := errors.Join(err, f.Truncate(int64(len(text))), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(path+draftSuffix, path); err != nil {
		return err
	}
	return syncFolder(dir)
}

// syncClaim keeps a task from running again after a power cut. The claim's name is enough.
func syncClaim(dir string) error {
	return errors.Join(syncFolder(dir), syncFolder(filepath.Dir(dir)))
}

func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
