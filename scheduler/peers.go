package scheduler

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/state"
)

// What each server answers for itself, and only to servers.
const (
	replicaPath = "/peer/replica"
	repairPath  = "/peer/repair"
)

func (s *server) routes() http.Handler {
	own := map[string]http.HandlerFunc{replicaPath: s.serveReplica, repairPath: s.serveRepair}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve := own[r.URL.Path]
		if serve == nil {
			s.api.ServeHTTP(w, r)
		} else if peer, ok := identity.PeerOf(r.TLS); ok && peer.Server {
			serve(w, r)
		} else { // never passed on, since it would reach the leader under this server's certificate
			http.Error(w, "only the cluster's servers may call this", http.StatusForbidden)
		}
	})
}

func askPeer(ctx context.Context, config *tls.Config, address, path string, answer any) error {
	server := link.New([]string{address}, config.Clone(), "", nil)
	defer server.Close()
	resp, err := server.Send(ctx, http.MethodPost, path, nil, 0)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(resp.Body).Decode(answer)
}

// everything is what a server copies when its state may be too old to say which files are in use.
func everything(_, _ string) bool { return true }

// serveRepair answers with what went wrong, or with empty text.
func (s *server) serveRepair(w http.ResponseWriter, r *http.Request) {
	problem := ""
	if err := s.depot.Repair(r.Context(), everything); err != nil {
		problem = err.Error()
	}
	_ = json.NewEncoder(w).Encode(problem) // fails only if the caller has gone
}

// evacuate has the other voters copy what they lack, so that a majority still holds each file without this one.
func (s *server) evacuate(ctx context.Context, leaving string) error {
	voters := slices.DeleteFunc(s.store.Members(), func(m raftstore.Member) bool { return !m.Voter })
	rest := slices.DeleteFunc(slices.Clone(voters), func(m raftstore.Member) bool { return m.Name == leaving })
	if len(rest) == len(voters) || len(rest) == 0 {
		return nil
	}
	var asking sync.WaitGroup
	failures := make([]error, len(rest))
	for i, m := range rest {
		var address, problem string
		s.state.Read(func(v *state.View) { address = v.Member(m.Name).GetServer().GetApi() })
		asking.Go(func() {
			if err := askPeer(ctx, s.authority.AmongServers(s.certificate), address, repairPath, &problem); err != nil {
				problem = err.Error()
			}
			if problem != "" {
				failures[i] = fmt.Errorf("%s: %s", m.Name, problem)
			}
		})
	}
	asking.Wait()
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(rest)-len(failures) <= len(rest)/2 {
		return fmt.Errorf("cannot remove %s: the other %d voters would have no quorum that holds all logs and files; bring back or remove these first:\n%w",
			leaving, len(rest), errors.Join(failures...))
	}
	return nil
}
