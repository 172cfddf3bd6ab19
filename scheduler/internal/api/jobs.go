package api

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const maxKeyBytes = 128

// Submit admits a job, and answers once it is on a majority's disks.
func (s *Server) Submit(ctx context.Context, req *schedv1.SubmitRequest) (*schedv1.SubmitResponse, error) {
	owner, spec, key := callerOf(ctx).name, req.GetSpec(), req.GetIdempotencyKey()
	if len(key) > maxKeyBytes {
		return nil, invalid("the idempotency key has more than %d bytes", maxKeyBytes)
	}
	if err := s.complete(spec); err != nil {
		return nil, err
	}
	resp, err := read(s, func(v *state.View) (*schedv1.SubmitResponse, error) {
		if id := v.Submitted(owner, key); id != 0 {
			return &schedv1.SubmitResponse{Id: id}, nil
		} else if err := v.JoinQueue(owner, spec); err != nil {
			return nil, err
		}
		verdict := &schedv1.SubmitResponse{Doubt: v.Doubt(owner, spec)}
		if !spec.GetQueueAnyway() {
			verdict.Refusal = v.Refuse(owner, spec)
		}
		return verdict, nil
	})
	if err != nil || resp.GetId() != 0 || resp.GetRefusal() != nil {
		return resp, err
	}
	if bundle := spec.GetBundle(); bundle != nil {
		if has, err := s.Depot.HasBlob(ctx, userSpace(owner), bundle.GetDigest()); err != nil {
			return nil, err
		} else if !has {
			return nil, conflict("the job's bundle %s has not been uploaded", bundle.GetDigest())
		}
	}
	result, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Submit{Submit: &statepb.Submit{Owner: owner, IdempotencyKey: key, Spec: spec}}})
	return &schedv1.SubmitResponse{Id: result.Job, Doubt: resp.GetDoubt()}, err
}

func (s *Server) complete(spec *schedv1.JobSpec) error {
	if err := jobspec.Complete(spec); err != nil {
		return invalid("%w", err)
	}
	spec.AllowModelled = spec.GetAllowModelled() || s.AllowModelled
	return nil
}

// Check admits a job without submitting it.
func (s *Server) Check(ctx context.Context, req *schedv1.CheckRequest) (*schedv1.CheckResponse, error) {
	owner, spec := callerOf(ctx).name, req.GetSpec()
	if err := s.complete(spec); err != nil {
		return nil, err
	}
	return read(s, func(v *state.View) (*schedv1.CheckResponse, error) {
		verdict := &schedv1.CheckResponse{Refusal: v.Refuse(owner, spec), Matches: v.Matches(owner, spec), Doubt: v.Doubt(owner, spec)}
		return verdict, v.JoinQueue(owner, spec)
	})
}

// GetJob describes a job, once it has got as far as the caller asks.
func (s *Server) GetJob(ctx context.Context, req *schedv1.GetJobRequest) (*schedv1.GetJobResponse, error) {
	if err := s.await(ctx, req.GetJob(), req.GetWaitFor()); err != nil {
		return nil, err
	}
	job, err := s.describe(ctx, req.GetJob())
	return &schedv1.GetJobResponse{Job: job}, err
}

func (s *Server) await(ctx context.Context, ref *schedv1.JobRef, wanted schedv1.JobState) error {
	for {
		changed, err := read(s, func(v *state.View) (<-chan struct{}, error) {
			now, err := v.StateOf(ref)
			if err != nil || now >= wanted || state.Final(now) {
				return nil, err
			}
			return s.State.Watch(ref.GetId()), nil
		})
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Server) describe(ctx context.Context, ref *schedv1.JobRef) (*schedv1.Job, error) {
	job, err := read(s, func(v *state.View) (*schedv1.Job, error) { return v.Describe(ref) })
	if err == nil && !callerOf(ctx).speaksFor(job.GetOwner()) {
		state.Redact(job)
	}
	return job, err
}

// ListJobs gives a page of jobs, or of one array's elements.
func (s *Server) ListJobs(ctx context.Context, req *schedv1.ListJobsRequest) (*schedv1.ListJobsResponse, error) {
	who, resp, size := callerOf(ctx), &schedv1.ListJobsResponse{}, 0
	add := func(token uint64, job *schedv1.Job) bool {
		if size > pageBytes {
			resp.NextPageToken = token
			return false
		}
		if !who.speaksFor(job.GetOwner()) {
			state.Redact(job)
		}
		resp.Jobs, size = append(resp.Jobs, job), size+proto.Size(job)
		return true
	}
	return read(s, func(v *state.View) (*schedv1.ListJobsResponse, error) {
		if req.GetArray() == 0 {
			v.List(req.GetPageToken(), req.GetAll(), req.GetOwner())(func(job *schedv1.Job) bool { return add(job.GetId(), job) })
			return resp, nil
		}
		_, err := v.Owner(&schedv1.JobRef{Id: req.GetArray()})
		v.ListElements(req.GetArray(), uint32(req.GetPageToken()))(func(position uint32, job *schedv1.Job) bool {
			return !req.GetAll() && state.Final(job.GetState()) || add(uint64(position), job)
		})
		return resp, err
	})
}

// CancelJob stops a job or an element. One that has ended stays as it is.
func (s *Server) CancelJob(ctx context.Context, req *schedv1.CancelJobRequest) (*schedv1.CancelJobResponse, error) {
	job, err := s.steer(ctx, req.GetJob(), &statepb.Command{Command: &statepb.Command_Cancel{Cancel: req.GetJob()}})
	return &schedv1.CancelJobResponse{Job: job}, err
}

// HoldJob keeps a job from starting, or lets it go. What runs already goes on.
func (s *Server) HoldJob(ctx context.Context, req *schedv1.HoldJobRequest) (*schedv1.HoldJobResponse, error) {
	job, err := s.steer(ctx, &schedv1.JobRef{Id: req.GetId()}, &statepb.Command{Command: &statepb.Command_Hold{Hold: req}})
	return &schedv1.HoldJobResponse{Job: job}, err
}

func (s *Server) steer(ctx context.Context, ref *schedv1.JobRef, command *statepb.Command) (*schedv1.Job, error) {
	if err := s.owns(ctx, ref); err != nil {
		return nil, err
	}
	if _, err := propose(ctx, command); err != nil {
		return nil, err
	}
	return s.describe(ctx, ref)
}
