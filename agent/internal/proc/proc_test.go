package proc

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

func TestSignalSparesTheNextOwnerOfAPid(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p, ok := Find(cmd.Process.Pid)
	if !ok || p.Parent != os.Getpid() {
		t.Errorf("found %+v", p)
	}
	for _, list := range []func(int) []int{Children, childrenByScan} {
		if got := list(os.Getpid()); !slices.Equal(got, []int{p.PID}) {
			t.Errorf("children are %v, want %d", got, p.PID)
		}
	}
	ID{PID: p.PID, Birth: p.Birth - 1}.Signal(syscall.SIGKILL)
	p.Signal(syscall.SIGTERM)
	_ = cmd.Wait()
	if got := cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != syscall.SIGTERM || p.Alive() {
		t.Errorf("it died of %v; alive: %t", got, p.Alive())
	}
}
