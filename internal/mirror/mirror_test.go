package mirror

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	session = 7
	grace   = 6 * time.Second // a heartbeat every second, and a lease of five
)

func id(job uint64) *wire.AttemptID { return &wire.AttemptID{Job: job, Number: 1, Epoch: 1} }

func bare(job uint64, phase wire.Phase) *wire.Assignment {
	return &wire.Assignment{Id: id(job), Phase: phase}
}

func ordered(job uint64) *wire.Assignment {
	return &wire.Assignment{Id: id(job), Phase: wire.Phase_PHASE_START, Order: &wire.Order{Owner: "ada"}}
}

// pushed is a desired state that the leader sends unasked.
func pushed(index uint64, assignments ...*wire.Assignment) *wire.Desired {
	return &wire.Desired{Protocol: wire.Protocol, Version: &wire.Version{Epoch: 1, Index: index}, GraceNs: int64(grace), Assignments: assignments}
}

func answering(sent time.Duration, d *wire.Desired) *wire.Desired {
	d.Answers = &wire.Beat{Session: session, SentNs: int64(sent)}
	return d
}

func unchanged(index uint64) *wire.Desired {
	d := pushed(index)
	d.Unchanged = true
	return d
}

// running gives a mirror that holds version 1 with these jobs, and has nothing to send.
func running(jobs ...uint64) *Mirror {
	m, d := New(session), answering(0, pushed(1))
	for _, job := range jobs {
		d.Assignments = append(d.Assignments, ordered(job))
	}
	m.Receive(d)
	m.Outgoing(0)
	return m
}

func wantChanges(t *testing.T, c Changes, want string) {
	t.Helper()
	var parts []string
	for _, key := range c.Abandon {
		parts = append(parts, fmt.Sprint("abandon ", key.Job))
	}
	for _, a := range c.Assignments {
		verb := strings.ToLower(strings.TrimPrefix(a.GetPhase().String(), "PHASE_"))
		if a.GetOrder() != nil {
			verb = "new " + verb
		}
		parts = append(parts, fmt.Sprint(verb, " ", a.GetId().GetJob()))
	}
	if c.Lease != 0 {
		parts = append(parts, fmt.Sprint("lease ", c.Lease))
	}
	for _, s := range c.Servers {
		parts = append(parts, "server "+s.GetName())
	}
	if got := strings.Join(parts, ", "); got != want {
		t.Fatalf("the changes are %q, want %q", got, want)
	}
}

func wantSent(t *testing.T, m *Mirror, now time.Duration, want string) {
	t.Helper()
	var parts []string
	note := func(present bool, words ...any) {
		if present {
			parts = append(parts, fmt.Sprint(words...))
		}
	}
	messages, _ := m.Outgoing(now)
	for _, s := range messages {
		note(true, "holds ", s.GetHeld().GetIndex())
		note(s.GetBeat() != nil, "beat")
		note(s.GetInventory() != nil, "inventory")
		note(s.GetClearing(), "clearing")
		for _, id := range s.GetMissing() {
			note(true, "missing ", id.GetJob())
		}
		for _, r := range s.GetReports() {
			note(true, "report ", r.GetId().GetJob())
			note(r.GetFailure().GetCause() == schedv1.Cause_CAUSE_NODE_LOST, "lost")
			note(r.GetReleased(), "released")
		}
	}
	if got := strings.Join(parts, ", "); got != want {
		t.Fatalf("at %v it sends %q, want %q", now, got, want)
	}
}

func TestBelievesNothingUntilItsOwnHeartbeatIsAnswered(t *testing.T) {
	m := New(session)
	m.Adopt(id(1))
	m.Adopt(id(2))
	wantSent(t, m, 0, "holds 0, beat")
	earlier, newer := answering(0, pushed(3)), answering(0, pushed(3))
	earlier.Answers.Session++
	newer.Protocol++
	for _, d := range []*wire.Desired{pushed(3), earlier, newer, answering(0, unchanged(3)), {}} {
		wantChanges(t, m.Receive(d), "")
	}
	wantSent(t, m, firstBeats, "holds 0, beat")
	wantChanges(t, m.Receive(answering(firstBeats, pushed(4, ordered(1)))), "abandon 2, start 1, lease 5.25s")
	wantSent(t, m, firstBeats, "holds 4, clearing")
}

func TestLateAndDoubledMessagesChangeNothing(t *testing.T) {
	m := running()
	start, stop, gone := pushed(2, ordered(1)), pushed(3, bare(1, wire.Phase_PHASE_STOP)), pushed(4)
	for _, step := range []struct {
		message *wire.Desired
		want    string
	}{{start, "new start 1"}, {start, ""}, {stop, "stop 1"}, {start, ""}, {stop, ""}, {gone, "abandon 1"}, {gone, ""}} {
		wantChanges(t, m.Receive(step.message), step.want)
	}
	wantChanges(t, m.Forget(id(1).Key()), "")
	wantChanges(t, m.Receive(start), "")
}

func TestLostOrderIsAskedFor(t *testing.T) {
	m := running()
	wantChanges(t, m.Receive(pushed(3, bare(1, wire.Phase_PHASE_START))), "")
	wantSent(t, m, 0, "holds 3, missing 1")
	wantSent(t, m, time.Second, "holds 3, beat, missing 1")
	wantChanges(t, m.Receive(pushed(3, ordered(1))), "new start 1")
	wantSent(t, m, 2*time.Second, "holds 3, beat")
}

func TestLostReportsReturnWithEachHeartbeat(t *testing.T) {
	m := running(1, 2)
	m.Report(&wire.Report{Id: id(1), Prepared: true})
	m.Report(&wire.Report{Id: id(9), Prepared: true})
	wantSent(t, m, 0, "holds 1, report 1")
	m.Report(&wire.Report{Id: id(1), Prepared: true})
	m.Report(&wire.Report{Id: id(2), Prepared: true})
	wantSent(t, m, 0, "holds 1, report 2")
	if messages, next := m.Outgoing(time.Second - 1); len(messages) > 0 || next != time.Second {
		t.Fatalf("it sends %v, and wakes at %v", messages, next)
	}
	const all = "holds 1, beat, report 1, report 2"
	wantSent(t, m, time.Second, all)
	m.Connected()
	wantSent(t, m, time.Second, all)
	m.Receive(&wire.Desired{ReportNow: true})
	wantSent(t, m, time.Second, all)
}

func TestLeaseCountsFromTheHeartbeatAndNeedsTheCurrentState(t *testing.T) {
	m := running(1)
	wantChanges(t, m.Receive(answering(10*time.Second, unchanged(1))), "lease 15s")
	wantChanges(t, m.Receive(pushed(2, ordered(1))), "")
	// Version 3 was lost, and may have moved the job elsewhere.
	wantChanges(t, m.Receive(answering(11*time.Second, unchanged(3))), "")
	wantChanges(t, m.Receive(answering(12*time.Second, pushed(3))), "abandon 1, lease 17s")
}

func TestNewWorkWaitsUntilAbandonedWorkIsGone(t *testing.T) {
	m := running(1, 2)
	m.Report(&wire.Report{Id: id(1), Prepared: true})
	wantChanges(t, m.Receive(pushed(2, ordered(3))), "abandon 1, abandon 2")
	wantSent(t, m, time.Second, "holds 2, beat, clearing")
	wantChanges(t, m.Receive(pushed(3, bare(3, wire.Phase_PHASE_START))), "")
	wantChanges(t, m.Forget(id(1).Key()), "")
	wantChanges(t, m.Forget(id(2).Key()), "new start 3")
	wantSent(t, m, time.Second, "holds 3")

	m.Report(&wire.Report{Id: id(3), Released: true})
	wantChanges(t, m.Receive(pushed(4, ordered(4))), "abandon 3, new start 4")
}

func TestWorkThatMayHaveRunNeverRunsAfresh(t *testing.T) {
	m := running()
	reported, stopped := ordered(1), ordered(2)
	reported.Reported, stopped.Phase = true, wire.Phase_PHASE_STOP
	wantChanges(t, m.Receive(pushed(9, reported, stopped)), "")
	wantSent(t, m, 0, "holds 9, report 1, lost, released, report 2, released")

	restored := pushed(1, ordered(3))
	restored.Version.Epoch = 2
	wantChanges(t, m.Receive(restored), "")
	wantSent(t, m, time.Second, "holds 1, beat, report 3, lost, released")
	wantChanges(t, m.Receive(pushed(10, ordered(4))), "")
}

func TestInventoryIsSentUntilTheClusterHasIt(t *testing.T) {
	m, inventory := running(), &wire.Inventory{CpuMilli: 2000}
	m.SetInventory(inventory)
	wantSent(t, m, 0, "holds 1, beat, inventory")
	wantSent(t, m, time.Second, "holds 1, beat, inventory")
	before, d := m.Registered(), unchanged(1)
	d.InventoryDigest = inventory.Digest()
	if m.Receive(d); before || !m.Registered() {
		t.Fatalf("registered before: %v, after: %v", before, m.Registered())
	}
	m.SetInventory(&wire.Inventory{CpuMilli: 2000})
	wantSent(t, m, time.Second, "")
	wantSent(t, m, 2*time.Second, "holds 1, beat")
}

func TestServersAreNamedWhenTheyChange(t *testing.T) {
	m := running()
	for i, step := range []struct{ named, want string }{{"a", "server a"}, {"a", ""}, {"", ""}, {"a b", "server a, server b"}} {
		d := pushed(uint64(i + 2))
		for name := range strings.FieldsSeq(step.named) {
			d.Servers = append(d.Servers, &wire.Server{Name: name})
		}
		wantChanges(t, m.Receive(d), step.want)
	}
}

func TestReportsArePaged(t *testing.T) {
	m := running(1, 2, 3, 4, 5)
	for job := range uint64(5) {
		m.Report(&wire.Report{Id: id(job + 1), Drain: strings.Repeat("x", wire.PageBytes*2/5)})
	}
	wantSent(t, m, time.Second, "holds 1, beat, report 1, report 2, holds 1, report 3, report 4, holds 1, report 5")
}

// Version v wants the jobs v to v+2. The network delivers any version so far, with or without its orders.
func TestAnyDeliveryConvergesAndStartsNothingTwice(t *testing.T) {
	const last = 20
	for seed := range uint64(200) {
		random, m := rand.New(rand.NewPCG(seed, 0)), running()
		var started, live, dying []uint64
		obey := func(c Changes) {
			for _, key := range c.Abandon {
				live, dying = slices.DeleteFunc(live, func(job uint64) bool { return job == key.Job }), append(dying, key.Job)
			}
			for _, a := range c.Assignments {
				job := a.GetId().GetJob()
				if a.GetOrder() == nil || slices.Contains(started, job) || len(dying) > 0 {
					t.Fatalf("seed %d: got %v after %v, while %v die", seed, a, started, dying)
				}
				started, live = append(started, job), append(live, job)
			}
		}
		bury := func() {
			key := id(dying[0]).Key()
			dying = dying[1:]
			obey(m.Forget(key))
		}
		for step := range uint64(5 * last) {
			d := pushed(max(step/5, 5) - random.Uint64N(4))
			for job := d.Version.Index; job < d.Version.Index+3; job++ {
				d.Assignments = append(d.Assignments, []*wire.Assignment{ordered(job), bare(job, wire.Phase_PHASE_START)}[random.IntN(2)])
			}
			if obey(m.Receive(d)); len(dying) > 0 && random.IntN(2) == 0 {
				bury()
			}
		}
		for obey(m.Receive(pushed(last, ordered(last), ordered(last+1), ordered(last+2)))); len(dying) > 0; {
			bury()
		}
		if slices.Sort(live); !slices.Equal(live, []uint64{last, last + 1, last + 2}) {
			t.Fatalf("seed %d: %v run in the end", seed, live)
		}
	}
}
