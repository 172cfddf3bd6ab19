// Package state is the replicated state machine: jobs, nodes, tokens and the
// transitions between them. It has no clock, randomness or I/O, so replicas
// that apply the same entries hold the same bytes.
//
// Specs, reports, failures, inventories, settings and tokens are replaced and
// never changed, so a reader may keep them after Read has returned.
package state

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// formatVersion is that of entries and snapshots. Raise it for any change that
// an older server would apply differently.
const formatVersion = 1

// Why a command was refused. Each error of this package is one of them.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("not possible now")
	ErrLimit    = errors.New("over a limit")
)

type refusal struct {
	kind error
	text string
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

// Result is what came of one command.
type Result struct {
	Job  uint64 // of a submit
	Step Step   // of an exec
	Err  error
}

// Applied is what came of one entry.
type Applied struct {
	Results []Result
	// Nodes lists, by name, those whose desired state has changed.
	Nodes []string
	// Replan says that a waiting job may fit now.
	Replan bool
}

// State implements raftstore.Machine. Its methods may be called concurrently.
type State struct {
	mu   sync.RWMutex
	view *View

	watchMu  sync.Mutex
	watchers map[uint64]chan struct{}
}

// New makes the state of a cluster that is yet to be founded.
func New() *State {
	return &State{view: newView(), watchers: map[uint64]chan struct{}{}}
}

// Read holds changes off while read runs. read must not block, nor call Read.
func (s *State) Read(read func(*View)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.view)
}

// Watch returns a channel that is closed when the job next changes. Call it
// inside Read, and only for a job that has not ended.
func (s *State) Watch(job uint64) <-chan struct{} {
	s.watchMu.Lock()
	defer s.watchMu.Unlock()
	if s.watchers[job] == nil {
		s.watchers[job] = make(chan struct{})
	}
	return s.watchers[job]
}

func (s *State) notify(jobs []uint64) {
	s.watchMu.Lock()
	defer s.watchMu.Unlock()
	for _, job := range jobs {
		if watcher := s.watchers[job]; watcher != nil {
			close(watcher)
			delete(s.watchers, job)
		}
	}
}

// Encode makes the raft entry of commands that take effect at now.
func Encode(now time.Time, commands []*statepb.Command) ([]byte, error) {
	return proto.Marshal(&statepb.Entry{Format: formatVersion, Time: now.UnixNano(), Commands: commands})
}

// Apply runs an entry's commands. Its result is an *Applied.
func (s *State) Apply(index uint64, encoded []byte) (any, error) {
	entry := &statepb.Entry{}
	if err := proto.Unmarshal(encoded, entry); err != nil {
		return nil, fmt.Errorf("entry %d is damaged: %w", index, err)
	}
	if err := checkFormat("log entry", entry.GetFormat()); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view.header.Index = index
	t := &transition{View: s.view, now: entry.GetTime(), changedNodes: map[string]bool{}}
	applied := &Applied{Results: make([]Result, len(entry.GetCommands()))}
	for i, command := range entry.GetCommands() {
		if command.GetCommand() == nil {
			return nil, fmt.Errorf("entry %d holds a command that this version of sched does not know; upgrade this server", index)
		}
		applied.Results[i] = t.run(command)
	}
	applied.Nodes, applied.Replan = slices.Sorted(maps.Keys(t.changedNodes)), t.replan
	s.notify(t.changedJobs)
	return applied, nil
}

func checkFormat(what string, format uint32) error {
	if format != formatVersion {
		return fmt.Errorf("the %s has format %d, and this version of sched reads format %d; upgrade this server", what, format, formatVersion)
	}
	return nil
}

// transition applies one entry, and gathers its effects.
type transition struct {
	*View
	now   int64
	actor string

	changedNodes map[string]bool
	changedJobs  []uint64
	justEnded    []uint64 // whose dependents are yet to be told
	replan       bool
}

func (t *transition) run(command *statepb.Command) (r Result) {
	t.actor = command.GetActor()
	switch c := command.GetCommand().(type) {
	case *statepb.Command_Found:
		t.found(c.Found)
	case *statepb.Command_Configure:
		t.configure(c.Configure)
	case *statepb.Command_Submit:
		r.Job, r.Err = t.submit(c.Submit)
	case *statepb.Command_Place:
		r.Err = t.place(c.Place.GetJob(), c.Place)
	case *statepb.Command_Evict:
		r.Err = t.evict(c.Evict)
	case *statepb.Command_Report:
		t.report(c.Report.GetNode(), c.Report.GetReport())
	case *statepb.Command_Cancel:
		r.Err = t.cancel(c.Cancel)
	case *statepb.Command_Hold:
		r.Err = t.hold(c.Hold.GetId(), c.Hold.GetHold())
	case *statepb.Command_AddStep:
		r.Step, r.Err = t.addStep(c.AddStep)
	case *statepb.Command_Expire:
		t.expire(c.Expire.GetJobs())
	case *statepb.Command_JoinNode:
		r.Err = t.joinNode(c.JoinNode.GetName(), c.JoinNode.GetKey())
	case *statepb.Command_Inventory:
		t.setInventory(c.Inventory.GetNode(), c.Inventory.GetInventory())
	case *statepb.Command_NodeDown:
		t.nodeDown(c.NodeDown)
	case *statepb.Command_NodeUp:
		t.nodeUp(c.NodeUp)
	case *statepb.Command_Drain:
		r.Err = t.drain(c.Drain)
	case *statepb.Command_RemoveNode:
		r.Err = t.removeNode(c.RemoveNode)
	case *statepb.Command_LabelNode:
		r.Err = t.label(c.LabelNode)
	case *statepb.Command_SetQueue:
		r.Err = t.setQueue(c.SetQueue)
	case *statepb.Command_RemoveQueue:
		r.Err = t.removeQueue(c.RemoveQueue)
	case *statepb.Command_SetMaintenance:
		r.Err = t.setMaintenance(c.SetMaintenance)
	case *statepb.Command_RemoveMaintenance:
		r.Err = t.removeMaintenance(c.RemoveMaintenance)
	case *statepb.Command_AddToken:
		t.addToken(c.AddToken)
	case *statepb.Command_RevokeToken:
		r.Err = t.revokeToken(c.RevokeToken)
	case *statepb.Command_PutMember:
		t.putMember(c.PutMember)
	case *statepb.Command_RemoveMember:
		t.removeMember(c.RemoveMember)
	case *statepb.Command_Qualify:
		r.Err = t.qualify(c.Qualify)
	case *statepb.Command_Afflict:
		r.Err = t.afflict(c.Afflict)
	case *statepb.Command_Checks:
		t.takeChecks(c.Checks.GetNode(), c.Checks.GetReport())
	case *statepb.Command_Invite:
		t.invite(c.Invite.GetNode(), c.Invite.GetInvitation())
	}
	t.tellDependents()
	return r
}

// touchNode notes that the node's desired state has changed.
func (t *transition) touchNode(name string) {
	t.changedNodes[name] = true
	t.changedAt[name] = t.header.GetIndex()
}

func (t *transition) touchAllNodes() {
	for n := range t.nodes.all() {
		t.touchNode(n.GetName())
	}
}
