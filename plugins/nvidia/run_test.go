package nvidia_test

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/protocol/backendv1"
)

func TestCoppeliusIsModelledAndTouchesOnlyItsBuffers(t *testing.T) {
	b, folder := launch(t), t.TempDir()
	k := b.mustSubmit(folder, coppelius(t)).mustPrepare(b.modelled("sm86"), 0)
	report := k.succeed()
	for _, e := range report.Evidence {
		if e.Kind != "modelled" || e.Source != "CPU model of sm_86" {
			t.Errorf("evidence %v", e)
		}
	}
	if amount(report.Evidence, "launches") != 1 || len(read(t, folder, "correct.npy")) != 128+4096 {
		t.Errorf("evidence %v", report.Evidence)
	}
	if peak := k.peakBytes(); peak > 512<<20 {
		t.Errorf("the worker held %d MiB, for 48 MiB of buffers in a 2 GiB arena", peak>>20)
	}
}

// BenchmarkWorker gives a task's time and peak memory. A plan with buffers of a few KiB is the baseline.
func BenchmarkWorker(b *testing.B) {
	backend := launch(b)
	card := backend.modelled("sm86")
	for _, c := range [][2]string{{"small", smallGather}, {"coppelius", coppelius(b)}} {
		j := backend.mustSubmit(b.TempDir(), c[1])
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				k := j.mustPrepare(card, 0)
				k.succeed()
				b.ReportMetric(float64(k.peakBytes()>>20), "peak-MiB")
			}
		})
	}
}

func TestGatherEqualsNumPyBitForBit(t *testing.T) {
	folder := t.TempDir()
	testkit.NumPy(t, folder, `
rng = np.random.default_rng(5)
for i, (rows, vocabulary, order, end, whole) in enumerate([
    (1024, 12288, "C", "<", "i8"), (1000, 37, "F", "<", "u4"), (257, 5, "C", ">", "i4"), (1, 1, "C", "<", "u1"), (33, 301, "F", ">", "i8")]):
    bits = rng.integers(2**32, size=(rows, vocabulary), dtype="u4")
    targets = rng.integers(vocabulary, size=rows)
    targets[-1] = vocabulary - 1
    # Quiet and signalling NaNs with payloads, negative zero, and a denormal.
    for row, word in zip(range(rows), [0x7FA00001, 0xFFC12345, 0x7F800001, 0x80000000, 1]):
        bits[row, targets[row]] = word
    np.save(f"logits{i}", np.asarray(bits.astype(end + "u4").view(end + "f4"), order=order))
    np.save(f"targets{i}", targets.astype(end + whole))
    np.save(f"want{i}", bits[np.arange(rows), targets].view("<f4"))`)
	b := launch(t)
	for i, c := range []struct {
		profile, lifecycle string
		rows, block        int
	}{{"sm86", "uvm", 1024, 256}, {"sm86", "direct-rm", 1000, 96}, {"sm90", "uvm", 257, 256}, {"sm121", "uvm", 1, 1024}, {"sm121", "direct-rm", 33, 1}} {
		j := b.mustSubmit(folder, fmt.Sprintf(`backend: nvidia
plan:
  lifecycle: %s
  buffers:
    logits: {file: logits%d.npy}
    targets: {file: targets%[2]d.npy}
    correct: {dtype: float32, shape: [%d], save: correct.npy}
  launches: [{kernel: target-gather, block: [%d], args: [correct, logits, targets]}]`, c.lifecycle, i, c.rows, c.block))
		j.mustPrepare(b.modelled(c.profile), 0).succeed()
		if !bytes.Equal(read(t, folder, "correct.npy"), read(t, folder, fmt.Sprintf("want%d.npy", i))) {
			t.Errorf("%+v: the output differs from NumPy's", c)
		}
	}
}

// standIns makes child processes find the stand-ins for NVML and libcuda, and returns the path of the first.
func standIns(t *testing.T, nvmlFlags ...string) string {
	nvml := testkit.Library(t, "libnvidia-ml.so.1", nvmlFlags...)
	t.Setenv("LD_LIBRARY_PATH", filepath.Dir(nvml)+":"+filepath.Dir(testkit.Library(t, "libcuda.so.1")))
	return nvml
}

func TestTheCUDALifecycleRunsTheSamePlan(t *testing.T) {
	standIns(t, `-DDRIVER="610.10"`)
	b, folder := launch(t), t.TempDir()
	b.mustSubmit(folder, coppelius(t)).mustPrepare(b.modelled("sm90"), 0).succeed()
	want := read(t, folder, "correct.npy")
	check(t, os.Remove(filepath.Join(folder, "correct.npy")))

	card := b.discover(&backendv1.DiscoverRequest{Node: "n1", Hardware: true})().Devices[1]
	report := b.mustSubmit(folder, coppelius(t)+"  lifecycle: cuda\n  steps: 5\n").mustPrepare(card, 0).succeed()
	if !bytes.Equal(read(t, folder, "correct.npy"), want) {
		t.Error("the output differs from the model's")
	}
	if e := report.Evidence[0]; e.Kind != "measured" || e.Source != "job 7, attempt 1, on NVIDIA H100 (cuda)" || amount(report.Evidence, "device-nanoseconds") != 1_250_000 {
		t.Errorf("evidence %v", report.Evidence)
	}
}

func TestDiscoverStreamsFaults(t *testing.T) {
	nvml := standIns(t)
	next := launch(t).discover(&backendv1.DiscoverRequest{Node: "n1", Hardware: true, Modelled: []*backendv1.Modelled{{Profile: "sm86", Count: 2}}})
	first := next()
	if last := first.Devices[5]; last.Device.Id != "sm86-1" || last.Exposure.GetNumber() != 5 || first.VisibilityVariables[0] != "CUDA_VISIBLE_DEVICES" {
		t.Errorf("got %v", first)
	}
	// The first event is a job's own fault, and changes nothing.
	testkit.Event(t, nvml, "0 8 31\n1 8 48")
	if cards := next().Devices; cards[0].Device.Fault != "" || !strings.HasPrefix(cards[1].Device.Fault, "Xid 48") {
		t.Errorf("got %v", cards[:2])
	}
}

func TestSoftmaxTrainsAndResumes(t *testing.T) {
	folder := t.TempDir()
	for _, name := range []string{"kernels.cu", "reference.py"} {
		write(t, filepath.Join(folder, name), read(t, "../../examples/softmax", name))
	}
	for _, set := range []string{"86", "90"} {
		testkit.Run(t, folder, "nvcc", "-cubin", "-arch=sm_"+set, "-o", "kernels.sm"+set+".cubin", "kernels.cu")
	}
	testkit.NeedNumPy(t)
	testkit.Run(t, folder, "python3", "reference.py", "data")
	b, text := launch(t), string(read(t, "../../examples/softmax/job.yaml"))
	for _, profile := range []string{"sm90", "sm86"} {
		b.mustSubmit(folder, text).mustPrepare(b.modelled(profile), 0).succeed()
		t.Log(profile, testkit.Run(t, folder, "python3", "reference.py", "check"))
	}
	card, weights, curve := b.modelled("sm86"), read(t, folder, "weights.npy"), read(t, folder, "curve.npy")

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		j := b.mustSubmit(folder, text)
		j.spec.CheckpointEvery = durationpb.New(1)
		k := j.mustPrepare(card, 0)
		k.Stdout = nil
		stdout, err := k.StdoutPipe()
		check(t, err)
		check(t, k.Start())
		for lines, seen := bufio.NewScanner(stdout), 0; lines.Scan(); {
			if seen++; seen == 3 {
				check(t, k.Process.Signal(signal))
			}
		}
		if k.Wait() == nil {
			t.Fatalf("the task outran %v", signal)
		}

		check(t, os.Remove(filepath.Join(folder, "weights.npy")))
		evidence := j.mustPrepare(card, 0).succeed().Evidence
		if from := amount(evidence, "resumed-from-step"); from < 3 || from+amount(evidence, "steps") != 100 {
			t.Errorf("after %v: %v", signal, evidence)
		}
		if !bytes.Equal(read(t, folder, "weights.npy"), weights) || !bytes.Equal(read(t, folder, "curve.npy"), curve) {
			t.Errorf("after %v, the results differ from those of an unbroken run", signal)
		}
	}
}
