package api

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	maxQueueCards = 100_000_000
	maxQueueUsers = 1000
	// No time in the settings of placement lies further off.
	horizon = 3650 * 24 * time.Hour
)

var queueFields = []string{"priority", "quota_milli", "limit_milli", "user_limit_milli", "preempt", "min_run", "max_time", "max_priority", "users"}

// ExplainJob says why a job waits.
func (s *Server) ExplainJob(ctx context.Context, req *schedv1.ExplainJobRequest) (*schedv1.ExplainJobResponse, error) {
	if err := s.owns(ctx, req.GetJob()); err != nil {
		return nil, err
	}
	silent := callerOf(ctx).term.Silent()
	finish, err := read(s, func(v *state.View) (func() *schedv1.Explanation, error) {
		return v.Explain(req.GetJob(), time.Now(), silent)
	})
	if err != nil {
		return nil, err
	}
	return &schedv1.ExplainJobResponse{Explanation: finish()}, nil
}

// ListQueues lists the queues, with their loads.
func (s *Server) ListQueues(context.Context, *schedv1.ListQueuesRequest) (*schedv1.ListQueuesResponse, error) {
	return read(s, func(v *state.View) (*schedv1.ListQueuesResponse, error) {
		return &schedv1.ListQueuesResponse{Queues: v.Queues()}, nil
	})
}

// SetQueue makes a queue, or changes the fields that are named.
func (s *Server) SetQueue(ctx context.Context, req *schedv1.SetQueueRequest) (*schedv1.SetQueueResponse, error) {
	if err := checkQueue(req.GetQueue(), req.GetFields()); err != nil {
		return nil, err
	}
	if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_SetQueue{SetQueue: req}}); err != nil {
		return nil, err
	}
	return read(s, func(v *state.View) (*schedv1.SetQueueResponse, error) {
		for _, q := range v.Queues() {
			if q.GetName() == req.GetQueue().GetName() {
				return &schedv1.SetQueueResponse{Queue: q}, nil
			}
		}
		return nil, notFound("the queue has been removed meanwhile")
	})
}

func checkQueue(q *schedv1.Queue, fields []string) error {
	within := func(d *durationpb.Duration, least time.Duration) bool {
		return d == nil || d.IsValid() && least <= d.AsDuration() && d.AsDuration() <= horizon
	}
	switch err := jobspec.CheckName(q.GetName()); {
	case err != nil:
		return invalid("the queue's name: %w", err)
	case len(fields) > len(queueFields) || slices.ContainsFunc(fields, func(field string) bool { return !slices.Contains(queueFields, field) }):
		return invalid("the fields of a queue are %s", strings.Join(queueFields, ", "))
	case max(q.GetQuotaMilli(), q.GetLimitMilli(), q.GetUserLimitMilli()) > maxQueueCards*1000:
		return invalid("a quota or a limit is at most %d cards", maxQueueCards)
	case !within(q.GetMinRun(), 0) || !within(q.GetMaxTime(), 1):
		return invalid("min_run and max_time are at most 3650 days, and max_time is more than 0")
	case len(q.GetUsers()) > maxQueueUsers:
		return invalid("a queue names at most %d users", maxQueueUsers)
	}
	for _, user := range q.GetUsers() {
		if !accountName.MatchString(user) {
			return invalid("%.80q is not the name of an account", user)
		}
	}
	return nil
}

// RemoveQueue forgets a queue that has no jobs. The default one goes back to its defaults.
func (s *Server) RemoveQueue(ctx context.Context, req *schedv1.RemoveQueueRequest) (*schedv1.RemoveQueueResponse, error) {
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_RemoveQueue{RemoveQueue: req.GetName()}})
	return &schedv1.RemoveQueueResponse{}, err
}

// ListMaintenance lists the windows that have not ended.
func (s *Server) ListMaintenance(context.Context, *schedv1.ListMaintenanceRequest) (*schedv1.ListMaintenanceResponse, error) {
	return read(s, func(v *state.View) (*schedv1.ListMaintenanceResponse, error) {
		return &schedv1.ListMaintenanceResponse{Windows: v.Maintenance(time.Now())}, nil
	})
}

// SetMaintenance reserves the nodes that match now.
func (s *Server) SetMaintenance(ctx context.Context, req *schedv1.SetMaintenanceRequest) (*schedv1.SetMaintenanceResponse, error) {
	window, now := req.GetWindow(), time.Now()
	if err := jobspec.CheckName(window.GetName()); err != nil {
		return nil, invalid("the name of the maintenance: %w", err)
	}
	from, until := window.GetFrom().AsTime(), window.GetUntil().AsTime()
	selection, err := jobspec.ParseSelection(window.GetNodes(), nil)
	switch {
	case err != nil:
		return nil, invalid("%w", err)
	case len(window.GetNodes()) == 0:
		return nil, invalid("the maintenance names no node; '*' stands for all")
	case !window.GetFrom().IsValid() || !window.GetUntil().IsValid() || !until.After(from):
		return nil, invalid("the maintenance needs a start, and an end after that")
	case !until.After(now):
		return nil, invalid("the maintenance would end in the past, at %s", until.Format(time.RFC3339))
	case until.Sub(now) > horizon || now.Sub(from) > horizon:
		return nil, invalid("the maintenance must lie within 3650 days of now")
	}
	resp := &schedv1.SetMaintenanceResponse{}
	s.State.Read(func(v *state.View) { resp.Window, resp.JobsAtRisk = v.Resolve(window, selection) })
	if len(resp.GetWindow().GetNodes()) == 0 {
		return nil, notFound("no node matches %s; sched nodes lists them", selection)
	}
	_, err = propose(ctx, &statepb.Command{Command: &statepb.Command_SetMaintenance{SetMaintenance: resp.GetWindow()}})
	return resp, err
}

// RemoveMaintenance calls a window off, or ends it early.
func (s *Server) RemoveMaintenance(ctx context.Context, req *schedv1.RemoveMaintenanceRequest) (*schedv1.RemoveMaintenanceResponse, error) {
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_RemoveMaintenance{RemoveMaintenance: req.GetName()}})
	return &schedv1.RemoveMaintenanceResponse{}, err
}

// GetUsage gives card time by user and queue.
func (s *Server) GetUsage(_ context.Context, req *schedv1.GetUsageRequest) (*schedv1.GetUsageResponse, error) {
	return read(s, func(v *state.View) (*schedv1.GetUsageResponse, error) {
		return &schedv1.GetUsageResponse{Usage: v.Usage(time.Now(), req.GetDays())}, nil
	})
}

// LabelNode sets or removes labels.
func (s *Server) LabelNode(ctx context.Context, req *schedv1.LabelNodeRequest) (*schedv1.LabelNodeResponse, error) {
	for key, value := range req.GetLabels() {
		if err := jobspec.CheckNodeLabel(key, value); err != nil {
			return nil, invalid("%w", err)
		}
	}
	if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_LabelNode{LabelNode: req}}); err != nil {
		return nil, err
	}
	n, err := read(s, func(v *state.View) (*schedv1.Node, error) { return v.DescribeNode(req.GetName()) })
	return &schedv1.LabelNodeResponse{Node: n}, err
}

// ListHistory gives a page of the jobs that have run.
func (s *Server) ListHistory(_ context.Context, req *schedv1.ListHistoryRequest) (*schedv1.ListHistoryResponse, error) {
	return read(s, func(v *state.View) (*schedv1.ListHistoryResponse, error) {
		return v.Past(req, time.Now(), pageBytes), nil
	})
}
