// Package shim runs each task under a small process of its own, which owns the task's process
// tree and exit code, and outlives the agent.
//
// Agent and shim share nothing but the task's folder:
//
//	task.json     the claim that the task may have run; the shim holds a lock on it
//	process.json  the task's main process
//	control       a FIFO that takes requests to the shim
//	alive         a FIFO that ends when the shim does
//	exit.json     in place once every process of the task is gone
//	log           the task's output
package shim

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/account"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// Spec says what to run, and how.
type Spec struct {
	Command []string
	Env     []string // all of it; of two values for a name, the later holds
	Folder  string   // absolute
	Account account.Account

	StopSignal syscall.Signal // default SIGTERM
	WarnSignal syscall.Signal // default SIGUSR1
	Grace      time.Duration  // from the stop signal to the kill
	TimeLimit  time.Duration  // zero for none
	Warn       time.Duration  // how long before TimeLimit to warn; no warning unless it is shorter
	// WorkerVariable names a variable that tells a launcher's workers from the launcher, or is "".
	WorkerVariable string

	Lease    string // a file kept by RenewLease, or "" for a task that is not fenced
	Cgroup   string // the group to make the task's own beneath, or ""
	CPUs     []int  // those that it may run on; none for all
	Terminal bool   // standard input is a terminal, to become the controlling one
}

// Exit says how a task ended.
type Exit struct {
	Code   int       `json:"code"`   // 128 plus the number, after a signal
	Signal string    `json:"signal"` // such as "SIGKILL"
	At     time.Time `json:"at"`     // when the main process ended

	Stopped     bool `json:"stopped"`       // Stop or Kill came before it ended
	TimedOut    bool `json:"timed_out"`     // the time limit came first
	Fenced      bool `json:"fenced"`        // its lease ran out
	OutOfMemory bool `json:"out_of_memory"` // known only under a memory controller
	Lost        bool `json:"lost"`          // its shim or host died; it counts as killed

	PeakMemory uint64        `json:"peak_memory"` // resident bytes
	CPUTime    time.Duration `json:"cpu_time"`
}

// LookPath checks, with the account's rights, that the folder can be entered and the program run.
func LookPath(spec Spec) (program string, err error) { return spec.resolve() }

func (s Spec) validate() error {
	hasNUL := func(word string) bool { return strings.ContainsRune(word, 0) }
	switch {
	case len(s.Command) == 0 || s.Command[0] == "":
		return errors.New("the command is empty")
	case s.Account.Name == "": // its number would be root's
		return errors.New("the task has no account to run as")
	case !filepath.IsAbs(s.Folder):
		return fmt.Errorf("folder %q is not an absolute path", s.Folder)
	case slices.ContainsFunc(s.Command, hasNUL) || slices.ContainsFunc(s.Env, hasNUL):
		return errors.New("the command or a variable holds a NUL byte")
	}
	return nil
}

// resolve returns the file of the program.
func (s Spec) resolve() (program string, err error) {
	if err := s.validate(); err != nil {
		return "", err
	}
	err = s.Account.Do(func() error {
		if err := usable(s.Folder, unix.S_IFDIR); err != nil {
			return fmt.Errorf("folder %q cannot be entered by account %q: %w", s.Folder, s.Account.Name, err)
		}
		program, err = s.findProgram()
		return err
	})
	return program, err
}

func (s Spec) findProgram() (string, error) {
	name := s.Command[0]
	if strings.Contains(name, "/") {
		file := s.inFolder(name)
		if err := usable(file, unix.S_IFREG); err != nil {
			return "", s.cannotRun(file, err)
		}
		return file, nil
	}
	path := cmp.Or(s.variable("PATH"), defaultPath)
	var refused error
	for folder := range strings.SplitSeq(path, ":") {
		file := s.inFolder(cmp.Or(folder, ".") + "/" + name)
		err := usable(file, unix.S_IFREG)
		if err == nil {
			return file, nil
		}
		if refused == nil && unix.Stat(file, new(unix.Stat_t)) == nil {
			refused = s.cannotRun(file, err)
		}
	}
	if refused != nil {
		return "", refused
	}
	hint := ""
	if usable(s.inFolder(name), unix.S_IFREG) == nil {
		hint = fmt.Sprintf("; for the one in the job's folder, write ./%s", name)
	}
	return "", fmt.Errorf("program %q was not found by account %q in PATH (%s)%s", name, s.Account.Name, path, hint)
}

func (s Spec) cannotRun(file string, why error) error {
	return fmt.Errorf("program %q cannot be run by account %q: %w", file, s.Account.Name, why)
}

// inFolder does not clean the path: after a link, ".." is not the folder that the text suggests.
func (s Spec) inFolder(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return strings.TrimSuffix(s.Folder, "/") + "/" + strings.TrimPrefix(path, "./")
}

// usable checks that path is a folder that can be entered, or a file that can be run.
func usable(path string, kind uint32) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	switch found := stat.Mode & unix.S_IFMT; {
	case found == kind:
		return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
	case kind == unix.S_IFDIR:
		return unix.ENOTDIR
	case found == unix.S_IFDIR:
		return unix.EISDIR
	}
	return unix.EACCES
}

func (s Spec) variable(name string) string {
	for _, entry := range slices.Backward(s.Env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// lastOfEach keeps one value for each name, since programs disagree on which of two counts.
func lastOfEach(env []string) []string {
	seen := make(map[string]bool, len(env))
	var kept []string
	for _, entry := range slices.Backward(env) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, entry)
		}
	}
	slices.Reverse(kept)
	return kept
}
