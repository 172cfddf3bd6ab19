package scheduler

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/scheduler/internal/state"
)

const (
	verifyRounds  = 10
	verifyPause   = 200 * time.Millisecond
	verifyTimeout = time.Minute
)

// Replica is one server's account of its copy of the state.
type Replica struct {
	Name string `json:"name"`
	// Index is that of the last entry applied, and Digest the SHA-256 of the state after it.
	Index  uint64 `json:"index"`
	Digest string `json:"digest"`
	// Problem says why the server gave no account, or which invariants its state breaks.
	Problem string `json:"problem"`
}

func (s *server) serveReplica(w http.ResponseWriter, _ *http.Request) {
	replica := Replica{Name: s.self.GetName()}
	if err := describeReplica(s.state, &replica); err != nil {
		replica.Problem = err.Error()
	}
	_ = json.NewEncoder(w).Encode(replica) // fails only if the caller has gone
}

func describeReplica(s *state.State, r *Replica) (breaches error) {
	for {
		before := appliedIndex(s)
		snapshot := s.Snapshot()
		if r.Index = appliedIndex(s); r.Index != before {
			continue
		}
		measured, err := link.Measure(snapshot)
		r.Digest = measured.GetDigest()
		s.Read(func(v *state.View) { breaches = v.Check() })
		return errors.Join(err, breaches)
	}
}

func appliedIndex(s *state.State) (index uint64) {
	s.Read(func(v *state.View) { index = v.Version().GetIndex() })
	return index
}

// Verify has every server audit and digest its state. data is any server's folder.
// With the accounts comes an error, unless they are all sound and the same.
func Verify(ctx context.Context, data string) (replicas []Replica, err error) {
	s, authority, err := loadAuthority(data)
	if err != nil {
		return nil, err
	}
	certificate, err := authority.IssueServer(s.Name)
	if err != nil {
		return nil, err
	}
	config := authority.AmongServers(func() *tls.Certificate { return certificate })
	for range verifyRounds {
		replicas = nil
		for _, address := range append([]string{s.API}, s.peerAddresses()...) {
			replicas = append(replicas, askReplica(ctx, address, config))
		}
		if err = compareReplicas(replicas); !errors.Is(err, errBusy) || !pause(ctx, verifyPause) {
			break
		}
	}
	return replicas, err
}

func askReplica(ctx context.Context, address string, config *tls.Config) (r Replica) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	if err := askPeer(ctx, config, address, replicaPath, &r); err != nil {
		return Replica{Name: address, Problem: err.Error()}
	}
	return r
}

var errBusy = errors.New("the servers were never at the same entry; try again when the cluster is quieter")

func compareReplicas(replicas []Replica) error {
	for i, r := range replicas {
		if r.Problem != "" {
			return fmt.Errorf("server %s: %s", r.Name, r.Problem)
		}
		for _, other := range replicas[:i] {
			if other.Index == r.Index && other.Digest != r.Digest {
				return fmt.Errorf("servers %s and %s hold different states after entry %d; take a backup, and replace the one that differs from the rest", other.Name, r.Name, r.Index)
			}
		}
	}
	if slices.ContainsFunc(replicas, func(r Replica) bool { return r.Index != replicas[0].Index }) {
		return errBusy
	}
	return nil
}
