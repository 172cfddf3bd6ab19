package dispatch

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const grace = 30 * time.Second

// term is a leader whose entries commit at once.
type term struct {
	*Dispatcher
	t     *testing.T
	state *state.State
	index uint64
	now   time.Time
	names []string
}

func newTerm(t *testing.T, nodes int) *term {
	l := &term{t: t, state: state.New(), now: time.Unix(1_700_000_000, 0)}
	l.apply(&statepb.Command{Command: &statepb.Command_Found{Found: &statepb.Found{Settings: state.DefaultSettings()}}})
	l.elect()
	for i := range nodes {
		name := fmt.Sprint("n", i)
		l.names = append(l.names, name)
		l.commit(&statepb.Command{Command: &statepb.Command_JoinNode{JoinNode: &statepb.Node{Name: name, Key: []byte(name)}}})
		l.hear(name, &wire.Status{Inventory: &wire.Inventory{CpuMilli: 64_000, Supplies: []*schedv1.Supply{{Name: "backend-process", Amount: 1}}}})
	}
	l.commit()
	return l
}

func (l *term) elect() { l.Dispatcher = New(l.now) }

func (l *term) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *term) apply(commands ...*statepb.Command) *state.Applied {
	entry, err := state.Encode(l.now, commands)
	l.must(err)
	l.index++
	applied, err := l.state.Apply(l.index, entry)
	l.must(err)
	return applied.(*state.Applied)
}

func (l *term) commit(commands ...*statepb.Command) (messages []Message) {
	l.state.Read(func(v *state.View) { commands, _ = l.Compose(v, l.now, commands) })
	if len(commands) > 0 {
		applied := l.apply(commands...)
		l.state.Read(func(v *state.View) { messages = l.Applied(v, applied) })
	}
	return messages
}

func (l *term) hear(node string, s *wire.Status) (messages []Message) {
	s.Protocol = wire.Protocol
	var err error
	l.state.Read(func(v *state.View) { messages, err = l.Hear(v, l.now, node, s) })
	l.must(err)
	return messages
}

// pass lets time go by, while some nodes beat.
func (l *term) pass(d time.Duration, beating ...string) {
	for end := l.now.Add(d); l.now.Before(end); {
		l.now = l.now.Add(time.Second)
		for _, node := range beating {
			l.hear(node, &wire.Status{Beat: &wire.Beat{}})
		}
		l.commit()
	}
}

func (l *term) expectDown(want ...string) {
	l.t.Helper()
	var down []string
	l.state.Read(func(v *state.View) {
		for n := range v.Nodes() {
			if n.GetDown() {
				down = append(down, n.GetName())
			}
		}
	})
	if !slices.Equal(down, want) {
		l.t.Fatalf("%v are down, and not %v", down, want)
	}
}

func (l *term) submission(spec *schedv1.JobSpec) *statepb.Command {
	spec.Command = []string{"work"}
	l.must(jobspec.Complete(spec))
	return &statepb.Command{Command: &statepb.Command_Submit{Submit: &statepb.Submit{Owner: "owner", Spec: spec}}}
}

func TestSubmitAndPlacementShareAnEntry(t *testing.T) {
	l := newTerm(t, 1)
	before := l.index
	messages := l.commit(l.submission(&schedv1.JobSpec{}))
	if l.index != before+1 || len(messages) != 1 || messages[0].Desired.GetAssignments()[0].GetOrder() == nil {
		t.Errorf("%d entries gave %v", l.index-before, messages)
	}
}

func TestHeartbeatsStayOutOfTheLog(t *testing.T) {
	l := newTerm(t, 3)
	before := l.index
	if l.pass(10*grace, l.names...); l.index != before {
		t.Errorf("they made %d entries", l.index-before)
	}
}

func TestASilentNodeGetsNoWorkAndIsLost(t *testing.T) {
	l := newTerm(t, 2)
	l.pass(grace/3, "n1")
	if messages := l.commit(l.submission(&schedv1.JobSpec{MinNodes: 1, Nodes: 2})); len(messages) != 1 || messages[0].Node != "n1" {
		t.Errorf("got %v", messages)
	}
	l.pass(grace*2/3, "n1")
	l.expectDown()
	l.pass(time.Second, "n1")
	l.expectDown("n0")

	// It is back once it knows what has moved on, and has killed that.
	var current *wire.Version
	l.state.Read(func(v *state.View) { current = v.Version() })
	for _, early := range []*wire.Status{{Held: &wire.Version{Epoch: 1}}, {Held: current, Clearing: true}} {
		l.hear("n0", early)
		l.commit()
		l.expectDown("n0")
	}
	l.hear("n0", &wire.Status{Held: current})
	l.commit()
	l.expectDown()
}

func TestWhenManyFallSilentTheLeaderWaitsLonger(t *testing.T) {
	l := newTerm(t, 6)
	l.pass(massPatience*grace, l.names[3:]...)
	l.expectDown()
	l.pass(time.Second, l.names[3:]...)
	l.expectDown(l.names[:3]...)
}

func TestAFreshGracePeriod(t *testing.T) {
	for name, interruption := range map[string]func(*term){
		"a new leader":            (*term).elect,
		"a leader that is paused": func(l *term) { l.now = l.now.Add(grace); l.commit() },
		"a shorter setting, under which old leases still run": func(l *term) {
			l.commit(&statepb.Command{Command: &statepb.Command_Configure{Configure: &schedv1.Settings{NodeGrace: durationpb.New(grace / 5)}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newTerm(t, 1)
			l.pass(grace - time.Second)
			interruption(l)
			l.pass(grace - time.Second)
			l.expectDown()
			l.pass(2 * time.Second)
			l.expectDown("n0")
		})
	}
}

func TestOrdersComeInPages(t *testing.T) {
	l := newTerm(t, 1)
	const jobs = 40
	var submits []*statepb.Command
	for range jobs {
		submits = append(submits, l.submission(&schedv1.JobSpec{Env: map[string]string{"LARGE": strings.Repeat("x", 50<<10)}}))
	}
	ordered, pages := map[wire.Key]bool{}, 0
	for messages := l.commit(submits...); len(messages) > 0 && pages < jobs; pages++ {
		if size := proto.Size(messages[0].Desired); size >= 1<<20 {
			t.Fatalf("NATS takes no message of %d bytes", size)
		}
		status := &wire.Status{}
		for _, a := range messages[0].Desired.GetAssignments() {
			key := a.GetId().Key()
			if ordered[key] = ordered[key] || a.GetOrder() != nil; !ordered[key] {
				status.Missing = append(status.Missing, a.GetId())
			}
		}
		messages = l.hear("n0", status)
	}
	if len(ordered) != jobs || pages < 2 || pages == jobs {
		t.Errorf("%d assignments in %d pages", len(ordered), pages)
	}
}

func TestWhatALeaderIgnores(t *testing.T) {
	l := newTerm(t, 1)
	many := func(n int) []*schedv1.Supply { return slices.Repeat([]*schedv1.Supply{{}}, n) }
	for want, s := range map[string]*wire.Status{
		"protocol 2":                  {Protocol: wire.Protocol + 1},
		"its host has 257 supplies":   {Protocol: wire.Protocol, Inventory: &wire.Inventory{Supplies: many(257)}},
		`device "a" has 257 supplies`: {Protocol: wire.Protocol, Inventory: &wire.Inventory{Devices: []*schedv1.Device{{Id: "a", Supplies: many(257)}}}},
		"1025 devices":                {Protocol: wire.Protocol, Inventory: &wire.Inventory{Devices: slices.Repeat([]*schedv1.Device{{}}, 1025)}},
		`devices have the id "a"`:     {Protocol: wire.Protocol, Inventory: &wire.Inventory{Devices: []*schedv1.Device{{Id: "a"}, {Id: "a"}}}},
		"its inventory takes":         {Protocol: wire.Protocol, Inventory: &wire.Inventory{Unenforced: []string{strings.Repeat("x", wire.MaxInventoryBytes)}}},
	} {
		l.commit()
		l.state.Read(func(v *state.View) {
			if _, err := l.Hear(v, l.now, "n0", s); err == nil || !strings.Contains(err.Error(), want) || len(l.pending) > 0 {
				t.Errorf("wanted %q, got %v", want, err)
			}
		})
	}
	l.commit(&statepb.Command{Command: &statepb.Command_RemoveNode{RemoveNode: "n0"}})
	for _, node := range []string{"n0", "stranger"} {
		if l.hear(node, &wire.Status{Beat: &wire.Beat{}, Inventory: &wire.Inventory{}}); len(l.pending)+len(l.TakeBeats()) > 0 {
			t.Errorf("%s was heard", node)
		}
	}
}
