// Package mirror is a node's end of the sync with the scheduler. Desired states
// and local progress go in; the work to do and the messages to send come out.
// It has no clock, lock or I/O, so the agent and the simulation run the same code.
//
// One goroutine owns a Mirror. After every call that feeds it, and at the time
// that Outgoing last named, that goroutine calls Outgoing and publishes the result.
//
// Times are readings of any steady clock. Nothing in a Mirror has to be stored:
// a new one believes no message until a leader has answered its own heartbeat.
package mirror

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

// Changes is what the node must do, in the order of the fields.
type Changes struct {
	// Abandon lists work that the cluster has finished with or moved elsewhere.
	// Kill what is left of it, remove its files, and call Forget.
	Abandon []wire.Key
	// Assignments are new or changed. The first one for new work has the order.
	Assignments []*wire.Assignment
	// Lease, unless 0, is until when tasks that are not abandoned may start, and fenced ones run.
	Lease time.Duration
	// Servers is set when the cluster names other servers than it did before.
	Servers []*wire.Server
	// Care is set when the cluster says what the node should be doing beside its jobs, be that nothing.
	Care *wire.Care
}

// work is what the node knows of one attempt.
type work struct {
	given     *wire.Assignment // as last handed over, without the order
	report    *wire.Report
	unsent    bool
	abandoned bool
	phantom   bool // the mirror answers for it; the node has nothing of it
}

// Mirror holds what one node should be doing, and what it has done.
type Mirror struct {
	session uint64
	held    *wire.Version // nil until a leader has answered this session
	desired []*wire.Assignment
	orders  map[wire.Key]*wire.Order // of work that is not handed over yet
	work    map[wire.Key]*work
	servers []*wire.Server
	grace   time.Duration

	inventory             *wire.Inventory
	digest, clusterDigest []byte

	lastBeat  time.Duration
	beatNow   bool
	statusDue bool
}

// New makes a mirror. session must be random, and new for each process.
func New(session uint64) *Mirror {
	return &Mirror{session: session, orders: map[wire.Key]*wire.Order{}, work: map[wire.Key]*work{}, beatNow: true}
}

// Adopt tells of work found in the journal. Call it before the first Receive.
func (m *Mirror) Adopt(id *wire.AttemptID) { m.work[id.Key()] = &work{} }

// SetInventory says what the host has now. The caller must not change it afterwards.
func (m *Mirror) SetInventory(inventory *wire.Inventory) {
	if digest := inventory.Digest(); !bytes.Equal(digest, m.digest) {
		m.inventory, m.digest, m.beatNow = inventory, digest, true
	}
}

// Registered reports whether the cluster holds the node's present inventory.
func (m *Mirror) Registered() bool {
	return m.held != nil && m.inventory != nil && bytes.Equal(m.digest, m.clusterDigest)
}

// Connected says that the link to NATS has come up, or come back.
func (m *Mirror) Connected() { m.beatNow = true }

// Report takes the whole progress of one attempt. The caller must not change it afterwards.
func (m *Mirror) Report(report *wire.Report) {
	if w := m.work[report.GetId().Key()]; w != nil && !proto.Equal(w.report, report) {
		w.report, w.unsent = report, true
	}
}

// Forget says that nothing is left of abandoned work. New work may have waited for that.
func (m *Mirror) Forget(key wire.Key) Changes {
	wasClearing := m.clearing()
	delete(m.work, key)
	m.statusDue = m.statusDue || wasClearing && !m.clearing()
	return Changes{Assignments: m.reconcile()}
}

// Receive takes a message from the scheduler, however late or often it comes.
func (m *Mirror) Receive(d *wire.Desired) (c Changes) {
	m.beatNow = m.beatNow || d.GetReportNow()
	answersUs := d.GetAnswers() != nil && d.GetAnswers().GetSession() == m.session
	if d.GetVersion() == nil || d.GetProtocol() != wire.Protocol || m.held == nil && (!answersUs || d.GetUnchanged()) {
		return c
	}
	if !d.GetVersion().Before(m.held) {
		m.grace, m.clusterDigest = time.Duration(d.GetGraceNs()), d.GetInventoryDigest()
		if !d.GetUnchanged() {
			c = m.hold(d)
			m.statusDue = m.statusDue || answersUs // a node that was down is up once it holds this
		}
	}
	if answersUs && !m.held.Before(d.GetVersion()) {
		sent, grace := time.Duration(d.GetAnswers().GetSentNs()), time.Duration(d.GetGraceNs())
		c.Lease = sent + wire.Lease(grace)
	}
	return c
}

func (m *Mirror) hold(d *wire.Desired) (c Changes) {
	m.held, m.desired = d.GetVersion(), d.GetAssignments()
	c.Care = cmp.Or(d.GetCare(), &wire.Care{})
	if servers := d.GetServers(); len(servers) > 0 && !slices.EqualFunc(servers, m.servers, sameServer) {
		m.servers, c.Servers = servers, servers
	}
	wanted := make(map[wire.Key]bool, len(m.desired))
	for _, a := range m.desired {
		key := a.GetId().Key()
		wanted[key] = true
		if a.GetOrder() != nil && m.work[key] == nil {
			m.orders[key] = a.GetOrder()
		}
	}
	maps.DeleteFunc(m.orders, func(key wire.Key, _ *wire.Order) bool { return !wanted[key] })
	for _, key := range m.keys() {
		switch w := m.work[key]; {
		case wanted[key] || w.abandoned:
		case w.phantom:
			delete(m.work, key)
		default:
			w.abandoned = true
			c.Abandon = append(c.Abandon, key)
		}
	}
	c.Assignments = m.reconcile()
	m.statusDue = m.statusDue || len(m.missing()) > 0
	return c
}

// reconcile hands over whatever differs from what the node was last given.
func (m *Mirror) reconcile() (changed []*wire.Assignment) {
	clearing := m.clearing()
	for _, a := range m.desired {
		key := a.GetId().Key()
		bare := &wire.Assignment{Id: a.GetId(), Phase: a.GetPhase(), Port: a.GetPort(), Steps: a.GetSteps()}
		switch w := m.work[key]; {
		case w != nil:
			if !w.phantom && !w.abandoned && !proto.Equal(w.given, bare) {
				w.given = bare
				changed = append(changed, bare)
			}
		case a.GetReported() || key.Epoch != m.held.GetEpoch():
			// It may have run before, so it must not run afresh.
			m.answerFor(key, &schedv1.Failure{Cause: schedv1.Cause_CAUSE_NODE_LOST, Message: "the node has no record of the attempt"})
		case a.GetPhase() == wire.Phase_PHASE_STOP:
			m.answerFor(key, nil)
		case m.orders[key] != nil && !clearing:
			m.work[key] = &work{given: bare}
			first := proto.CloneOf(bare)
			first.Order = m.orders[key]
			delete(m.orders, key)
			changed = append(changed, first)
		}
	}
	return changed
}

func (m *Mirror) answerFor(key wire.Key, failure *schedv1.Failure) {
	m.work[key] = &work{phantom: true, unsent: true, report: &wire.Report{Id: key.ID(), Failure: failure, Released: true}}
}

// clearing reports whether abandoned processes may still hold cards.
func (m *Mirror) clearing() bool {
	for _, w := range m.work {
		if w.abandoned && !w.report.GetReleased() {
			return true
		}
	}
	return false
}

func (m *Mirror) missing() (ids []*wire.AttemptID) {
	for _, a := range m.desired {
		if key := a.GetId().Key(); m.work[key] == nil && m.orders[key] == nil {
			ids = append(ids, a.GetId())
		}
	}
	return ids
}

func (m *Mirror) keys() []wire.Key { return slices.SortedFunc(maps.Keys(m.work), wire.Key.Compare) }

func sameServer(a, b *wire.Server) bool { return proto.Equal(a, b) }
