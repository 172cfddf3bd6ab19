package state

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	passed       = schedv1.Outcome_OUTCOME_PASSED
	inconclusive = schedv1.Outcome_OUTCOME_INCONCLUSIVE
	wrong        = schedv1.Outcome_OUTCOME_FAILED
)

// ward is a cluster whose nodes make checks. Each has the real cards 0 and 1.
type ward struct{ *cluster }

func newWard(t *testing.T, nodes int) ward {
	w := ward{newCluster(t, nodes)}
	for i := range nodes {
		w.offer(fmt.Sprint("n", i), nil)
	}
	for i := range nodes {
		w.pass(fmt.Sprint("n", i))
	}
	return w
}

func card(id, driver string) *schedv1.Device {
	return &schedv1.Device{Id: id, Model: "card", Supplies: []*schedv1.Supply{{Name: "driver", Amount: 1, Text: driver, Kind: "measured"}}}
}

func (w ward) offer(node string, change func(*wire.Inventory)) {
	w.t.Helper()
	inventory := &wire.Inventory{
		Address: node + ".test", CpuMilli: 8000, Supplies: []*schedv1.Supply{{Name: "backend-process", Amount: 1}},
		Devices: []*schedv1.Device{card("0", "1.0"), card("1", "1.0")}, Qualifier: &wire.Qualifier{OnJoin: true},
	}
	if change != nil {
		change(inventory)
	}
	w.do(&statepb.Command{Command: &statepb.Command_Inventory{Inventory: &statepb.NodeInventory{Node: node, Inventory: inventory}}})
}

func finding(device string, outcome schedv1.Outcome, speed uint64) *wire.Finding {
	check := &schedv1.Check{Name: "sums", Outcome: outcome, Detail: "2 + 2"}
	if device != theHost && outcome == passed {
		check.Supplies = []*schedv1.Supply{{Name: "speed", Amount: speed, Kind: "measured", Noisy: true}, {Name: "driver", Amount: 99}}
	}
	return &wire.Finding{Device: device, Checks: []*schedv1.Check{check}}
}

func (w ward) tell(node string, report *wire.ReportChecksRequest) {
	w.t.Helper()
	w.do(&statepb.Command{Command: &statepb.Command_Checks{Checks: &statepb.NodeChecks{Node: node, Report: report}}})
}

// pass ends the node's rounds with the findings, and with a pass at the speed of 1000 for all else.
func (w ward) pass(node string, findings ...*wire.Finding) {
	w.t.Helper()
	for round := w.view.Care(node).GetRound(); round != nil; round = w.view.Care(node).GetRound() {
		report := &wire.ReportChecksRequest{Round: round.GetId(), Findings: slices.Clone(findings)}
		for _, id := range append(slices.Clone(round.GetDevices()), theHost) {
			report.Findings = append(report.Findings, finding(id, passed, 1000))
		}
		w.tell(node, report)
	}
}

func (w ward) ask(node string, devices ...string) {
	w.t.Helper()
	w.do(&statepb.Command{Command: &statepb.Command_Qualify{Qualify: &schedv1.QualifyNodeRequest{Name: node, Devices: devices}}})
}

// check has an admin ask for one subject, with this result.
func (w ward) check(node, device string, outcome schedv1.Outcome, speed uint64) {
	w.t.Helper()
	w.ask(node, slices.DeleteFunc([]string{device}, func(id string) bool { return id == theHost })...)
	w.pass(node, finding(device, outcome, speed))
}

func (w ward) device(node, id string) *schedv1.Device {
	w.t.Helper()
	n, err := w.view.DescribeNode(node)
	w.must(err)
	return deviceOf(&wire.Inventory{Devices: n.GetDevices()}, id)
}

func (w ward) says(text, part string) {
	w.t.Helper()
	if !strings.Contains(text, part) || part == "" && text != "" {
		w.t.Errorf("got %q, wanted %q", text, part)
	}
}

func (w ward) records(req *schedv1.ListEvidenceRequest) []*schedv1.EvidenceRecord {
	w.t.Helper()
	records, err := w.view.NodeEvidence(req, func(owner string) bool { return owner == "owner" })
	w.must(err)
	return records
}

func (w ward) submitAs(owner string, spec *schedv1.JobSpec) uint64 {
	w.t.Helper()
	command := w.submission("", spec)
	command.GetSubmit().Owner = owner
	return w.do(command).Job
}

func speedAtLeast(amount uint64, evidence string) *schedv1.JobSpec {
	return &schedv1.JobSpec{GpuMilli: 1000, Demands: []*schedv1.Demand{{Name: "speed", Kind: "resource", Bound: "at_least", Amount: amount, Evidence: evidence}}}
}

func TestRealCardsAreCheckedBeforeTheirFirstJob(t *testing.T) {
	w := ward{newCluster(t, 1)}
	w.offer("n0", func(i *wire.Inventory) { i.Devices[1].Modelled = true })
	onModel, onCard := w.submit(&schedv1.JobSpec{GpuMilli: 1000, AllowModelled: true}), w.submit(&schedv1.JobSpec{GpuMilli: 1000})
	w.expect(onModel, starting, 1)
	w.expect(onCard, queued, 0)
	w.pass("n0")
	w.expect(onCard, starting, 1)
	for id, want := range map[string]string{"0": "driver 1 measured, speed 1000 measured", "1": "driver 1 measured, speed 1000 modelled"} {
		var got []string
		for _, s := range w.device("n0", id).GetSupplies() {
			got = append(got, fmt.Sprint(s.GetName(), " ", s.GetAmount(), " ", s.GetKind()))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("card %s supplies %q", id, got)
		}
	}
}

func TestMeasuredSuppliesFilterSingleDevices(t *testing.T) {
	w := newWard(t, 2)
	w.check("n1", "1", passed, 1500)
	id := w.submit(speedAtLeast(1200, "measured"))
	p := w.parts(id, 0)[0]
	if order := w.view.Order(p.node, p.id.Key()); p.node != "n1" || order.GetDevices()[0] != "1" || order.GetQualified()[0].GetAmount() != 1500 {
		t.Errorf("on %s: %v", p.node, order)
	}
	w.expect(w.submit(speedAtLeast(1200, "")), queued, 0)
	if r := w.view.Refuse("owner", w.submission("", speedAtLeast(1, "architectural")).GetSubmit().GetSpec()); r.GetDemand() != "speed" {
		t.Errorf("got %v", r)
	}
}

func TestNoiseChangesNoSupply(t *testing.T) {
	w := newWard(t, 1)
	backing := func() *schedv1.EvidenceRecord {
		return w.records(&schedv1.ListEvidenceRequest{Node: "n0", Device: "0", Supply: "speed"})[0]
	}
	first := backing().GetNumber()
	for i := range uint64(3 * maxRecords) {
		w.check("n0", "0", passed, 950+4*i)
	}
	history := w.records(&schedv1.ListEvidenceRequest{Node: "n0", Device: "0"})
	if speed := w.device("n0", "0").GetSupplies()[1]; speed.GetAmount() != 1000 || backing().GetNumber() != first || len(history) != maxRecords {
		t.Errorf("%v is backed by %v, among %d records", speed, backing(), len(history))
	}
	w.check("n0", "0", passed, 880)
	w.says(w.device("n0", "0").GetSupplies()[1].GetSource(), fmt.Sprintf("record %d of n0", backing().GetNumber()))
	if got := backing().GetChecks()[0].GetSupplies()[0].GetAmount(); got != 880 {
		t.Errorf("the supply is backed by a measurement of %d", got)
	}
}

func TestANewDriverVoidsWhatWasMeasured(t *testing.T) {
	w := newWard(t, 1)
	w.ask("n0", "0")
	stale := w.view.Care("n0").GetRound().GetId()
	w.offer("n0", func(i *wire.Inventory) { i.Devices[0] = card("0", "1.1") })
	w.tell("n0", &wire.ReportChecksRequest{Round: stale, Findings: []*wire.Finding{finding("0", passed, 5000)}})
	if changed, other := w.device("n0", "0"), w.device("n0", "1"); len(changed.GetSupplies()) != 1 || changed.GetQualifying() == "" || len(other.GetSupplies()) != 2 {
		t.Fatalf("got %v and %v", changed, other)
	}
	w.pass("n0")
	var got []string
	for _, r := range w.records(&schedv1.ListEvidenceRequest{Node: "n0", Device: "0"}) {
		if got = append(got, fmt.Sprint(r.GetVoid())); len(r.GetSupplies()) > 0 {
			got = append(got, r.GetSupplies()[0].GetText())
		}
	}
	w.says(strings.Join(got, " "), "true 1.0 true false 1.1 false")
}

func TestAFailedCardTakesItsGangAlongAtNoCost(t *testing.T) {
	for name, strike := range map[string]func(*wire.Inventory){
		"Xid 48":   func(i *wire.Inventory) { i.Devices[1].Fault, i.Devices[1].Failed = "Xid 48", true },
		"vanished": func(i *wire.Inventory) { i.Devices = i.Devices[:1] },
	} {
		w := newWard(t, 3)
		id := w.submit(&schedv1.JobSpec{Nodes: 2, GpuMilli: 2000})
		parts := w.start(id)
		sick := parts[1].node
		// Neither a backend that is away nor a fault that spares the work ends it.
		w.offer(sick, func(i *wire.Inventory) { i.Devices, i.Incomplete = nil, true })
		w.offer(sick, func(i *wire.Inventory) { i.Devices[1].Fault = "too warm" })
		w.says(w.expect(id, running, 1).GetReason(), "")
		parts[0].fail()
		w.offer(sick, strike)
		parts[1].end(3, 0, 143)
		job := w.expect(id, starting, 2)
		w.says(job.GetAttempts()[0].GetFailure().GetMessage(), name)
		if slices.Contains(job.GetAttempts()[1].GetNodes(), sick) {
			t.Errorf("%s: it restarted on %v", name, job.GetAttempts()[1].GetNodes())
		}

		w.offer(sick, nil) // as a new agent would
		next := w.submit(&schedv1.JobSpec{GpuMilli: 2000})
		if w.expect(next, queued, 0); name != "vanished" {
			w.says(w.device(sick, "1").GetFault(), "Xid 48 (record")
			w.ask(sick)
		}
		w.pass(sick)
		w.expect(next, starting, 1)
	}
}

func TestOnlyAFailedCheckCountsAgainstACard(t *testing.T) {
	for _, c := range []struct {
		outcome schedv1.Outcome
		milli   uint32
		sick    bool
	}{{passed, 1000, false}, {wrong, 1000, true}, {inconclusive, 1000, true}, {inconclusive, 400, false}} {
		w := newWard(t, 1)
		w.offer("n0", func(i *wire.Inventory) { i.Devices = i.Devices[:1] })
		id := w.submit(&schedv1.JobSpec{GpuMilli: c.milli})
		w.submit(&schedv1.JobSpec{GpuMilli: c.milli})
		p := w.start(id)[0]
		w.tell("n0", &wire.ReportChecksRequest{Attempt: p.id, Findings: []*wire.Finding{finding("0", c.outcome, 0)}})
		p.fail()
		if d := w.device("n0", "0"); c.sick {
			w.expect(id, queued, 1)
			w.says(d.GetFault(), "it failed the check sums: 2 + 2")
		} else if w.expect(id, failed, 1); d.GetFault() != "" || d.GetQualifying() == "" {
			t.Errorf("%v: got %v", c, d)
		}
		// The full check waits until the card is idle.
		if checking := w.view.Care("n0").GetRound() != nil; checking != (c.outcome == passed) {
			t.Errorf("%v: checking is %v", c, checking)
		}
	}
}

func TestACardThatNeverPassedIsNotBlamedForOurTrouble(t *testing.T) {
	w := ward{newCluster(t, 1)}
	w.offer("n0", nil)
	w.pass("n0", finding("0", inconclusive, 0))
	w.expect(w.submit(&schedv1.JobSpec{GpuMilli: 2000}), starting, 1)
}

func TestFailuresOfTwoUsersInARowHoldTheNode(t *testing.T) {
	w := newWard(t, 1)
	run := func(owner string, end func(part)) { end(w.start(w.submitAs(owner, &schedv1.JobSpec{}))[0]) }
	for _, owner := range []string{"ann", "ann", "ann"} {
		run(owner, part.fail)
	}
	run("ann", part.succeed)
	run("bob", part.fail)
	run("ann", part.fail)
	next := w.submit(&schedv1.JobSpec{})
	w.expect(next, queued, 0)
	w.says(w.expectNode("n0", schedv1.NodeState_NODE_STATE_READY).GetReason(), "two users")
	w.pass("n0")
	w.expect(next, starting, 1)
	if r := w.records(&schedv1.ListEvidenceRequest{Node: "n0", Device: "0", Latest: true}); r[0].GetConfirmations() != 1 {
		t.Errorf("a check that found nothing new gave %v", r)
	}
}

func TestAutomaticDrainsAreCapped(t *testing.T) {
	w := newWard(t, 4)
	withdrawn := func() (subjects string) {
		for n := range w.view.Nodes() {
			for _, s := range n.GetHealth().GetSubjects() {
				if s.GetWithdrawn() {
					subjects += n.GetName() + "/" + s.GetDevice() + " "
				}
			}
		}
		return subjects + "."
	}
	for _, node := range []string{"n2", "n1", "n0"} {
		w.check(node, "0", wrong, 0)
		w.ask(node)
		w.pass(node, finding("0", wrong, 0), finding(theHost, wrong, 0))
	}
	w.says("!"+withdrawn(), "!n1/0 n2/ n2/0 .")
	w.says(w.device("n0", "0").GetAvoided(), "the cap")
	w.says(w.expectNode("n0", schedv1.NodeState_NODE_STATE_READY).GetWarning(), "the cap")
	w.says(w.expectNode("n2", schedv1.NodeState_NODE_STATE_DRAINED).GetReason(), "sums")

	w.check("n2", theHost, passed, 0)
	w.says("!"+withdrawn(), "!n0/ n0/0 n1/0 .")
	w.configure(&schedv1.Settings{AutoDrainPercent: new(uint32(50))})
	w.do(&statepb.Command{Command: &statepb.Command_Drain{Drain: &schedv1.DrainNodeRequest{Name: "n0"}}})
	w.do(&statepb.Command{Command: &statepb.Command_Drain{Drain: &schedv1.DrainNodeRequest{Name: "n1", Devices: []string{"0"}}}})
	w.says("!"+withdrawn(), "!n0/0 n1/ .")
}

func TestSlowIsWellBelowTheMedianOfLikeCards(t *testing.T) {
	w := newWard(t, 3)
	slow := func(want string) {
		t.Helper()
		got := ""
		for n := range w.view.DescribeNodes("") {
			for _, d := range n.GetDevices() {
				if d.GetAvoided() != "" {
					got += n.GetName() + "/" + d.GetId() + " "
				}
			}
		}
		if got != want {
			t.Errorf("slow are %q, wanted %q", got, want)
		}
	}
	w.check("n0", "0", passed, 600)
	w.check("n0", "1", passed, 400)
	slow("n0/1 ")
	w.says(w.device("n0", "1").GetAvoided(), "its speed is 40% of the median of 6 like devices")
	for _, faster := range [][2]string{{"n1", "0"}, {"n1", "1"}, {"n2", "0"}} {
		w.check(faster[0], faster[1], passed, 1300)
	}
	slow("n0/0 n0/1 ")
	w.do(&statepb.Command{Command: &statepb.Command_RemoveNode{RemoveNode: "n1"}})
	slow("n0/1 ")
	// Cards under another driver are another class, and two are too few to judge by.
	w.offer("n2", func(i *wire.Inventory) { i.Devices = []*schedv1.Device{card("0", "2"), card("1", "2")} })
	w.pass("n2")
	slow("")
}

func TestRunsAreKeptByJobAndByDevice(t *testing.T) {
	w := newWard(t, 1)
	spec := func() *schedv1.JobSpec { return &schedv1.JobSpec{GpuMilli: 2000, Retries: 2 * maxRuns} }
	attempt := func(id, steps uint64, failure *schedv1.Failure) {
		w.cluster.pass(maxBackoff)
		w.start(id)[0].report(&wire.Report{Released: true, Tasks: []*wire.TaskReport{{
			StartedNs: 1, EndedNs: 2, Failure: failure, Evidence: []*schedv1.Supply{{Name: "steps", Amount: steps}},
		}}})
	}
	id := w.submit(spec())
	for steps := range uint64(11) {
		attempt(id, steps, &schedv1.Failure{Cause: schedv1.Cause_CAUSE_EXIT})
	}
	attempt(id, 11, nil)
	attempt(w.submitAs("other", spec()), 12, nil)
	steps := func(records []*schedv1.EvidenceRecord) (text string) {
		for _, r := range records {
			if len(r.GetSupplies()) > 0 && r.GetJob() != nil {
				text += fmt.Sprint(" ", r.GetSupplies()[0].GetAmount())
			} else if r.GetJob() != nil {
				text += " -"
			}
		}
		return "[" + text + " ]"
	}
	byJob, err := w.view.JobEvidence(&schedv1.JobRef{Id: id})
	w.must(err)
	w.says(steps(byJob), "[ - - - - 4 5 6 7 8 9 10 11 ]")
	w.says(steps(w.records(&schedv1.ListEvidenceRequest{Node: "n0"})), "[ 5 6 7 8 9 10 11 - ]")
}

func TestTheFirstNodeMeasuresTheNetworkOnceItHasAPeer(t *testing.T) {
	w := ward{newCluster(t, 2)}
	w.offer("n0", nil)
	w.pass("n0")
	w.offer("n1", nil)
	for _, pair := range [][2]string{{"n1", "n0"}, {"n0", "n1"}} {
		round := w.view.Care(pair[0]).GetRound()
		invitation := &wire.InvitePeerRequest{Round: round.GetId(), Call: &wire.Call{Address: "elsewhere", Port: 20001}}
		w.do(&statepb.Command{Command: &statepb.Command_Invite{Invite: &statepb.NodeInvitation{Node: pair[0], Invitation: invitation}}})
		if call := w.view.Care(pair[1]).GetCall(); call.GetAddress() != pair[0]+".test" || !round.GetNetwork() {
			t.Fatalf("in the round %v, %s is to call %v", round, pair[1], call)
		}
		w.pass(pair[0], &wire.Finding{Checks: []*schedv1.Check{{Outcome: passed, Supplies: []*schedv1.Supply{{Name: wire.NetworkSupply, Amount: 5}}}}})
	}
	if w.view.Care("n0") != nil || w.view.Care("n1") != nil {
		t.Error("the nodes go on measuring")
	}
	if w.check("n0", theHost, passed, 0); !knowsNetwork(w.view.Node("n0")) {
		t.Error("a check that found no peer dropped the measurement")
	}
}

func TestWhatCannotBeAskedOfANode(t *testing.T) {
	w := newWard(t, 2)
	w.lose("n1")
	qualify := func(node string, devices ...string) *statepb.Command {
		return &statepb.Command{Command: &statepb.Command_Qualify{Qualify: &schedv1.QualifyNodeRequest{Name: node, Devices: devices}}}
	}
	for command, want := range map[*statepb.Command]error{
		qualify("n9"): ErrNotFound, qualify("n0", "7"): ErrNotFound, qualify("n0", ""): ErrNotFound, qualify("n1"): ErrConflict,
		{Command: &statepb.Command_Afflict{Afflict: &schedv1.AfflictDeviceRequest{Node: "n0", Device: "0", Ailment: 1}}}: ErrConflict,
	} {
		if err := w.try(command).Err; !errors.Is(err, want) {
			t.Errorf("%v: %v", command, err)
		}
	}
}
