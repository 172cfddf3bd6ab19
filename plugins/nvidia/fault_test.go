package nvidia_test

import (
	"bufio"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"
)

const listingJob = `backend: nvidia
plan:
  instruction_set: 86
  buffers: {out: {dtype: uint32, shape: [1], persistent: true, save: out.npy}}
  launches: [{sass: k.sass, grid: [1], block: [1], args: [out]}]
`

func TestAFaultFailsTheJobWithItsCause(t *testing.T) {
	b, folder := launch(t), t.TempDir()
	write(t, filepath.Join(folder, "k.sass"), []byte("MOV R2, 0x10\nMOV R3, 0x0\nSTG.E [R2.64], R2\nEXIT"))
	for _, lifecycle := range []string{"uvm", "direct-rm"} {
		k := b.mustSubmit(folder, listingJob+"  lifecycle: "+lifecycle).mustPrepare(b.modelled("sm86"), 0)
		k.fail("Xid 31 (page fault, at an address that is not mapped)")
		if saved, _ := filepath.Glob(filepath.Join(k.Dir, "*.npy")); len(saved) > 0 {
			t.Errorf("the failed job saved %q", saved)
		}
	}
}

// The agent ends a job that is past its time limit with the stop signal.
func TestARunawayKernelEndsAtTheStopSignal(t *testing.T) {
	b, folder := launch(t), t.TempDir()
	// The first step stores 1. The second finds it, and never ends.
	write(t, filepath.Join(folder, "k.sass"), []byte(`
		LDC.64 R2, c[0x0][0x160] &write=0
		LDG.E R4, [R2.64] &wait=0 &write=1
		ISETP.NE.AND P0, PT, R4, RZ, PT &wait=1
		again: @P0 BRA again
		MOV R4, 0x1
		STG.E [R2.64], R4
		EXIT`))
	j := b.mustSubmit(folder, listingJob+"  steps: 3\n")
	j.spec.CheckpointEvery, j.spec.Grace = durationpb.New(1), durationpb.New(1)
	k := j.mustPrepare(b.modelled("sm86"), 0)
	k.Stdout = nil
	stdout, err := k.StdoutPipe()
	check(t, err)
	check(t, k.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if lines.Text() == "checkpointed step 1 of 3" {
			check(t, k.Process.Signal(syscall.SIGTERM))
		}
	}
	err = k.Wait()
	if failure := k.collect().Failure; err == nil || !strings.Contains(failure, "stopped while a kernel ran, after step 1 of 3") {
		t.Errorf("got %v: %s", err, failure)
	}
}
