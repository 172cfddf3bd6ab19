package plan

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/sdk/plan/internal/npy"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

var dialect = Dialect{Keys: []string{"colour"}, Kernels: []string{"count"}, CodeKeys: []string{"object"}}

const counting = "\nlaunches: [{kernel: count}]"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeInts(t testing.TB, path string, values ...int64) {
	var file bytes.Buffer
	check(t, npy.WriteHeader(&file, npy.Type{Kind: 'i', Size: 8}, []uint64{uint64(len(values))}))
	check(t, binary.Write(&file, binary.LittleEndian, values))
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, file.Bytes(), 0o644))
}

func inspect(folder string, spec *schedv1.JobSpec, onNode bool) (plans []*Plan, response *backendv1.InspectResponse, err error) {
	req := &backendv1.InspectRequest{Spec: spec, Folder: folder, Source: "job.yaml", OnNode: onNode}
	response, err = dialect.Inspect(req, func(p *Plan) error { plans = append(plans, p); return nil })
	return plans, response, err
}

func TestBadPlansNameLineAndCause(t *testing.T) {
	folder := t.TempDir()
	writeInts(t, filepath.Join(folder, "a.npy"), 1, 1<<40)
	check(t, syscall.Mkfifo(filepath.Join(folder, "pipe"), 0o644))
	buffer := func(fields string) string { return "buffers:\n  a: {" + fields + "}" + counting }
	launch := func(fields string) string { return "buffers: {data: {file: a.npy}}\nlaunches:\n  - {" + fields + "}" }
	bomb := "colour:\n  - &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 20 {
		bomb += fmt.Sprintf("  - &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for _, c := range [][2]string{
		{"", "job.yaml: this backend needs a plan"},
		{"\n\n  color: red", `job.yaml:3: unknown key "color"; did you mean "colour"?`},
		{"steps: 1\n\nsteps: 2", `job.yaml:3: the key "steps" is given twice; the first is on line 1`},
		{"steps: 1\nlaunches: [a: b: c]", "job.yaml:2: "},
		{"steps: 1.5" + counting, `job.yaml:1: steps is "1.5"; it must be a whole number from 1`},
		{"steps:" + counting, "job.yaml:1: steps is empty"},
		{"version: 2\nnovelty: 1", "job.yaml:1: the plan has format version 2"},
		{"steps: 1\nlaunches: []", "job.yaml:2: the plan has no launches"},
		{"buffers: [a]", "buffers is a list; it must be a mapping"},
		{bomb, "the plan is too large"},
		{"colour: &loop [*loop]", "job.yaml:1: "},
		{buffer("file: b.npy"), "job.yaml:2: b.npy: no such file"},
		{buffer("file: pipe"), "job.yaml:2: pipe is not a plain file"},
		{"buffers:\n  a:\n    file: {rank}" + counting, "job.yaml:3: file is a mapping; it must be a path, in quotes"},
		{buffer("file: a.npy, shape: [3]"), "the shape is [3], but a.npy has shape [2]"},
		{buffer("file: a.npy, dtype: float32"), "(a.npy: int64 of shape [2]) is not float32"},
		{buffer("file: a.npy, dtype: int32"), "a.npy: element 1 is 1099511627776, which does not fit int32"},
		{buffer("file: a.npy, fill: 1"), "both a file and a fill"},
		{buffer("file: a.npy, persistent: maybe"), "must be true or false"},
		{buffer("file: a.npy, save: ."), ". is a folder"},
		{buffer("file: a.npy, persistent: on, save: a.npy/b.npy"), "a.npy/b.npy leads through a file"},
		{launch("kernel: count, args: [[{u8: 1}, data]]"), "a struct cannot hold a buffer"},
		{buffer("dtype: float32"), "needs a file, or a dtype and a shape"},
		{buffer("dtype: float, shape: [1]"), `unknown dtype "float"`},
		{buffer("dtype: int8, shape: [0, 4]"), "zero rows"},
		{buffer("dtype: int8, shape: [-1]"), `an item of shape is "-1"`},
		{buffer("dtype: int8, shape: [4294967296, 4294967296]"), "too large"},
		{buffer("dtype: int8, shape: [1], fill: 128"), "from -128 to 127"},
		{buffer("dtype: int8, shape: [1], fill: random"), "a number, or a seed and a range"},
		{buffer("dtype: int8, shape: [1], fill: {seed: 1}"), "needs high"},
		{buffer("dtype: uint8, shape: [1], fill: {seed: 1, high: 257}"), "uint8 holds 0 to 255"},
		{buffer("dtype: float32, shape: [1], fill: {high: 2}"), "needs a seed"},
		{buffer("dtype: float32, shape: [1], fill: {seed: 1, low: 1}"), "low must be below high"},
		{"buffers:\n  a: {file: a.npy, save: b.npy}\n  b: {file: a.npy, save: ./b.npy}" + counting, "job.yaml:3: ./b.npy is also saved to on line 2"},
		{launch("kernel: counts"), `job.yaml:3: kernel is "counts"; it must be count`},
		{launch("kernel: count, object: k.o"), "exactly one of the keys kernel, object"},
		{launch("object: k.o, grid: [1]"), "needs a grid and a block"},
		{launch("kernel: count, grid: [1, 1, 1, 1]"), "grid has 4 sizes"},
		{launch("kernel: count, block: [0]"), `an item of block is "0"`},
		{launch("kernel: count, shared_bytes: 4KB"), `shared_bytes is "4KB"`},
		{launch("kernel: count, args: [date]"), `unknown buffer "date"; did you mean "data"?`},
		{launch("kernel: count, args: [0.5]"), "needs a type, as in {u32: 0.5} or {f32: 0.5}"},
		{launch("kernel: count, args: [{u32: -1}]"), "from 0 to 4294967295"},
		{launch("kernel: count, args: [{f32: 1e39}]"), "a number that float32 holds"},
		{launch("kernel: count, args: [{f33: 1}]"), `did you mean "f32"?`},
	} {
		if _, _, err := inspect(folder, &schedv1.JobSpec{Plan: c[0]}, false); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.200s\n got %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestAPlanTravelsWithItsValuesAndLines(t *testing.T) {
	spec := &schedv1.JobSpec{Plan: `

  colour: "null"
  steps: 010
  buffers:
    "größe: \"a\"": &small {dtype: uint8, shape: 2}
    no: {<<: *small, shape: [3, 1]}
  launches:
    # Numbers keep their bits.
    - kernel: count
      grid: 0x10
      args:
        - no
        - {f32: -.inf}
        - {i16: -2}
        - {u64: 18446744073709551615}
        - {f16: 1}
        - [{u8: 1}, {u32: 2}, {u16: 3}]
`}
	for _, onNode := range []bool{false, true} {
		plans, response, err := inspect(t.TempDir(), spec, onNode)
		check(t, err)
		p, l := plans[0], plans[0].Launches[0]
		var colour string
		check(t, p.Own["colour"].Text(&colour))
		got := fmt.Sprintln(colour, p.Steps, p.Buffers, l.Grid, l.At.Place())
		for _, arg := range l.Args[1:] {
			got += fmt.Sprintf("%x at %s\n", arg.Scalar, arg.At.Place())
		}
		want := `null 10 ["größe: \"a\"" (uint8 of shape [2]) "no" (uint8 of shape [3 1])] [16 1 1] job.yaml:10
000080ff at job.yaml:14
feff at job.yaml:15
ffffffffffffffff at job.yaml:16
003c at job.yaml:17
010000000200000003000000 at job.yaml:18
`
		if diff := cmp.Diff(want, got); diff != "" || l.Args[0].Buffer != p.Buffers[1] {
			t.Errorf("on a node: %v\n%s", onNode, diff)
		}
		spec.Plan = response.Plan
	}
}

func TestFilesToSendAndFetch(t *testing.T) {
	top, node := t.TempDir(), t.TempDir()
	t.Setenv("HOME", filepath.Join(top, "home"))
	for _, name := range []string{"job/a.npy", "a.npy", "home/a.npy", "shards/0/x.npy", "shards/1/x.npy", "job/k.o"} {
		writeInts(t, filepath.Join(top, name), 1)
	}
	spec := &schedv1.JobSpec{Nodes: 2, Plan: `
buffers:
  here:  {file: ./a.npy, save: "out/a[{rank}].npy"}
  again: {file: ` + top + `/job/a.npy}
  above: {file: ../a.npy, save: "` + top + `/b{rank}.npy"}
  home:  {file: ~/a.npy, save: "c{rank}.npy"}
  shard: {file: "../shards/{rank}/x.npy"}
launches: [{object: k.o, grid: 1, block: 1}]`}
	plans, response, err := inspect(filepath.Join(top, "job"), spec, false)
	check(t, err)
	var got []string
	for _, s := range response.Send {
		got = append(got, strings.TrimPrefix(s.Source, top)+" > "+s.Name)
		writeInts(t, filepath.Join(node, s.Name), 1)
	}
	for _, o := range response.Fetch {
		got = append(got, strings.TrimPrefix(o.Target, top)+" < "+o.Name)
	}
	want := []string{
		"/job/a.npy > a.npy", "/a.npy > .plan/in-1/a.npy", "/home/a.npy > .plan/in-2/a.npy",
		"/shards/0/x.npy > .plan/in-3-0/x.npy", "/shards/1/x.npy > .plan/in-3-1/x.npy", "/job/k.o > k.o",
		"out/a[0].npy < .plan/out-0-0/a___.npy", "out/a[1].npy < .plan/out-0-1/a___.npy",
		"/b0.npy < .plan/out-1-0/b_.npy", "/b1.npy < .plan/out-1-1/b_.npy", "c0.npy < c0.npy", "c1.npy < c1.npy",
	}
	if diff := cmp.Diff(want, got); diff != "" || len(plans) != 2 || response.GpuMilli != 1000 {
		t.Errorf("%d plans\n%s", len(plans), diff)
	}
	spec.Plan = response.Plan
	plans, _, err = inspect(node, spec, true)
	check(t, err)
	if shard := plans[1].Buffers[4]; shard.File != ".plan/in-3-1/x.npy" {
		t.Errorf("rank 1 reads %s", shard)
	}

	_, response, err = inspect(top, &schedv1.JobSpec{Plan: "buffers: {a: {file: a.npy, save: a.npy}}" + counting}, false)
	check(t, err)
	if o := response.Fetch[0]; o.Name == response.Send[0].Name || o.Target != "a.npy" {
		t.Errorf("an output that replaces its input is %v", o)
	}
}

func TestShardsAreNeverDroppedOrMixed(t *testing.T) {
	folder := t.TempDir()
	writeInts(t, filepath.Join(folder, "0.npy"), 1)
	writeInts(t, filepath.Join(folder, "1.npy"), 1)
	const reads = `buffers: {a: {file: "{rank}.npy"}}` + counting
	for want, spec := range map[string]*schedv1.JobSpec{
		"2.npy: no such file":    {Nodes: 2, PerGpu: true, GpuMilli: 2000, Plan: reads},
		"leave shards out":       {Nodes: 2, MinNodes: 1, Plan: reads},
		"put {rank} in the path": {Nodes: 2, Plan: `buffers: {a: {file: "{rank}.npy", save: b.npy}}` + counting},
	} {
		if _, _, err := inspect(folder, spec, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestANodeReadsOnlyItsFolder(t *testing.T) {
	top := t.TempDir()
	outside, folder := filepath.Join(top, "other.npy"), filepath.Join(top, "task")
	writeInts(t, outside, 1)
	check(t, os.Mkdir(folder, 0o755))
	check(t, os.Symlink(outside, filepath.Join(folder, "link.npy")))
	for _, path := range []string{outside, "../other.npy", "link.npy"} {
		spec := &schedv1.JobSpec{Plan: "buffers: {a: {file: " + path + "}}" + counting}
		_, _, err := inspect(folder, spec, false)
		check(t, err)
		if _, _, err := inspect(folder, spec, true); err == nil {
			t.Errorf("Inspect on a node read %s", path)
		}
		if _, err := dialect.Load(&backendv1.PrepareRequest{Spec: spec, Folder: folder}); err == nil {
			t.Errorf("Load read %s", path)
		}
	}
}

func contents(t *testing.T, fields string) []byte {
	plans, _, err := inspect("", &schedv1.JobSpec{Plan: "buffers: {a: {" + fields + "}}" + counting}, false)
	check(t, err)
	r, err := plans[0].Buffers[0].Open()
	check(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	check(t, err)
	return data
}

func TestFills(t *testing.T) {
	// The first output of SplitMix64 for the seed 0 is 0xE220A8397B1DCDAF, and the second 0x6E789E6AA1B965F4.
	for fields, want := range map[string][]byte{
		"dtype: uint16, shape: [2], fill: {seed: 0, high: 65536}": {0x20, 0xE2, 0x78, 0x6E},
		"dtype: int16, shape: [2], fill: -2":                      {0xFE, 0xFF, 0xFE, 0xFF},
		"dtype: float32, shape: [], fill: 1":                      {0, 0, 0x80, 0x3F},
		"dtype: bool, shape: [3]":                                 {0, 0, 0},
	} {
		if got := contents(t, fields); !slices.Equal(got, want) {
			t.Errorf("%s: got % x, want % x", fields, got, want)
		}
	}
}

// The script is the one that docs/plans.md gives.
func TestNumPyRepeatsARandomFill(t *testing.T) {
	folder := t.TempDir()
	testkit.NumPy(t, folder, `
def fill(seed, n, low, high):
    z = np.uint64(seed) + np.arange(1, n + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return (low + (high - low) * (((z ^ z >> 31) >> 11) / 2**53)).astype(np.float32)
fill(7, 100000, -0.3, 8).tofile("fill")`)
	want, err := os.ReadFile(filepath.Join(folder, "fill"))
	check(t, err)
	if !bytes.Equal(contents(t, "dtype: float32, shape: [1000, 100], fill: {seed: 7, low: -0.3, high: 8}"), want) {
		t.Error("the fill differs from NumPy's")
	}
}

// Whatever is accepted at submit is accepted on a node too.
func FuzzInspect(f *testing.F) {
	f.Add("colour: [a, {b: ~}]\nbuffers: {a: &x {dtype: int8, shape: [2], fill: {seed: 1, high: 3}, save: o}, b: {<<: *x, save: ../p}}" + counting)
	f.Add("steps: 3\nlaunches:\n- kernel: count\n  with: |\n    text\n  args: [{f32: 1}]")
	folder := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		// Files are the other fuzz target's business, and a made-up path could name any on this machine.
		if root, err := parseText("job.yaml", text); err != nil || namesAFile(root) {
			return
		}
		if _, response, err := inspect(folder, &schedv1.JobSpec{Plan: text}, false); err == nil {
			_, _, err = inspect(folder, &schedv1.JobSpec{Plan: response.Plan}, true)
			check(t, err)
		}
	})
}

func namesAFile(v *Value) bool { return v.key == "file" || slices.ContainsFunc(v.items, namesAFile) }
