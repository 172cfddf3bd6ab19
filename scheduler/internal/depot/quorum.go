package depot

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
)

// linger is how long work for a peer may still wait for its turn once the caller has its majority.
// So a slow peer is kept up to date, a hung one piles nothing up, and Repair mends the rest.
const linger = time.Second

// patience is how long a survey waits for the remaining peers once a majority has answered.
// A majority is enough, unless servers have joined that Repair has yet to fill.
type patience time.Duration

const (
	briefly   = patience(250 * time.Millisecond) // and not at all for a peer that was late last time
	patiently = patience(answerTimeout)
)

type answer struct {
	peer *peer
	size int64
	err  error
}

// A round is one request to every peer.
type round struct {
	answers  chan answer
	voter    map[*peer]bool // those who have yet to answer
	voters   int            // with this server
	agreed   int            // with this server
	failures []error        // of voters
	finish   func()
}

// startRound runs ask for each peer. The requests outlive the caller; the context given to ask only bounds queueing.
func (d *Depot) startRound(peers []Peer, ask func(queued context.Context, p *peer) (int64, error)) *round {
	queued, cancel := context.WithCancel(d.alive)
	r := &round{answers: make(chan answer, len(peers)), voter: map[*peer]bool{}, voters: 1, agreed: 1}
	r.finish = func() {
		if len(r.voter) == 0 {
			cancel()
		} else {
			time.AfterFunc(linger, cancel)
		}
	}
	for _, member := range peers {
		p := d.peer(member.URL)
		if _, twice := r.voter[p]; twice {
			continue
		}
		r.voter[p] = member.Voter
		if member.Voter {
			r.voters++
		}
		started := d.spawn(func() {
			size, err := ask(queued, p)
			r.answers <- answer{p, size, err}
		})
		if !started {
			r.answers <- answer{peer: p, err: errClosed}
		}
	}
	return r
}

func (r *round) note(a answer) {
	if r.voter[a.peer] {
		if a.err == nil {
			r.agreed++
		} else {
			r.failures = append(r.failures, a.err)
		}
	}
	delete(r.voter, a.peer)
}

func (r *round) won() bool  { return r.agreed > r.voters/2 }
func (r *round) lost() bool { return r.voters-len(r.failures) <= r.voters/2 }

func (r *round) defeat() error {
	// A peer's missing or damaged file must not read as the verdict on the request, so only a full disk stays matchable.
	causes := errors.Join(r.failures...)
	err := fmt.Errorf("%w: %d of %d are needed, and %d failed: %s", ErrNoQuorum, r.voters/2+1, r.voters, len(r.failures), causes.Error())
	if errors.Is(causes, ErrDiskFull) {
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return err
}

// replicate runs send for every peer, and returns as soon as it has succeeded for a majority, or no longer can.
func (d *Depot) replicate(ctx context.Context, send func(queued context.Context, p *peer) error) error {
	r := d.startRound(d.config.Peers(), func(queued context.Context, p *peer) (int64, error) { return 0, send(queued, p) })
	defer r.finish()
	for !r.won() {
		if r.lost() {
			return r.defeat()
		}
		select {
		case a := <-r.answers:
			r.note(a)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// survey asks every peer for a size, and yields the answers as they come. It ends with an error if no majority answers.
func (d *Depot) survey(ctx context.Context, wait patience, ask func(*peer) (int64, error)) iter.Seq2[answer, error] {
	return func(yield func(answer, error) bool) {
		r := d.startRound(d.config.Peers(), func(queued context.Context, p *peer) (int64, error) {
			if err := occupy(queued, p.questions); err != nil {
				return 0, err
			}
			defer func() { <-p.questions }()
			return ask(p)
		})
		defer r.finish()
		var timeUp <-chan time.Time
		for len(r.voter) > 0 {
			if r.won() && len(r.answers) == 0 {
				if wait == briefly && r.onlyLateOnesLeft() {
					return
				}
				if timeUp == nil {
					timeUp = time.After(time.Duration(wait))
				}
			}
			select {
			case a := <-r.answers:
				if r.note(a); a.err == nil && !yield(a, nil) {
					return
				}
			case <-timeUp:
				if len(r.answers) > 0 { // they came while the caller was busy
					timeUp = nil
					continue
				}
				for p := range r.voter {
					p.late.Store(true)
				}
				return
			case <-ctx.Done():
				yield(answer{}, context.Cause(ctx))
				return
			}
		}
		if !r.won() {
			yield(answer{}, r.defeat())
		}
	}
}

func (r *round) onlyLateOnesLeft() bool {
	for p := range r.voter {
		if !p.late.Load() {
			return false
		}
	}
	return true
}
