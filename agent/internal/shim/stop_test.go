package shim

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// stubborn leaves a daemon that has forked twice, has its own session and ignores SIGTERM.
const stubborn = `(setsid sh -c 'trap "" TERM; : >daemon; sleep 600; :' &)
	until [ -e daemon ]; do sleep 0.01; done
`

// hopper keeps moving to a new pid and session, for as long as it has its file.
const hopper = `echo 'trap "" TERM; [ -e hop ] && echo >>hops && setsid sh hop &' >hop; sh hop
	until [ -e hops ]; do sleep 0.01; done
`

func TestNothingIsLeft(t *testing.T) {
	const hang = `trap "" TERM; echo ready; sleep 600`
	for name, leftover := range map[string]string{"daemon": stubborn, "fork loop": hopper} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expect(t, start(t, leftover+"exit 3"), Exit{Code: 3})

			task := start(t, leftover+hang, grace(50*time.Millisecond))
			awaitLog(t, task, "ready")
			task.Stop()
			expect(t, task, killed)

			task = start(t, leftover+hang)
			awaitLog(t, task, "ready")
			task.Stop()
			task.Kill()
			expect(t, task, killed)
		})
	}
}

func TestLeftoversGetTheStopSignal(t *testing.T) {
	task := start(t, `sh -c 'trap "echo told; exit" TERM; : >up; sleep 600 & wait' & until [ -e up ]; do sleep 0.01; done`)
	expect(t, task, Exit{})
	expectLog(t, task, "told\n")
}

func TestStopLetsATrainerSave(t *testing.T) {
	for script, want := range map[string]Exit{
		`exec "$EXE" trainer`:                                         {Stopped: true},
		`"$EXE" trainer; echo next`:                                   terminated,
		`sh -c '"$EXE" trainer; echo next'; echo 2`:                   terminated,
		`"$EXE" trainer | cat`:                                        terminated,
		`trap 'kill $!; wait $!; exit 5' TERM; "$EXE" trainer & wait`: {Code: 5, Stopped: true},
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			task := start(t, script)
			awaitLog(t, task, "ready")
			task.Stop()
			task.Stop()
			expect(t, task, want)
			expectLog(t, task, "ready\nsaved on terminated, worker alive: true, more signals: 0\n")
		})
	}
}

func TestInterruptPassesThroughAShell(t *testing.T) {
	task := start(t, `"$EXE" trainer; exit 1`, func(s *Spec) { s.StopSignal = syscall.SIGINT })
	awaitLog(t, task, "ready")
	task.Stop()
	finish(t, task)
	expectLog(t, task, "ready\nsaved on interrupt, worker alive: true, more signals: 0\n")
}

func TestStopWakesAPausedTask(t *testing.T) {
	task := start(t, `(until grep -q '^State:.T' /proc/$$/status; do sleep 0.01; done; echo paused) & kill -STOP $$`)
	awaitLog(t, task, "paused")
	task.Stop()
	expect(t, task, terminated)
}

func TestWarningSparesShellsAndPipes(t *testing.T) {
	task := start(t, `"$EXE" trainer | cat; echo next`)
	awaitLog(t, task, "ready")
	Spec{WarnSignal: syscall.SIGUSR1}.warn(must(loadMain(task.dir)))
	expect(t, task, Exit{})
	expectLog(t, task, "ready\nsaved on user defined signal 1, worker alive: true, more signals: 0\nnext\n")
}

func TestLauncherHearsOnlyAfterItsWorkers(t *testing.T) {
	const launcher = `trap 'echo launcher; exit 3' TERM USR1; WORKER=1 "$EXE" trainer & wait; sleep 600 & wait`
	task := start(t, launcher, func(s *Spec) { s.WorkerVariable = "WORKER" })
	awaitLog(t, task, "ready")
	task.Stop()
	expect(t, task, Exit{Code: 3, Stopped: true})
	expectLog(t, task, "ready\nsaved on terminated, worker alive: true, more signals: 0\nlauncher\n")
}

func TestTimeLimitAndWarning(t *testing.T) {
	sleep := func(limit, warn time.Duration) func(*Spec) {
		return func(s *Spec) { s.Command, s.TimeLimit, s.Warn = []string{"sleep", "600"}, limit, warn }
	}
	expect(t, start(t, "", sleep(time.Millisecond, 0)), Exit{Code: 143, Signal: "SIGTERM", TimedOut: true})
	expect(t, start(t, "", sleep(time.Hour, time.Hour-time.Millisecond)), Exit{Code: 138, Signal: "SIGUSR1"})
}

func TestLease(t *testing.T) {
	path := t.TempDir() + "/lease"
	fenced := func(s *Spec) { s.Lease = path }
	refused := func(why string) {
		spec := shell("/", "true")
		fenced(&spec)
		if _, err := Start(self, t.TempDir(), spec, nil); !errors.Is(err, ErrLeaseExpired) {
			t.Errorf("%s: %v", why, err)
		}
	}
	refused("no lease")
	check(t, os.WriteFile(path, encode(lease{Boot: "another boot", Until: Uptime() + time.Hour}), 0o600))
	refused("a lease from before a reboot")

	check(t, RenewLease(path, Uptime()+time.Hour))
	task := start(t, stubborn+"echo ready; sleep 600", fenced)
	awaitLog(t, task, "ready")
	check(t, RenewLease(path, Uptime()))
	expect(t, task, Exit{Code: 137, Signal: "SIGKILL", Fenced: true})
	refused("an expired lease")
}

func TestRenewalOutlastsTheFirstDeadline(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/lease"
	check(t, RenewLease(path, Uptime()+time.Hour))
	select {
	case <-watchLease(path, time.Millisecond):
		t.Error("a renewed lease ran out")
	case <-time.After(leaseReadLimit + leaseCheck):
	}
}

func TestUsageCoversTheTree(t *testing.T) {
	t.Parallel()
	task := start(t, `("$EXE" hold 40 &); "$EXE" hold 40 &
		(sh -c 'until [ $(cut -d" " -f14 /proc/$$/stat) -ge 10 ]; do i=0; while [ $((i+=1)) -lt 9999 ]; do :; done; done; echo burnt' &)
		wait`)
	awaitLog(t, task, "burnt")
	await(t, "the memory", func() bool { return strings.Count(logOf(task), "holding") == 2 })
	time.Sleep(2 * samplePeriod) // nothing shows that a sample has been taken
	task.Kill()
	if exit := finish(t, task); exit.PeakMemory < 80<<20 || exit.PeakMemory > 200<<20 || exit.CPUTime < 100*time.Millisecond {
		t.Errorf("got %d MiB and %v", exit.PeakMemory>>20, exit.CPUTime)
	}
}
