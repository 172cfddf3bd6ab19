package jobspec

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t testing.TB, text string) *File {
	t.Helper()
	f, err := Parse("job.yaml", []byte(text))
	must(t, err)
	return f
}

func specOf(t testing.TB, text string) *spec {
	t.Helper()
	s := &spec{}
	must(t, prototext.Unmarshal([]byte(text), s))
	return s
}

func same(t testing.TB, what string, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func refused(t testing.TB, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s:\n got %v\nwant %s", quote(what), err, want)
	}
}

const everyKey = `name: naïve
backend: process
command: [python, 1.10, no, 010, ~, "", {rank}]
nodes: 2-8
gpus: 8
per: GPU
cpus: 1.5
memory: 64GiB
time: 4h
warn: 1:30:00
warn_signal: usr2
stop_signal: 2
grace: 0
no_output: 90m
retries: 010
restart: Yes
fence: true
queue: night-2
priority: -5
array: 1,3,5-9:2%4
after: [12, 13:failed]
hold: true
env: {A: no, B: 010, C: 1.10, D: , E: null, F: " x=y "}
pass_env: TOKEN
folder: /data/../work
files: [., data]
outputs: [./metrics.json, "runs/*"]
demands:
  - video-memory-bytes >= 40GiB
allow_modelled: true
queue_anyway: true
image: docker://python:3
cards_by: uuid
checkpoint_every: 2d
`

func TestEveryKey(t *testing.T) {
	want := &File{Path: "job.yaml", Files: []string{".", "data"}, PassEnv: []string{"TOKEN"}, Spec: specOf(t, `
		name: "naïve" backend: "process" command: ["python", "1.10", "no", "010", "~", "", "{rank}"]
		min_nodes: 2 nodes: 8 gpu_milli: 8000 per_gpu: true cpu_milli: 1500 memory_bytes: 68719476736
		time_limit {seconds: 14400} warn {seconds: 5400} warn_signal: "SIGUSR2" stop_signal: "SIGINT" grace {}
		no_output {seconds: 5400} retries: 10 fence: true queue: "night-2" priority: -5 hold: true
		array {ranges: [{first: 1 last: 1 step: 1}, {first: 3 last: 3 step: 1}, {first: 5 last: 9 step: 2}] limit: 4}
		after: [{job: 12}, {job: 13 when: "failed"}]
		env: [{key: "A" value: "no"}, {key: "B" value: "010"}, {key: "C" value: "1.10"}, {key: "D"}, {key: "E" value: "null"}, {key: "F" value: " x=y "}]
		folder: "/work" outputs: [{name: "metrics.json"}, {name: "runs/*"}]
		demands {name: "video-memory-bytes" kind: "resource" bound: "at_least" amount: 42949672960 text: "40 GiB"
			origin: "job.yaml:29" remedy: "Change or remove the demand."}
		allow_modelled: true queue_anyway: true image: "docker://python:3" cards_by_uuid: true checkpoint_every {seconds: 172800}`)}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(everyKey)
	must(t, err)
	for form, text := range map[string]string{
		"plain":        everyKey,
		"BOM":          "\ufeff" + everyKey,
		"CRLF":         strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"CR":           strings.ReplaceAll(everyKey, "\n", "\r"),
		"UTF-16":       utf16,
		"empty second": everyKey + "---\n",
	} {
		same(t, form, want, parse(t, text))
	}
	must(t, Complete(want.Spec))
}

func TestJSON(t *testing.T) {
	got := parse(t, `{"nodes":2.0,"gpus":5E-01,"command":["a\/b","\u00e9\ud83d\ude00"]}`)
	same(t, "spec", specOf(t, `nodes: 2 min_nodes: 2 gpu_milli: 500 command: ["a/b", "é😀"]`), got.Spec)
}

func TestBadFiles(t *testing.T) {
	bomb := "plan:\n  a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for _, c := range [][2]string{
		{"command: x\ngpu: 8", `job.yaml:2: unknown key "gpu"; did you mean "gpus"?`},
		{"Warn-Signal: 1", `did you mean "warn_signal"?`},
		{"partition: a", `did you mean "queue"?`},
		{"nodes: 1\nname: a\nnodes: 2", `job.yaml:3: key "nodes" is given twice, first on line 1`},
		{"env:\n  A: 1\n  A: 2", `job.yaml:3: key "A" is given twice`},
		{"", "job.yaml: the job file is empty"},
		{"# nothing\n---\n", "job.yaml: the job file is empty"},
		{"name: a\n---\nname: b", "job.yaml:3: a second document"},
		{"#!/bin/sh\npython train.py", `job.yaml:2: a job file is made of "key: value" lines`},
		{"env:\n\tA: 1", "job.yaml:2: not valid YAML: this line is indented with a tab"},
		{"name: a\ncommand: [x, out/{rank}]", "job.yaml:2: not valid YAML"},
		{"```yaml\nname: a\n```", "job.yaml:1: not valid YAML: this line is a Markdown fence"},
		{"name:\u00a0a\nnodes: 2", "no-break space"},
		{"nodes: 2.5", "neither a whole number"},
		{"outputs: [*.npy]", "put quotes around"},
		{"name: a\nimage: caf\xe9", "job.yaml:2: this line is not plain text in UTF-8"},
		{"command: ! grep x", `starts with "!"`},
		{"command: [a, [b]]", "command: expected one value, not a list"},
		{"command:\n  - echo\n  - a: b", `job.yaml:3: command: expected one value, not "key: value"`},
		{"command: []", "command: no value"},
		{"command: [\"a\\0\"]", "NUL"},
		{"gpus:", "job.yaml:1: gpus: no value"},
		{"gpus: 1.5", "job.yaml:1: gpus: 1.5 is neither whole cards nor a share of one"},
		{"gpus: 0.0001", "finer than a thousandth"},
		{"gpus: 1025", "limit of 1024"},
		{"gpus: -1", "is not a number"},
		{"cpus: 0", "none at all"},
		{"nodes: 0", "from 1 to 10000"},
		{"nodes: 8-2", "rising range"},
		{"memory: 64", `memory: "64" needs a unit, such as 64MiB or 64GiB`},
		{"time: 1:30", "write 1h30m or 1m30s"},
		{"time: 4000d", "3650 days"},
		{"per: card", "neither node nor gpu"},
		{"hold: maybe", "neither true nor false"},
		{"stop_signal: STOP", "not one of the signals"},
		{"after: 12:ok", "not one of succeeded, failed and ended"},
		{"after: 12_3", "not for one element"},
		{"outputs:\n  - a\n  - ../b", `job.yaml:3: outputs: "../b" is not inside`},
		{"folder: ~/work", "not expanded"},
		{"env: {A=1}", "as NAME: VALUE"},
		{"env: {A: [1]}", "env: A: expected one value"},
		{"pass_env: [SLURM_JOB_ID]", "SLURM_JOB_ID cannot be passed"},
		{"plan: plan.yaml", "job.yaml:1: plan: expected"},
		{"nodes: &n 2\nplan: {steps: *n}", "job.yaml:2: plan: it must stand by itself"},
		{"plan: &a {b: *a}", "job.yaml:1: "},
		{"plan: " + strings.Repeat("[", 100_000), "job.yaml:1: lists and keys nest more than 32 deep"},
		{bomb, "with its aliases expanded"},
		{strings.Repeat("#", maxFileBytes+1), "at most 1 MiB"},
	} {
		_, err := Parse("job.yaml", []byte(c[0]))
		refused(t, c[0], err, c[1])
	}
}

var plans = []string{
	"name: a\nplan:\n  # why\n  x: 010\n  sass: |+\n    EXIT ;\n\n  list:\n  - &b {c: 1.10}\n  - *b\nnodes: 2\n",
	"  plan:\n    path: é-{rank}.npy\n    text: |\n      a\n  name: a",
	"---\nplan: {x: no} # last\n...\n",
	"plan: &p\n  x: 1\n---\n",
	`{"name": "é", "plan": {"x": 1e3, "y": {"z": "}"}}}`,
	"{\n\t\"plan\": {\n\t\t\"x\": [1]\n\t},\n\t\"name\": \"a\"\n}\n",
	"{plan: {x: {y: 1}}, # }\n name: a}",
}

// outline lists a tree's nodes with their places.
func outline(n *yaml.Node) []string {
	lines := []string{fmt.Sprintf("%d:%d %v %v %q", n.Line, n.Column, n.Kind, n.Style, n.Value)}
	for _, child := range n.Content {
		if isNull(child) && child.Value == "" {
			continue // it lies wherever the next token does
		}
		lines = append(lines, outline(child)...)
	}
	return lines
}

// FuzzParse holds every accepted file to two rules: its plan reads as it did
// in place, and completing it twice is completing it once.
func FuzzParse(f *testing.F) {
	for _, seed := range append(plans, everyKey) {
		parse(f, seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse("job.yaml", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "job.yaml:") {
				t.Fatalf("the message lacks the file's name: %v", err)
			}
			return
		}
		doc, err := readDocument("job.yaml", []byte(text))
		must(t, err)
		for i := 0; i < len(doc.root.Content); i += 2 {
			if doc.root.Content[i].Value == "plan" {
				alone, err := parseYAML(file.Spec.Plan)
				must(t, err)
				same(t, "plan", outline(doc.root.Content[i+1]), outline(alone[0]))
			}
		}
		if Complete(file.Spec) == nil {
			again := proto.CloneOf(file.Spec)
			must(t, Complete(again))
			same(t, "completed twice", file.Spec, again)
			_, err := proto.Marshal(again)
			must(t, err)
		}
	})
}

func TestLoad(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "job.yaml")
	_, err := Load(path)
	refused(t, "missing", err, path+": cannot read the job file: no such file")
	_, err = Load(folder)
	refused(t, "folder", err, "is a directory")

	must(t, os.WriteFile(path, []byte("command: echo $HOME\nfolder: work\n"), 0o644))
	f, err := Load(path)
	must(t, err)
	same(t, "spec", &spec{Command: []string{"/bin/sh", "-c", "echo $HOME"}, Folder: filepath.Join(folder, "work")}, f.Spec)
}

func TestExamples(t *testing.T) {
	paths, err := filepath.Glob("../../examples/ddp/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, path := range paths {
		f, err := Load(path)
		must(t, err)
		must(t, Complete(f.Spec))
	}
}

func TestFlagsReplaceValuesAndExtendLists(t *testing.T) {
	f := parse(t, "nodes: 2-8\nenv: [A=1, B=2]\noutputs: a")
	for _, flag := range [][2]string{{"nodes", "3"}, {"env", "A=x=y,z"}, {"env", "B"}, {"outputs", "b"}, {"no-output", "1s"}, {"restart", "false"}} {
		must(t, f.Set(flag[0], flag[1]))
	}
	same(t, "spec", specOf(t, `nodes: 3 min_nodes: 3 env {key: "A" value: "x=y,z"}
		outputs: [{name: "a"}, {name: "b"}] no_output {seconds: 1} no_restart: true`), f.Spec)
	same(t, "passed", []string{"B"}, f.PassEnv)
	refused(t, "bad value", f.Set("no_output", "5"), `--no-output: "5" needs a unit`)
	refused(t, "bad demand", f.Set("demands", "a < 1"), "--demand: ")
}

func TestEveryFlagIsSettableAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/job-files.md")
	must(t, err)
	for _, k := range Keys() {
		refused(t, k.Name, New().Set(k.Flag, ""), "--"+k.Flag+": no value")
		if !strings.Contains(string(manual), "| `"+k.Name+"` |") {
			t.Errorf("docs/job-files.md lacks %s", k.Name)
		}
	}
}

func TestInherit(t *testing.T) {
	environ := []string{"PATH=/bin", "VIRTUAL_ENV=/venv", "TOKEN=a=b", "EMPTY=", "SECRET=1", "RANK=3", "SLURM_NTASKS=2"}
	for text, want := range map[string]map[string]string{
		"pass_env: [TOKEN, EMPTY]":    {"PATH": "/bin", "VIRTUAL_ENV": "/venv", "TOKEN": "a=b", "EMPTY": ""},
		"env: {PATH: /own}":           {"PATH": "/own", "VIRTUAL_ENV": "/venv"},
		"image: a\npass_env: [TOKEN]": {"TOKEN": "a=b"},
		"plan: {a: 1}":                nil,
	} {
		f := parse(t, text)
		must(t, f.Inherit(environ))
		same(t, text, want, f.Spec.Env)
	}
	refused(t, "unset", parse(t, "env: [NOWHERE]").Inherit(environ), "NOWHERE is to be passed to the job, but is not set")
	refused(t, "rank", (&File{Spec: &spec{}, PassEnv: []string{"RANK"}}).Inherit(environ), "RANK cannot be passed")
}
