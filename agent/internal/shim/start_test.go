package shim

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/agent/internal/limits"
	"github.com/sched/sched/agent/internal/proc"
)

func TestTaskThatEndsAtOnce(t *testing.T) {
	task := start(t, `cat; printf '%s\n' "$A"; echo err >&2; exit 7`, func(s *Spec) {
		s.Env = append(s.Env, "A=first", "A=\xff\r")
	})
	expect(t, task, Exit{Code: 7})
	expectLog(t, task, "\xff\r\nerr\n")
	task.Stop()
	task.Kill()
	expect(t, must(Recover(task.dir)), Exit{Code: 7})
}

func TestFolderRunsOnce(t *testing.T) {
	folder := t.TempDir()
	dir, spec := folder+"/task", shell(folder, "echo ran")
	if _, err := Start([]string{folder + "/no-shim"}, dir, spec, nil); err == nil {
		t.Fatal("started without a shim")
	}
	if _, err := Recover(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("recovering what never started: %v", err)
	}
	results := make(chan error)
	for range 4 {
		go func() {
			_, err := Start(self, dir, spec, nil)
			results <- err
		}()
	}
	for range 4 {
		if err := <-results; !errors.Is(err, fs.ErrExist) {
			check(t, err)
		}
	}
	task := must(Recover(dir))
	expect(t, task, Exit{})
	expectLog(t, task, "ran\n")
}

func TestErrorsNameTheirCause(t *testing.T) {
	folder := t.TempDir()
	check(t, errors.Join(
		os.WriteFile(folder+"/plain", nil, 0o644),
		os.WriteFile(folder+"/crlf", []byte("#!/bin/sh\r\n"), 0o755),
		os.WriteFile(folder+"/bare", []byte("echo\n"), 0o755)))
	for _, c := range []struct {
		program, folder, want string
		onlyAtStart           bool
	}{
		{"no-such-program", folder, `program "no-such-program" was not found`, false},
		{"bare", folder, "write ./bare", false},
		{"./plain", folder, `/plain" cannot be run by account`, false},
		{"/", folder, "is a directory", false},
		{"sh", folder + "/gone", `/gone" cannot be entered`, false},
		{"sh", "relative", "not an absolute path", false},
		{"", folder, "command is empty", false},
		{"s\x00h", folder, "NUL", false},
		{"./crlf", folder, "interpreter", true},
		{"./bare", folder, "without a #! line", true},
	} {
		spec := shell(c.folder, "")
		spec.Command = []string{c.program}
		_, err := Start(self, t.TempDir(), spec, nil)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("starting %q: got %v, want %q", c.program, err, c.want)
		}
		if _, early := LookPath(spec); !c.onlyAtStart && fmt.Sprint(early) != fmt.Sprint(err) {
			t.Errorf("looking for %q: got %v, want %v", c.program, early, err)
		}
	}
}

func runFromKilledAgent(t *testing.T, script string) (*Task, string) {
	folder := t.TempDir()
	agent := exec.Command(exe, "agent", folder, script)
	agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if out, _ := agent.CombinedOutput(); len(out) > 0 {
		t.Fatalf("%s", out)
	}
	task := must(Recover(folder + "/task"))
	t.Cleanup(task.Kill)
	return task, folder
}

func TestTaskOutlivesItsAgent(t *testing.T) {
	first, folder := runFromKilledAgent(t, "echo before; until [ -e go ]; do sleep 0.01; done; echo after; exit 42")
	first.Release()
	task := must(Recover(first.dir))
	shimOf(task).Signal(syscall.SIGTERM)
	check(t, os.WriteFile(folder+"/go", nil, 0o644))
	expect(t, task, Exit{Code: 42})
	expectLog(t, task, "before\nafter\n")
}

func TestTaskInheritsNothingStray(t *testing.T) {
	task, _ := runFromKilledAgent(t, `ls /proc/$$/fd; ulimit -n; exec grep -E '^Sig(Blk|Ign)' /proc/self/status`)
	expect(t, task, Exit{})
	expectLog(t, task, fmt.Sprintf("0\n1\n2\n%d\nSigBlk:\t%016d\nSigIgn:\t%016d\n", limits.Raise().OpenFiles, 0, 0))
}

func TestCPUs(t *testing.T) {
	var allowed unix.CPUSet
	check(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	task := start(t, "grep Cpus_allowed_list /proc/self/status", func(s *Spec) { s.CPUs = []int{cpu} })
	expect(t, task, Exit{})
	expectLog(t, task, fmt.Sprintf("Cpus_allowed_list:\t%d\n", cpu))
}

func TestTerminalIsTheControllingOne(t *testing.T) {
	master, slave, err := pty.Open()
	check(t, err)
	defer master.Close()
	spec := shell(t.TempDir(), "echo hello >/dev/tty")
	spec.Terminal = true
	task := must(Start(self, t.TempDir(), spec, []*os.File{slave, slave, slave}))
	slave.Close()
	if out, _ := io.ReadAll(master); string(out) != "hello\r\n" {
		t.Errorf("read %q", out)
	}
	expect(t, task, Exit{})
}

func TestOtherAccount(t *testing.T) {
	nobody, err := account.Lookup("nobody")
	if os.Geteuid() != 0 || err != nil {
		t.Skip("needs root, and an account named nobody")
	}
	task := start(t, "{ id -u; id -G; } >/dev/stderr", func(s *Spec) { s.Account, s.Folder = nobody, "/" })
	expect(t, task, Exit{})
	expectLog(t, task, fmt.Sprintf("%d\n%d\n", nobody.UID, nobody.GID))

	spec := shell(task.dir, "true")
	spec.Account = nobody
	if _, err := LookPath(spec); !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), `"nobody"`) {
		t.Errorf("entering root's folder: %v", err)
	}
}

func TestKilledShimLeavesNothing(t *testing.T) {
	task := start(t, stubborn+`env -i /bin/sh -c 'echo $$ >unmarked; exec sleep 600' &
		until [ -s unmarked ]; do sleep 0.01; done; echo ready; wait`)
	awaitLog(t, task, "ready")
	tree := proc.Descendants(shimOf(task).PID)
	shimOf(task).Signal(syscall.SIGKILL)
	expect(t, task, lost)
	for _, p := range tree {
		if p.Alive() {
			t.Errorf("%s is left", p.Program())
		}
	}
	expect(t, must(Recover(task.dir)), lost)
}

func TestReusedPidIsSpared(t *testing.T) {
	stranger := exec.Command("sleep", "600")
	check(t, stranger.Start())
	p, _ := proc.Find(stranger.Process.Pid)
	for boot, earlier := range map[string]proc.ID{BootID(): {PID: p.PID, Birth: p.Birth - 1}, "another boot": p.ID} {
		dir := t.TempDir()
		must(stake(dir, claim{Boot: boot, Mark: "gone"})).Close()
		check(t, os.WriteFile(filepath.Join(dir, processFile), encode(earlier), 0o600))
		task := must(Recover(dir))
		task.Stop()
		task.Kill()
		expect(t, task, lost)
	}
	if !p.Alive() {
		t.Error("a stranger was killed")
	}
	check(t, stranger.Process.Kill())
	_ = stranger.Wait()
}

func TestClaimsThatCannotBeRead(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, claimFile), []byte(`{"version":2}`), 0o600))
	if _, err := Recover(dir); !errors.Is(err, errNewerFormat) {
		t.Errorf("a newer claim: %v", err)
	}
	check(t, os.Truncate(filepath.Join(dir, claimFile), 0)) // as after a power cut
	expect(t, must(Recover(dir)), lost)
}

// BenchmarkStart gives the time until a process has started, with a shim and without.
func BenchmarkStart(b *testing.B) {
	spec := shell(b.TempDir(), "")
	spec.Command = []string{"true"}
	b.Run("shim", func(b *testing.B) {
		for i, dir := 0, b.TempDir(); b.Loop(); i++ {
			task := must(Start(self, fmt.Sprint(dir, "/", i), spec, nil))
			b.StopTimer()
			<-task.Done()
			b.StartTimer()
		}
	})
	b.Run("bare", func(b *testing.B) {
		for b.Loop() {
			cmd := exec.Command("true")
			err := cmd.Start()
			b.StopTimer()
			if err := errors.Join(err, cmd.Wait()); err != nil {
				b.Fatal(err)
			}
			b.StartTimer()
		}
	})
}

func TestReopeningStderrKeepsTheLog(t *testing.T) {
	task := start(t, "echo one; echo two >/dev/stderr; head -c 300000 /dev/zero >/dev/stdout")
	expect(t, task, Exit{})
	expectLog(t, task, "one\ntwo\n"+string(make([]byte, 300000)))
}

func TestClaimWithoutAShim(t *testing.T) {
	for boot, mayHaveRun := range map[string]bool{BootID(): false, "an earlier one": true} {
		dir := t.TempDir()
		lock, err := stake(dir, claim{Boot: boot})
		if err != nil {
			t.Fatal(err)
		}
		// A child of another test may hold a copy of the descriptor for a moment.
		if err := errors.Join(syscall.Flock(int(lock.Fd()), syscall.LOCK_UN), lock.Close()); err != nil {
			t.Fatal(err)
		}
		task, err := Recover(dir)
		if mayHaveRun {
			if err != nil || !task.Exit().Lost {
				t.Errorf("after a reboot the task is not lost: %v", err)
			}
			continue
		}
		if !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("got %v", err)
		}
		if task, err = Start(self, dir, shell(dir, "true"), nil); err != nil {
			t.Fatal(err)
		}
		expect(t, task, Exit{})
	}
}
