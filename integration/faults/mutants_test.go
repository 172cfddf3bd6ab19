package faults

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/integration/internal/rig"
)

// mutant is sched with one bug, the faults that bring it out, and the check that must then fail.
type mutant struct {
	name, file, right, wrong string
	fault, breaks            string
}

const stateFolder = "scheduler/internal/state/"

var mutants = []mutant{
	{
		"jobs are forgotten early", stateFolder + "jobs.go",
		"age < v.Settings().GetRetention().AsDuration()", "age < 0",
		"pause an agent", noJobLost,
	}, {
		"idempotency keys are ignored", stateFolder + "jobs.go",
		"return v.submitted[submitKey{owner, key}]", "return 0",
		"kill the leader", oneJob,
	}, {
		"a lost job is not queued again", stateFolder + "attempts.go",
		"t.requeued.include(keyOf(e), true)", "",
		"kill an agent and its jobs", everyJobEnds,
	}, {
		"a returning node keeps what has moved on", "internal/mirror/mirror.go",
		"case wanted[key] || w.abandoned:", "case wanted[key] || !w.report.GetReleased():",
		"cut off an agent", noCardTwice,
	}, {
		"only a gang's first node is booked", stateFolder + "attempts.go",
		"for _, share := range p.GetShares() {", "for _, share := range p.GetShares()[:1] {",
		"pause a follower", wholeGangs,
	}, {
		"the shim never sees its lease run out", "agent/internal/shim/lease.go",
		"return l.Until - Uptime()", "return time.Hour",
		"pause an agent", fenceHolds,
	}, {
		"a first success counts as a lost node", stateFolder + "attempts.go",
		"case a.GetFailure() == nil:", "case a.GetFailure() == nil && a.GetNumber() == 1:\nt.restart(e, false)\ncase a.GetFailure() == nil:",
		"pause a follower", noRerun,
	}, {
		"any server answers reads from its own state", "scheduler/internal/api/api.go",
		"if term != nil && term.Context().Err() == nil {", `if strings.HasSuffix(r.URL.Path, "/GetJob") {
			s.routes.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller{kind: admin})))
			return
		} else if term != nil && term.Context().Err() == nil {`,
		"cut a server from the rest", linearizable,
	}, {
		"the state reads the clock", stateFolder + "state.go",
		"now: entry.GetTime()", "now: time.Now().UnixNano()",
		"pause a follower", sameReplicas,
	}, {
		"a restore drops the audit log", stateFolder + "snapshot.go",
		"v.audit.put(r.Audit.GetSerial(), r.Audit)", "",
		"kill an agent", sameReplay,
	}, {
		"a full disk is fatal", "raftstore/guard.go",
		"err != nil && !errors.As(err, full)", "errors.As(err, full)",
		"fill a server's disk", staysUp,
	},
}

func TestEveryCheckCanFail(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			path := filepath.Join(rig.Root(), m.file)
			source, err := os.ReadFile(path)
			rig.Must(t, err)
			if strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s no longer has %q once; break its new form in the same way", m.file, m.right)
			}
			if !rig.Long() {
				t.Skip("building and running it needs SCHED_LONG=1")
			}
			dir := t.TempDir()
			broken := rig.Write(t, filepath.Join(dir, "broken.go"), strings.Replace(string(source), m.right, m.wrong, 1))
			overlay := rig.Write(t, filepath.Join(dir, "overlay.json"), string(must(json.Marshal(map[string]any{"Replace": map[string]string{path: broken}}))))
			m.catch(t, rig.Build(t, "-overlay", overlay, "./cmd/sched"))
		})
	}
}

// catch runs ever longer trials, since a fault does not meet the bug each time.
func (m mutant) catch(t *testing.T, binary string) {
	var output string
	for _, faults := range []int{2, 4, 8, 16} {
		plan := trial{Binary: binary, Seed: uint64(faults), Faults: faults, Kinds: []string{m.fault}, Settle: 30 * time.Second}
		output, _ = plan.inNamespaces(t, "TestFaults", io.Discard) // it is meant to fail
		breaches := breachLine.FindAllString(output, -1)
		if i := slices.IndexFunc(breaches, func(line string) bool { return strings.Contains(line, strconv.Quote(m.breaks)) }); i >= 0 {
			t.Logf("within %d faults: %.300s", faults, breaches[i])
			return
		}
	}
	t.Fatalf("the check %q did not notice. The last trial:\n%.8000s", m.breaks, output)
}
