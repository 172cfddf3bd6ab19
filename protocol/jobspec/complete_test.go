package jobspec

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func TestDefaults(t *testing.T) {
	s := specOf(t, `command: "/usr/bin/python" nodes: 4 after {job: 1} array {ranges {last: 3}} time_limit {} stop_signal: "int"`)
	want := specOf(t, `command: "/usr/bin/python" name: "python" backend: "process" queue: "default" nodes: 4 min_nodes: 4
		after {job: 1 when: "succeeded"} array {ranges {last: 3 step: 1}}
		warn_signal: "SIGUSR1" stop_signal: "SIGINT" grace {seconds: 30} checkpoint_every {seconds: 300}`)
	for range 2 {
		must(t, Complete(s))
		same(t, "completed", want, s)
	}
}

func TestDefaultNames(t *testing.T) {
	for text, want := range map[string]string{
		`command: ["/bin/sh", "-c", "A=1 ./train.sh --fast"]`: "train.sh",
		`command: "\x1b[2J"`:                      "process",
		`backend: "mesh" plan: "a" per_gpu: true`: "mesh",
		`interactive: true`:                       "interactive",
	} {
		s := specOf(t, text)
		must(t, Complete(s))
		same(t, text, want, s.Name)
	}
}

func TestCompleteTrustsNothing(t *testing.T) {
	refused(t, "nil", Complete(nil), "needs a command or a plan")
	refused(t, "empty", Complete(&spec{}), "nothing to run")
	for _, c := range [][2]string{
		{`plan: "` + strings.Repeat("x", maxSpecBytes) + `"`, "more than the limit of 256 KiB"},
		{`command: "` + strings.Repeat("x", 128<<10) + `"`, "command: word 2: 131072 bytes"},
		{`name: "a\nb"`, "name: "},
		{`name: "a\u202eb"`, "cannot be printed"},
		{`backend: "../x"`, "backend: "},
		{`queue: "Night"`, "queue: "},
		{`nodes: 10001`, "nodes: 10001 is more"},
		{`nodes: 2 min_nodes: 3`, "runs backwards"},
		{`gpu_milli: 1500`, "gpus: 1.5 is neither"},
		{`gpu_milli: 1025000`, "gpus: 1025 is more"},
		{`per_gpu: true gpu_milli: 500`, "needs whole cards"},
		{`per_gpu: true`, "needs whole cards"},
		{`cpu_milli: 65537000`, "cpus: 65537 is more"},
		{`memory_bytes: 18446744073709551615`, "memory: 16 EiB is more"},
		{`time_limit {seconds: -1}`, "time: a duration lies between"},
		{`grace {seconds: 9223372036854775807}`, "grace: a duration lies between"},
		{`no_output {seconds: 1 nanos: -1}`, "no_output: a duration lies between"},
		{`checkpoint_every {}`, "longer than 0"},
		{`warn {seconds: 60}`, "set time"},
		{`warn {seconds: 60} time_limit {seconds: 60}`, "must be shorter than time"},
		{`warn_signal: "SIGSEGV"`, "warn_signal: "},
		{`retries: 1001`, "retries: 1001 is more"},
		{`retries: 1 no_restart: true`, "restart is false"},
		{`array {}`, "array: it has no indices"},
		{`array {ranges: [{last: 5}, {first: 5 last: 6}]}`, "index 5 is given twice"},
		{`array {ranges {}} interactive: true`, "cannot be an array"},
		{`after {}`, "after: job ids start at 1"},
		{`env {key: "A=B"}`, "not a variable's name"},
		{`env {key: "A" value: "\0"}`, "env: A: it holds a NUL"},
		{`folder: "work"`, "not an absolute path"},
		{`bundle {digest: "../x"}`, "not a SHA-256 digest"},
		{`outputs {name: "/etc/passwd"}`, "not inside the job's folder"},
		{`outputs {name: "a["}`, "not a valid pattern"},
		{`demands {name: "a" kind: "wish" bound: "exactly"}`, `the kind "wish"`},
		{`alternatives {demands {name: "a" kind: "abi"}}`, `alternatives: a: the bound ""`},
		{`demands {name: "driver-branch" kind: "abi" bound: "at_least"}`, "use driver-version"},
		{strings.Repeat("alternatives {} ", 257), "limit of 256"},
		{`image: "--privileged"`, "a flag, not an image"},
	} {
		s := &spec{Command: []string{"true"}}
		proto.Merge(s, specOf(t, c[0]))
		refused(t, c[0], Complete(s), c[1])
	}
}
