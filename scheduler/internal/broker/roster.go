package broker

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sched/sched/internal/identity"
)

const sweepEvery = 250 * time.Millisecond

// roster remembers which nodes this server let in, since NATS checks a client only as it connects.
type roster struct {
	admits func(identity.Peer) bool

	mu    sync.Mutex
	nodes map[string]admitted
}

type admitted struct {
	peer       identity.Peer
	connection connection
	disconnect func(connection)
}

// connection names a client of one NATS server.
type connection struct {
	server string
	client uint64
}

func newRoster(admits func(identity.Peer) bool) *roster {
	return &roster{admits: admits, nodes: map[string]admitted{}}
}

// admit reports whether the peer is a node. It keeps one connection per node, so that none escapes the sweep.
func (r *roster) admit(a admitted) bool {
	if !r.admits(a.peer) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier, found := r.nodes[a.peer.Name]; found && earlier.connection != a.connection {
		go earlier.disconnect(earlier.connection)
	}
	r.nodes[a.peer.Name] = a
	return true
}

// sweep disconnects removed nodes, until ctx ends.
func (r *roster) sweep(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepEvery):
		}
		r.mu.Lock()
		maps.DeleteFunc(r.nodes, func(_ string, a admitted) bool {
			removed := !r.admits(a.peer)
			if removed {
				go a.disconnect(a.connection)
			}
			return removed
		})
		r.mu.Unlock()
	}
}
