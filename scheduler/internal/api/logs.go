package api

import (
	"context"
	"fmt"
	"math"
	"slices"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
)

const logChunkBytes = 256 << 10

func logName(attempt wire.Key, rank uint32) string { return fmt.Sprintf("%s.%d", attempt, rank) }

// AppendLog stores a piece of a task's log.
func (s *Server) AppendLog(ctx context.Context, req *wire.AppendLogRequest) (*wire.AppendLogResponse, error) {
	attempt, runs := req.GetId().Key(), false
	s.State.Read(func(v *state.View) { runs = v.RunsRank(callerOf(ctx).name, attempt, req.GetRank()) })
	if !runs {
		return nil, denied("node %s does not run rank %d of job %d", callerOf(ctx).name, req.GetRank(), attempt.Job)
	}
	size, err := s.Depot.AppendLog(ctx, jobSpace(attempt.Job), logName(attempt, req.GetRank()), int64(req.GetOffset()), req.GetData())
	return &wire.AppendLogResponse{Size: uint64(size)}, err
}

// StreamLogs sends a job's logs, earlier attempts first.
func (s *Server) StreamLogs(ctx context.Context, req *schedv1.StreamLogsRequest, stream *connect.ServerStream[schedv1.StreamLogsResponse]) error {
	if err := s.owns(ctx, req.GetJob()); err != nil {
		return err
	}
	t := &tail{Server: s, req: req, send: stream.Send, space: jobSpace(req.GetJob().GetId()), logs: map[logKey]*cursor{}}
	for _, at := range req.GetResume() {
		t.logs[logKey{at.GetArrayIndex(), at.GetAttempt(), at.GetRank()}] = &cursor{offset: int64(min(at.GetOffset(), math.MaxInt64))}
	}
	// The headers, so that a client knows that a quiet job's stream is open.
	if err := stream.Send(nil); err != nil {
		return err
	}
	for {
		grew := s.Depot.LogChanged(t.space)
		var changed <-chan struct{}
		attempts, err := read(s, func(v *state.View) ([]state.Logs, error) {
			now, err := v.StateOf(req.GetJob())
			if err == nil && req.GetFollow() && !state.Final(now) {
				changed = s.State.Watch(req.GetJob().GetId())
			}
			return slices.Collect(v.LogsOf(req.GetJob(), t.first)), err
		})
		if err != nil {
			return err
		}
		behind, err := t.pass(ctx, attempts)
		if err != nil || !behind && changed == nil {
			return err
		}
		if behind {
			continue
		}
		select {
		case <-grew:
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tail is how far one stream has got.
type tail struct {
	*Server
	req   *schedv1.StreamLogsRequest
	send  func(*schedv1.StreamLogsResponse) error
	space string
	first uint32 // elements before this position are done with
	logs  map[logKey]*cursor
}

type logKey struct{ arrayIndex, attempt, rank uint32 }

type cursor struct {
	offset       int64
	end          int64 // where a stream that does not follow stops
	synced, done bool
}

// pass sends all of the logs that are whole, and one chunk of each that still
// grows, so that a loud rank drowns no other. It reports whether there may be more.
func (t *tail) pass(ctx context.Context, attempts []state.Logs) (behind bool, err error) {
	for _, logs := range attempts {
		for rank := range logs.Ranks {
			if t.req.GetAttempt() != 0 && t.req.GetAttempt() != logs.Attempt.Number || t.req.Rank != nil && t.req.GetRank() != rank {
				continue
			}
			more, err := t.advance(ctx, logs, rank)
			for more && logs.Complete && err == nil {
				more, err = t.advance(ctx, logs, rank)
			}
			if err != nil {
				return false, err
			}
			behind = behind || more
		}
		if logs.Last && logs.Attempt.Position == t.first {
			t.first++
		}
	}
	return behind, nil
}

func (t *tail) advance(ctx context.Context, logs state.Logs, rank uint32) (more bool, err error) {
	at := &schedv1.LogPosition{ArrayIndex: logs.ArrayIndex, Attempt: logs.Attempt.Number, Rank: rank}
	key, name := logKey{at.GetArrayIndex(), at.GetAttempt(), rank}, logName(logs.Attempt, rank)
	if t.logs[key] == nil {
		t.logs[key] = &cursor{}
	}
	c := t.logs[key]
	if !c.synced {
		// An earlier leader may have acknowledged what this server lacks.
		if c.end, err = t.Depot.SyncLog(ctx, t.space, name); err != nil {
			return false, err
		}
		c.synced = true
	}
	if c.done || !t.req.GetFollow() && !logs.Complete && c.offset >= c.end {
		return false, nil
	}
	data, start, err := t.Depot.ReadLog(ctx, t.space, name, c.offset, logChunkBytes)
	if err != nil || len(data) == 0 && !logs.Complete {
		return false, err
	}
	start = max(start, c.offset)
	at.Offset, c.offset, c.done = uint64(start), start+int64(len(data)), len(data) == 0
	return !c.done, t.send(&schedv1.StreamLogsResponse{At: at, Data: data, Ranks: logs.Ranks, Complete: c.done})
}
