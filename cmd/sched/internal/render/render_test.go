package render

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/schedv1"
)

func parse[M proto.Message](t *testing.T, m M, text string) M {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestRefusal(t *testing.T) {
	got := Refusal(parse(t, &schedv1.Refusal{}, `
		demand: "driver-version" wanted: "at least 580" origin: "libtorch_cuda.so" remedy: "Upgrade the driver."
		offers { model: "H100" node_count: 6 nodes: ["a", "b"] demand: "driver-version"
			supplies { amount: 535 kind: "measured" source: "discovery on a" } }
		offers { model: "A10" node_count: 1 nodes: "c" demand: "instruction-set" wanted: "sm_90" }`))
	want := `refused: driver-version
  wanted   at least 580, by libtorch_cuda.so
  offered  535 (measured: discovery on a)
             by H100 on a, b and 4 more
  also     instruction-set: wanted sm_90, offered none
             by A10 on c
Upgrade the driver. To wait for a node that fits, add --queue-anyway.
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestStatusLeadsWithTheFirstFailure(t *testing.T) {
	for text, want := range map[string]string{
		`state: JOB_STATE_FAILED failure { cause: CAUSE_EXIT rank: 3 node: "n2" exit_code: 7
			last_lines: "\r 1%\r\x1b[32m99%\x1b[0m\nError: \x1b]0;x\x07\r\n" }`: "job 17 failed: rank 3 on n2: exited with code 7\n  | 99%\n  | Error: \\x1b]0;x\\a\n\n",
		`state: JOB_STATE_FAILED failure { cause: CAUSE_EXIT rank: 0 node: "n1" signal: "SIGSEGV" }`:                                     "job 17 failed: rank 0 on n1: killed by SIGSEGV\n",
		`state: JOB_STATE_FAILED failure { cause: CAUSE_OUT_OF_MEMORY rank: 1 node: "n1" }`:                                              "job 17 failed: rank 1 on n1: out of memory\n",
		`state: JOB_STATE_QUEUED reason: "waits" array_index: 0 failure { cause: CAUSE_NODE_LOST node: "n1" message: "n1 fell silent" }`: "job 17_0 is queued: waits\nthe latest failure: n1 fell silent\n",
		`state: JOB_STATE_CANCELLED reason: "cancelled by alice"`:                                                                        "job 17 was cancelled by alice\n",
		`state: JOB_STATE_FAILED reason: "element 3: too slow" failure { message: "too slow" node: "n1" }`:                               "job 17 failed: element 3: on n1: too slow\n",
		`state: JOB_STATE_QUEUED held: true`:                                                                                             "job 17 is held\n",
	} {
		if got := Status(parse(t, &schedv1.Job{}, "id: 17 "+text), time.Time{}); !strings.HasPrefix(got, want) {
			t.Errorf("got\n%s\nwant it to begin\n%s", got, want)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const evil = `"a\x1b[2J\nforged\t\u202e\u009b"`
	fill := func(text string) string { return strings.ReplaceAll(text, "$", evil) }
	supply := `{ name: $ text: $ kind: $ source: $ }`
	job := parse(t, &schedv1.Job{}, fill(`name: $ owner: $ reason: $ spec { command: $ image: $ folder: $ } tasks { node: $ devices: $ }
		failure { message: $ node: $ } evidence `+supply))
	node := parse(t, &schedv1.Node{}, fill(`name: $ reason: $ unenforced: $ devices { id: $ model: $ fault: $ supplies `+supply+` }`))
	refusal := parse(t, &schedv1.Refusal{}, fill(`demand: $ origin: $ remedy: $ offers { model: $ supplies `+supply+` }`))
	for _, text := range []string{
		Status(job, time.Time{}), Jobs([]*schedv1.Job{job}, time.Time{}), Outcome(job),
		Node(node), Nodes([]*schedv1.Node{node}), Refusal(refusal),
	} {
		if strings.ContainsAny(text, "\x1b\t\u202e\u009b") || strings.Contains(text, "\nforged") || !strings.Contains(text, `a\x1b[2J\nforged`) {
			t.Errorf("got %q", text)
		}
	}
}

func TestNodesShowWhatIsModelledOrFaulty(t *testing.T) {
	got := Nodes([]*schedv1.Node{parse(t, &schedv1.Node{}, `name: "n1" state: NODE_STATE_READY cpu_milli: 8000 used_cpu_milli: 1500
		memory_bytes: 2147483648 devices { model: "sm86" modelled: true used_milli: 250 } devices { model: "H100" fault: "hot" }`)})
	want := "NAME  STATE  GPUS    CPUS   MEMORY   JOBS  DEVICES                                  REASON\n" +
		"n1    ready  0.25/2  1.5/8  0/2 GiB  0     1 x sm86 (modelled), 1 x H100, 1 faulty\n"
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestJSON(t *testing.T) {
	job := parse(t, &schedv1.Job{}, `id: 17 state: JOB_STATE_FAILED exit_code: 0 failure { cause: CAUSE_NODE_LOST }
		submitted_at { seconds: 60 } spec { grace { seconds: 1 nanos: 500000000 } } evidence { amount: 18446744073709551615 }`)
	var out, compact bytes.Buffer
	if err := JSON(&out, Object{{"jobs", []*schedv1.Job{job}}, {"none", []string(nil)}, {"refusal", (*schedv1.Refusal)(nil)}}); err != nil {
		t.Fatal(err)
	}
	if err := json.Compact(&compact, out.Bytes()); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`{"jobs":[{"id":17,"array_index":null,`, `"state":"failed"`, `"attempt":0,"exit_code":0,"tasks":[]`, `"cause":"node_lost"`,
		`"submitted_at":"1970-01-01T00:01:00Z"`, `"grace":1.5`, `"env":{}`, `"amount":18446744073709551615`, `"none":[],"refusal":null}`,
	} {
		if !strings.Contains(compact.String(), want) {
			t.Errorf("no %s in %s", want, &compact)
		}
	}
}

func TestDuration(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 12345 * time.Microsecond: "12ms", 1250 * time.Millisecond: "1.2s",
		61 * time.Second: "1m1s", time.Hour + time.Second: "1h", 50 * time.Hour: "2d2h",
	} {
		if got := Duration(d); got != want {
			t.Errorf("%v: got %s, want %s", d, got, want)
		}
	}
}
