package nvidia_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

const smallGather = `backend: nvidia
plan:
  buffers:
    logits: {dtype: float32, shape: [300, 7], fill: {seed: 1}}
    targets: {dtype: int64, shape: [300], fill: {seed: 2, high: 7}}
    correct: {dtype: float32, shape: [300], save: correct.npy}
  launches:
    - kernel: target-gather
      args: [correct, logits, targets]
`

func coppelius(t testing.TB) string { return string(read(t, "../../examples/target-gather/job.yaml")) }

func (j *job) admit(supplies []contract.Supply) (contract.Refusal, bool) {
	var alternatives [][]contract.Demand
	for _, a := range j.Alternatives {
		alternatives = append(alternatives, schedv1.ToDemands(a.Demands))
	}
	return contract.AdmitAny(alternatives, supplies)
}

func supplies(card *backendv1.Found) []contract.Supply {
	return schedv1.ToSupplies(card.Device.Supplies)
}

func without(supplies []contract.Supply, name string) []contract.Supply {
	return slices.DeleteFunc(slices.Clone(supplies), func(s contract.Supply) bool { return s.Name == name })
}

func TestCoppeliusDemands(t *testing.T) {
	j := launch(t).mustSubmit(t.TempDir(), coppelius(t)+"  instruction_set: 86\n")
	var got []string
	for _, d := range schedv1.ToDemands(j.Alternatives[4].Demands) {
		got = append(got, fmt.Sprintf("%s %s %s %d (%s) by %s", d.Name, d.Kind, d.Bound, d.Amount, d.Quantity(), d.Origin))
		if d.Remedy == "" {
			t.Errorf("%s has no remedy", d.Name)
		}
	}
	want := []string{
		"instruction-set feature exactly 86 (sm_86) by instruction_set at job.yaml:14",
		"registers-per-thread resource at_least 17 (17) by target_gather at job.yaml:11",
		"threads-per-block resource at_least 256 (256) by target_gather at job.yaml:11",
		"shared-bytes-per-block resource at_least 0 (0 B) by target_gather at job.yaml:11",
		"video-memory-bytes resource at_least 2147483648 (2 GiB) by arena: coppelius at job.yaml:5",
		"driver-branch abi exactly 774912053 (580) by the default lifecycle, uvm",
		"compute-class feature exactly 51136 (0xC7C0) by the default lifecycle, uvm",
		"unified-memory feature at_least 1 (1) by the default lifecycle, uvm",
		"registers-per-block resource at_least 6144 (6144) by target_gather at job.yaml:11",
	}
	if diff := cmp.Diff(want, got); diff != "" || len(j.Alternatives) != 7 || j.GpuMilli != 1000 {
		t.Errorf("%d alternatives\n%s", len(j.Alternatives), diff)
	}
}

func TestDroppingEachSupplyRefusesAtThatDemand(t *testing.T) {
	b := launch(t)
	j := b.mustSubmit(t.TempDir(), coppelius(t))
	for _, profile := range b.Description.Profiles {
		offered := supplies(b.modelled(profile))
		if r, admitted := j.admit(offered); !admitted {
			t.Fatalf("%s refuses %s", profile, r.Wanted.Name)
		}
		for position, d := range j.Alternatives[0].Demands {
			if r, admitted := j.admit(without(offered, d.Name)); admitted || r.Wanted.Name != d.Name || r.Position != position {
				t.Errorf("%s without %s: admitted %v, refused at %q", profile, d.Name, admitted, r.Wanted.Name)
			}
		}
	}
}

func TestRefusalsByName(t *testing.T) {
	b := launch(t)
	card := b.modelled("sm90")
	for demand, text := range map[string]string{
		"instruction-set":        smallGather + "  instruction_set: sm_86\n",
		"cuda-library":           smallGather + "  lifecycle: cuda\n",
		"shared-bytes-per-block": smallGather + "      shared_bytes: 232449\n",
		"video-memory-bytes":     strings.Replace(smallGather, "buffers:\n", "buffers:\n    big: {dtype: uint8, shape: [81, 1073741824]}\n", 1),
	} {
		j := b.mustSubmit(t.TempDir(), text)
		if r, _ := j.admit(supplies(card)); r.Wanted.Name != demand {
			t.Errorf("refused at %q, want %s", r.Wanted.Name, demand)
		}
		_, err := j.prepare(card, 0)
		wantError(t, err, "refused: "+demand)
	}

	withoutUVM := without(supplies(card), "unified-memory")
	if r, admitted := b.mustSubmit(t.TempDir(), smallGather+"  lifecycle: direct-rm\n").admit(withoutUVM); !admitted {
		t.Errorf("direct RM is refused at %s", r.Wanted.Name)
	}
	i := slices.IndexFunc(card.Device.Supplies, func(s *schedv1.Supply) bool { return s.Name == "driver-branch" })
	card.Device.Supplies[i].Amount, card.Device.Supplies[i].Text = contract.TextWord("610."), "610"
	_, err := b.mustSubmit(t.TempDir(), smallGather).prepare(card, 0)
	wantError(t, err, "driver-branch: the plan wants one of 535, 550, 570, 575, 580, 590, 595, but card sm90-0 offers 610")
}

func TestRemediesFitThePlan(t *testing.T) {
	b := launch(t)
	for _, c := range []struct{ text, demand, remedy string }{
		{smallGather, "instruction-set", "For other cards give each kernel as a cubin"},
		{smallGather, "video-memory-bytes", "Use smaller buffers"},
		{smallGather + "  arena: coppelius\n", "video-memory-bytes", "Leave out arena"},
	} {
		r, _ := b.mustSubmit(t.TempDir(), c.text).admit(without(supplies(b.modelled("sm86")), c.demand))
		if !strings.HasPrefix(r.Wanted.Remedy, c.remedy) {
			t.Errorf("the remedy for %s is %q, want %q", c.demand, r.Wanted.Remedy, c.remedy)
		}
	}
}

func TestBadLaunchesAreCaughtAtSubmit(t *testing.T) {
	b := launch(t)
	const args = "      args: [correct, logits, targets]"
	for _, c := range [][3]string{
		{args, args + "\n      with: {rows: 0}", "job.yaml:10: rows is 0"},
		{args, args + "\n      with: {row: 300}", `job.yaml:10: unknown key "row"; did you mean "rows"?`},
		{args, args + "\n      with: {rows: 299}", "job.yaml:9: the logits must have shape [299 7]"},
		{args, args + "\n      with: {rows: 7, vocabulary: 300}", "the logits must have shape [7 300]"},
		{args, args + "\n      grid: [1]", "job.yaml:8: the launch misses rows: 1 blocks of 256 threads cover 256 of 300 rows"},
		{args, args + "\n      block: [16, 16]", "the block is [16 16 1]"},
		{args, args + "\n  lifecycle: uvn", `job.yaml:10: lifecycle is "uvn"; it must be one of uvm, direct-rm, cuda`},
		{args, args + "\n  instruction_set: 80", "job.yaml:10: sm_80 is not supported"},
		{args, args + "\n  instruction_set: ampere", `"ampere" is not an instruction set`},
		{args, args + "\n  instruction-set: 86", `did you mean "instruction_set"?`},
		{"[300, 7]", "[1048576, 1024]", "does not fit 32 bits"},
		{"[300, 7]", "[7]", "the logits must have shape [300 1]"},
		{args, args + "\n  instruction_set: 80\n  lifecycle: cuda", "for other cards give the kernel as a cubin"},
		{"[300, 7]", "[0, 7]", `job.yaml:4: buffer "logits" (float32 of shape [0 7]) has zero rows`},
		{"float32, shape: [300, 7]", "float64, shape: [300, 7]", `job.yaml:9: the logits must be float32, but are "logits" (float64`},
		{"int64", "float32", "the targets must be integers"},
		{"high: 7", "low: 7, high: 8", `job.yaml:5: buffer "targets": the target of row 0 is 7, past the vocabulary of 7`},
		{"{seed: 2, high: 7}", "-100", "-100 if signed"},
		{"{seed: 2, high: 7}", "4294967297", "element 0 is 4294967297"},
		{"high: 7}", "high: 7}, save: t.npy", "add dtype: int32"},
		{"[300], save", "[299], save", "the output must have one element for each of 300 rows"},
		{"[300], fill", "[301], fill", "the targets must have one element for each of 300 rows"},
		{"correct, logits", "logits, logits", "would overwrite the logits"},
		{"correct, logits", "logits", "takes three buffers"},
		{"  buffers:\n", "  arena: coppelius\n  buffers:\n    big: {dtype: uint8, shape: [168574977]}\n", `job.yaml:5: buffer "big" needs 168574977 bytes, but the workspace region`},
		{"  buffers:\n", "  buffers:\n    big: {dtype: uint8, shape: [1099511627776]}\n", "shard the plan"},
	} {
		_, err := b.submit(t.TempDir(), strings.Replace(smallGather, c[0], c[1], 1))
		wantError(t, err, c[2])
	}
}

func TestRanksDemandTheirMaxima(t *testing.T) {
	folder := t.TempDir()
	testkit.NumPy(t, folder, `
for rank, rows in enumerate([10, 3000, 20]):
    logits, targets = np.random.rand(rows, 500).astype("f4"), np.random.randint(500, size=rows)
    np.save(f"extra{rank}", logits)
    np.save(f"logits{rank}", logits[:10])
    np.save(f"targets{rank}", targets[:10])`)
	b := launch(t)
	const text = `backend: nvidia
nodes: 3
plan:
  buffers:
    extra: {file: "extra{rank}.npy"}
    logits: {file: "logits{rank}.npy"}
    targets: {file: "targets{rank}.npy"}
    correct: {dtype: float32, shape: [10], save: "correct{rank}.npy"}
  launches: [{kernel: target-gather, args: [correct, logits, targets]}]`
	j := b.mustSubmit(folder, text)
	if d := j.Alternatives[0].Demands[4]; d.Amount != 6<<20 {
		t.Errorf("got %v, want rank 1's 6 MiB", d)
	}
	for rank := range uint32(3) {
		j.mustPrepare(b.modelled("sm86"), rank).succeed()
	}
	testkit.NumPy(t, folder, `
for rank in range(3):
    assert (np.load(f"correct{rank}.npy") == np.load(f"logits{rank}.npy")[np.arange(10), np.load(f"targets{rank}.npy")]).all()`)

	write(t, filepath.Join(folder, "targets2.npy"), read(t, folder, "targets2.npy")[:150])
	_, err := b.submit(folder, text)
	wantError(t, err, "job.yaml:7: targets2.npy: truncated")
}
