package dev

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// copyExample keeps a job's outputs out of the repository.
func copyExample(t *testing.T, c *rig.Cluster, name string) {
	rig.Must(t, os.CopyFS(c.Dir, os.DirFS(filepath.Join(rig.Root(), "examples", name))))
}

func tool(t *testing.T, c *rig.Cluster, name string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		rig.Missing(t, name)
	}
	cmd := exec.Command(name, args...)
	cmd.Dir = c.Dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
	return string(output)
}

func TestDDPTrainsAcrossTwoNodes(t *testing.T) {
	rig.NeedPython(t, "torch")
	c := rig.Dev(t, "--nodes", "2")
	copyExample(t, c, "ddp")
	job := rig.JSON[rig.Job](c.Shell, "run", "job.yaml")
	if len(job.Tasks) != 2 || job.Tasks[0].Node == job.Tasks[1].Node {
		t.Fatalf("it ran as %+v", job.Tasks)
	}
	text, err := os.ReadFile(filepath.Join(c.Dir, "metrics.json"))
	rig.Must(t, err)
	var metrics struct {
		WorldSize int     `json:"world_size"`
		Loss      float64 `json:"loss"`
		Weights   string  `json:"weights_sha256"`
	}
	// A model that answers 0 has a loss of about 0.68.
	if rig.Must(t, json.Unmarshal(text, &metrics)); metrics.WorldSize != 2 || metrics.Loss > 0.3 {
		t.Errorf("got %s", text)
	}
	rig.Contains(t, c.Run("logs", "1"), "[0] weights sha256 "+metrics.Weights, "[1] weights sha256 "+metrics.Weights)
}

func TestFilesFromNumPyComeBackGathered(t *testing.T) {
	rig.NeedPython(t, "numpy")
	c := rig.Dev(t)
	const data = `import numpy as np
rng = np.random.default_rng(3)
bits, targets, rows = rng.integers(2**32, size=(1000, 37), dtype="u4"), rng.integers(37, size=1000), np.arange(1000)
bits[rows[:3], targets[:3]] = [0x7FA00001, 0xFFC12345, 0x80000000]
`
	tool(t, c, "python", "-c", data+`np.save("logits", bits.view("f4")); np.save("targets", targets)`)
	rig.Write(t, filepath.Join(c.Dir, "job.yaml"), `backend: nvidia
plan:
  buffers:
    logits: {file: logits.npy}
    targets: {file: targets.npy}
    correct: {dtype: float32, shape: [1000], save: correct.npy}
  launches: [{kernel: target-gather, args: [correct, logits, targets]}]
`)
	c.Run("run", "job.yaml")
	tool(t, c, "python", "-c", data+`np.testing.assert_array_equal(np.load("correct.npy").view("u4"), bits[rows, targets])`)
}

func TestSoftmaxExample(t *testing.T) {
	rig.NeedPython(t, "numpy")
	c := rig.New(t)
	copyExample(t, c, "softmax")
	for _, set := range []string{"86", "90"} {
		tool(t, c, "nvcc", "-cubin", "-arch=sm_"+set, "-o", "kernels.sm"+set+".cubin", "kernels.cu")
	}
	tool(t, c, "python", "reference.py", "data")
	c.Run("run", "--dev", "job.yaml")
	rig.Contains(t, tool(t, c, "python", "reference.py", "check"), "of NumPy's")
}
