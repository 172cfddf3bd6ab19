package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// Daemon is a server, an agent or a dev cluster, which can be killed and started again.
type Daemon struct {
	Name, Data string
	// Args follow the binary's path; Wrap, such as nsenter and its flags, comes before it.
	Args, Wrap []string

	t      testing.TB
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
	from   int // where this start's log begins
}

// NewDaemon prepares one, with a data folder beneath dir. It is killed when the test ends, with its tasks.
func NewDaemon(t testing.TB, dir, name string, args ...string) *Daemon {
	d := &Daemon{Name: name, Data: filepath.Join(dir, name), t: t, log: filepath.Join(dir, name+".log")}
	d.Args = append(slices.Clone(args), "--data", d.Data)
	t.Cleanup(func() {
		d.Kill()
		d.KillTasks()
		if t.Failed() {
			log := d.Log()
			t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-6000):])
		}
	})
	return d
}

// Launch starts the process, without waiting for it to be ready.
func (d *Daemon) Launch() {
	d.t.Helper()
	log, err := os.OpenFile(d.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	Must(d.t, err)
	defer log.Close()
	words := slices.Concat(d.Wrap, []string{Binary}, d.Args)
	cmd, exited := exec.Command(words[0], words[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	d.from = len(d.Log())
	Must(d.t, cmd.Start())
	d.cmd, d.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // a test that cares reads the log
		close(exited)
	}()
}

// AwaitReady waits for the line that the last start prints once it serves.
func (d *Daemon) AwaitReady() {
	d.t.Helper()
	Eventually(d.t, d.Name+" is ready", func() bool {
		if !d.Running() {
			d.t.Fatalf("%s has exited:\n%s", d.Name, d.Log()[d.from:])
		}
		return d.Said(" is ready")
	})
}

// Said reports whether the last start has printed the text.
func (d *Daemon) Said(text string) bool { return strings.Contains(d.Log()[d.from:], text) }

// Start launches it, and waits until it is ready.
func (d *Daemon) Start() *Daemon {
	d.t.Helper()
	d.Launch()
	d.AwaitReady()
	return d
}

// Running reports whether the process is there, paused or not.
func (d *Daemon) Running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return d.cmd != nil
	}
}

// Pid is that of the last start.
func (d *Daemon) Pid() int { return d.cmd.Process.Pid }

// Signal does nothing to a process that has exited.
func (d *Daemon) Signal(signal syscall.Signal) {
	if d.cmd != nil {
		_ = d.cmd.Process.Signal(signal)
	}
}

// Kill ends the process alone, at once.
func (d *Daemon) Kill() { d.end(syscall.SIGKILL) }

// Stop asks the process to end, and waits.
func (d *Daemon) Stop() { d.end(syscall.SIGTERM) }

func (d *Daemon) end(signal syscall.Signal) {
	d.t.Helper()
	d.Signal(signal)
	Eventually(d.t, d.Name+" has exited", func() bool { return !d.Running() })
}

// Log is what all its starts have printed.
func (d *Daemon) Log() string {
	text, _ := os.ReadFile(d.log) // empty before the first start
	return string(text)
}

// KillTasks ends the shims that work in this daemon's data folder, and all beneath them, as a power cut would.
func (d *Daemon) KillTasks() {
	shims := Processes(func(p procfs.Proc) bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
		return bytes.HasPrefix(line, []byte(Binary+"\x00shim\x00")) && bytes.Contains(line, []byte(d.Data+"/"))
	})
	for _, pid := range Family(shims...) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended by itself
	}
}

// Processes lists the live processes that match.
func Processes(match func(procfs.Proc) bool) (pids []int) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if Alive(p.PID) && match(p) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Alive is false for a zombie too.
func Alive(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}

// Family lists the processes with all their descendants, parents first.
func Family(pids ...int) []int {
	children := map[int][]int{}
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], p.PID)
		}
	}
	family := slices.Clone(pids)
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family
}

// PeakMemory is the most that the process has had resident, in bytes.
func (d *Daemon) PeakMemory() uint64 {
	d.t.Helper()
	p, err := procfs.NewProc(d.Pid())
	Must(d.t, err)
	status, err := p.NewStatus()
	Must(d.t, err)
	return status.VmHWM
}
