package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sched/sched/scheduler/internal/api"
)

const (
	// Soon after the start, since a server that was down or is new lacks files.
	firstUpkeep = 2 * time.Second
	upkeepEvery = time.Minute
	// A file is stored before raft refers to it.
	collectAfter = 10 * time.Minute
	catchUpWait  = 10 * time.Second
)

// upkeep fetches the files that this server lacks, and removes those that nothing refers to.
func (s *server) upkeep(ctx context.Context) {
	for wait := firstUpkeep; pause(ctx, wait); {
		if s.catchUp(ctx) != nil {
			continue
		}
		started := time.Now()
		err := errors.Join(s.depot.Collect(api.Referenced(s.state), collectAfter), s.depot.Repair(ctx, api.Referenced(s.state)))
		if err != nil && ctx.Err() == nil {
			s.Log.Warn("the upkeep of logs and files is incomplete", "cause", err)
		}
		wait = max(upkeepEvery, 20*time.Since(started))
	}
}

// catchUp returns once this replica holds all that the leader held at the call.
// One that is behind would take files that are in use for garbage.
func (s *server) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	resp, err := s.cluster.Send(ctx, http.MethodGet, api.VersionPath, nil, 0)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var wanted uint64
	if _, err := fmt.Fscan(resp.Body, &wanted); err != nil {
		return err
	}
	for appliedIndex(s.state) < wanted {
		if !pause(ctx, startPoll) {
			return ctx.Err()
		}
	}
	return nil
}
