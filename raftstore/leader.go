package raftstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// A reign is one term in which this server leads.
type reign struct {
	term  uint64
	ctx   context.Context
	end   context.CancelFunc
	ready chan struct{} // closed once everything from earlier terms is applied
}

func (s *Store) currentReign() *reign {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reign
}

// Leader names the leader as far as this server knows, or is empty.
func (s *Store) Leader() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leader
}

// LeaderChanged returns a channel that is closed when Leader next changes. Call it before Leader.
func (s *Store) LeaderChanged() <-chan struct{} { return s.leaderChanged.next() }

// watchLeadership compares states rather than counting events, so that it can afford to miss some.
// Raft's NotifyCh would stop raft whenever its reader lags.
func (s *Store) watchLeadership() {
	changed := newNudge()
	s.raft.RegisterObserver(raft.NewObserver(nil, false, func(*raft.Observation) bool {
		changed.send()
		return false
	}))
	for {
		_, leader := s.raft.LeaderWithID()
		s.noteLeadership(string(leader), leadingTerm(s.raft))
		if !receive(s.alive, changed) {
			s.noteLeadership("", 0)
			return
		}
	}
}

// leadingTerm returns the term in which r leads, or 0.
func leadingTerm(r *raft.Raft) uint64 {
	if term := r.CurrentTerm(); r.State() == raft.Leader && r.CurrentTerm() == term {
		return term
	}
	return 0
}

func (s *Store) noteLeadership(leader string, term uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reign != nil && s.reign.term != term {
		s.reign.end()
		s.reign = nil
	}
	if s.reign == nil && term != 0 {
		r := &reign{term: term, ready: make(chan struct{})}
		r.ctx, r.end = context.WithCancel(s.alive)
		s.reign = r
		s.background.Go(func() { s.rule(r) })
		s.reignChanged.send()
	}
	if leader == s.config.Name && term == 0 {
		leader = "" // read just before raft stepped down
	}
	if leader != s.leader {
		s.leader = leader
		s.leaderChanged.send()
		if leader != "" {
			s.config.Logger.Info("new leader", "server", leader)
		}
	}
}

func (s *Store) rule(r *reign) {
	// A new leader's log is complete, but its state is not until a barrier has passed through the machine.
	for s.await(r.ctx, func() error { return s.raft.Barrier(0).Error() }) != nil {
		if !pause(r.ctx, retryPause) {
			return
		}
	}
	if !s.holds(r) {
		return
	}
	close(r.ready)
	s.reignChanged.send()
	s.tendMembers(r)
}

func (s *Store) holds(r *reign) bool { return r.ctx.Err() == nil && leadingTerm(s.raft) == r.term }

// readyReign returns the current reign if its barrier has passed.
func (s *Store) readyReign() *reign {
	if r := s.currentReign(); r != nil && r.ctx.Err() == nil {
		select {
		case <-r.ready:
			return r
		default:
		}
	}
	return nil
}

// leadIfAlone spares a sole voter the election timer, which only serves to give others a turn.
func (s *Store) leadIfAlone() error {
	if !slices.Equal(s.voters(), []string{s.config.Name}) {
		return nil
	}
	s.transport.deliver(raft.RPC{
		Command:  &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}},
		RespChan: make(chan raft.RPCResponse, 1),
	})
	for s.Obstacle() == nil {
		ctx, cancel := context.WithTimeout(s.alive, s.config.ElectionTimeout)
		ready := s.reignChanged.until(ctx, func() bool { return s.readyReign() != nil })
		cancel()
		if ready {
			return nil
		}
	}
	return s.Obstacle()
}

// Lead calls lead once for each election that this server wins, when the machine holds everything
// committed before. The context given to lead ends with the leadership, and the next call waits for
// this one to return. Lead returns when ctx ends or the store stops.
func (s *Store) Lead(ctx context.Context, lead func(ctx context.Context)) {
	ctx, cancel := within(ctx, s.alive)
	defer cancel()
	var served, r *reign
	for s.reignChanged.until(ctx, func() bool { r = s.readyReign(); return r != nil && r != served }) && ctx.Err() == nil {
		served = r
		s.serve(ctx, r, lead)
	}
}

func (s *Store) serve(ctx context.Context, r *reign, lead func(context.Context)) {
	s.leading.Lock()
	defer s.leading.Unlock()
	ctx, cancel := within(ctx, r.ctx)
	defer cancel()
	if r.ctx.Err() == nil {
		lead(ctx)
	}
}

// within returns a child of ctx that also ends with bound.
func within(ctx, bound context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(bound, cancel)
	return ctx, func() { unhook(); cancel() }
}

// Verify returns nil if the machine holds every entry that any server had acknowledged when the call
// began, so that a read made next is linearizable. It writes nothing. Every error is ErrNotLeader.
//
// Raft's VerifyLeader falls short of this: it counts answers to calls that were sent before it began,
// and answers from servers that have no vote.
func (s *Store) Verify(ctx context.Context) error {
	r, err := s.awaitReign(ctx)
	if err != nil {
		return err
	}
	confirmed := s.callRoll(ctx, r, func(answered func(string) bool) bool {
		return majority(s.voters(), answered)
	})
	if !confirmed || !s.holds(r) {
		return s.notLeader(ctx)
	}
	return nil
}

// awaitReign waits for the barrier if this server has just won.
func (s *Store) awaitReign(ctx context.Context) (*reign, error) {
	if r := s.readyReign(); r != nil {
		return r, nil
	}
	if r := s.currentReign(); r != nil {
		select {
		case <-r.ready:
			return r, nil
		case <-r.ctx.Done():
		case <-ctx.Done():
		}
	}
	return nil, s.notLeader(ctx)
}

func (s *Store) notLeader(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return s.explain(ErrNotLeader)
}

// callRoll waits until enough is content with the servers that have accepted r in answer to a call sent from now on.
func (s *Store) callRoll(ctx context.Context, r *reign, enough func(answered func(name string) bool) bool) bool {
	began := time.Now()
	answered := func(name string) bool {
		return name == s.config.Name || s.transport.followers.get(name, r.term).confirmed.After(began)
	}
	if enough(answered) {
		return true
	}
	ctx, cancel := within(ctx, r.ctx)
	defer cancel()
	s.heartbeatsWanted.send()
	return s.transport.followers.changed.until(ctx, func() bool { return enough(answered) })
}

// sendHeartbeats uses VerifyLeader only to have raft send heartbeats now, one round for all who wait.
func (s *Store) sendHeartbeats() {
	for receive(s.alive, s.heartbeatsWanted) {
		_ = s.await(s.alive, func() error { return s.raft.VerifyLeader().Error() }) // callRoll judges the answers
	}
}

func majority(voters []string, agrees func(string) bool) bool {
	n := 0
	for _, name := range voters {
		if agrees(name) {
			n++
		}
	}
	return n > len(voters)/2
}

// handOver passes leadership to a voter that is alive and has caught up.
// Raft's own choice goes by the log alone, and may fall on a dead server.
func (s *Store) handOver(ctx context.Context, r *reign) error {
	choosing, cancel := context.WithTimeout(ctx, s.config.ElectionTimeout)
	defer cancel()
	var heir Member
	found := s.callRoll(choosing, r, func(answered func(string) bool) bool {
		for _, heir = range s.Members() {
			if heir.Voter && heir.Name != s.config.Name && answered(heir.Name) && s.transport.followers.get(heir.Name, r.term).caughtUp {
				return true
			}
		}
		return false
	})
	if !found {
		return errors.New("no other voter is alive and has caught up")
	}
	ctx, cancel = context.WithTimeout(ctx, 2*s.config.ElectionTimeout)
	defer cancel()
	err := s.await(ctx, func() error {
		return s.raft.LeadershipTransferToServer(raft.ServerID(heir.Name), raft.ServerAddress(heir.Address)).Error()
	})
	if err != nil {
		return fmt.Errorf("handing over to %s: %w", heir.Name, err)
	}
	// The heir may need our vote, so stay until it has won.
	if !s.leaderChanged.until(ctx, func() bool { leader := s.Leader(); return leader != "" && leader != s.config.Name }) {
		return fmt.Errorf("%s did not take over in time", heir.Name)
	}
	return nil
}
