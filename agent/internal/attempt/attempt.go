package attempt

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/journal"
	"github.com/sched/sched/agent/internal/port"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

// Attempt is driven by Run, on one goroutine. Update and Abandon may be called from another.
type Attempt struct {
	node    *Node
	id      *wire.AttemptID
	order   *wire.Order
	spec    *schedv1.JobSpec
	dir     string
	log     *slog.Logger
	publish func(*wire.Report)
	adopted bool // an earlier agent took it on

	// Each of these ends with the one before.
	alive   context.Context // until the agent exits
	wanted  context.Context // until Abandon
	going   context.Context // until the cluster says stop
	abandon func()
	stop    func()

	leasing sync.Mutex // held while the lease file is written

	updated chan struct{}
	mu      sync.Mutex
	latest  *wire.Assignment // nil until the cluster has spoken
	shims   []*shim.Task     // of all steps

	// The rest belongs to Run.
	report    *wire.Report
	site      *site // set while it is being prepared
	plan      *plan // nil until it is prepared
	port      *port.Reservation
	oweEpilog bool
	leased    bool    // a helper keeps the lease file
	tasks     []*task // of step 0, as far as they have started
	steps     map[uint32]*step
	ended     chan *wire.TaskReport
	helpers   sync.WaitGroup // all end with wanted
	shipping  *shipping
	saver     *saver // nil unless this node saves checkpoints
}

// New takes on an assignment. The attempt lets go of its tasks when ctx ends. publish gets each
// state of its report.
func New(ctx context.Context, node *Node, first *wire.Assignment, publish func(*wire.Report)) *Attempt {
	a := build(ctx, node, journal.Entry{Order: first.GetOrder(), Report: &wire.Report{Id: first.GetId()}}, publish)
	a.Update(first)
	return a
}

// Adopt is New for an attempt from the journal. It starts nothing before Update is called.
func Adopt(ctx context.Context, node *Node, entry journal.Entry, publish func(*wire.Report)) *Attempt {
	a := build(ctx, node, entry, publish)
	a.adopted, a.oweEpilog = true, !entry.Report.GetReleased()
	a.recover()
	return a
}

func build(ctx context.Context, node *Node, entry journal.Entry, publish func(*wire.Report)) *Attempt {
	id := entry.Report.GetId()
	a := &Attempt{
		node: node, id: id, order: entry.Order, spec: entry.Order.GetSpec(), report: entry.Report, publish: publish,
		dir: filepath.Join(node.Dir, id.Key().String()), log: node.Log.With("job", id.GetJob(), "attempt", id.GetNumber()),
		alive: ctx, updated: make(chan struct{}, 1), steps: map[uint32]*step{}, ended: make(chan *wire.TaskReport),
	}
	a.wanted, a.abandon = context.WithCancel(ctx)
	a.going, a.stop = context.WithCancel(a.wanted)
	a.shipping = newShipping(ctx)
	return a
}

// Update passes on what the cluster now wants. It does not wait.
func (a *Attempt) Update(assignment *wire.Assignment) {
	a.mu.Lock()
	a.latest = assignment
	a.mu.Unlock()
	if assignment.GetPhase() == wire.Phase_PHASE_STOP {
		a.stop()
	}
	select {
	case a.updated <- struct{}{}:
	default:
	}
}

// Abandon has told every shim to kill its task by the time that it returns.
func (a *Attempt) Abandon() {
	a.abandon()
	a.eachShim((*shim.Task).Kill)
}

func (a *Attempt) assignment() *wire.Assignment {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest
}

// track puts a task within reach of Abandon, which may have been called already.
func (a *Attempt) track(t *shim.Task) {
	a.mu.Lock()
	a.shims = append(slices.DeleteFunc(a.shims, func(t *shim.Task) bool { return isClosed(t.Done()) }), t)
	a.mu.Unlock()
	if a.wanted.Err() != nil && a.alive.Err() == nil {
		t.Kill()
	}
}

func (a *Attempt) liveShims() []*shim.Task {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.shims), func(t *shim.Task) bool { return isClosed(t.Done()) })
}

func (a *Attempt) eachShim(f func(*shim.Task)) {
	for _, t := range a.liveShims() {
		f(t)
	}
}

// Run sees the attempt through. It reports true once the attempt is abandoned and nothing of it
// is left, and false if the agent exits first.
func (a *Attempt) Run() (gone bool) {
	defer a.letGo()
	if a.report.GetReleased() {
		a.send()
	} else {
		a.work()
	}
	<-a.wanted.Done()
	return a.alive.Err() == nil && a.clearAway()
}

func (a *Attempt) work() {
	if a.adopted && !a.resume() {
		return
	}
	if a.report.GetFailure() == nil && !a.allStarted() {
		if err := a.bringUp(); err != nil && a.going.Err() == nil {
			a.fail(err)
			if len(a.tasks) > 0 || a.node.Epilog != "" { // else the release follows at once
				a.commit()
			}
		}
	}
	a.supervise()
	if a.wanted.Err() == nil {
		a.windUp()
	}
}

// send publishes the report as it stands.
func (a *Attempt) send() { a.publish(proto.CloneOf(a.report)) }

// commit is send for what a restarted agent could not find out again.
func (a *Attempt) commit() {
	if err := a.node.Journal.Put(journal.Entry{Report: a.report}); err != nil {
		a.log.Error("cannot write the journal", "error", err)
	}
	a.send()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
