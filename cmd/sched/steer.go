package main

import (
	"cmp"
	"context"
	"fmt"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newCancelCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel ID...",
		Short: "Stop jobs, or take them out of the queue",
		Long:  "Stop jobs, or take them out of the queue. A running job gets its stop signal, and is killed after its grace period.",
		Args:  arguments("ID..."),
		RunE: app.steer(func(ctx context.Context, ref *schedv1.JobRef) (*schedv1.Job, string, error) {
			resp, err := app.cluster.CancelJob(ctx, &schedv1.CancelJobRequest{Job: ref})
			switch job := resp.GetJob(); {
			case err != nil:
				return nil, "", err
			case job.GetState() < ended:
				return job, "is stopping", nil
			case job.GetState() == schedv1.JobState_JOB_STATE_CANCELLED:
				return job, "is cancelled", nil
			default:
				return job, "had already " + render.Word(job.GetState()), nil
			}
		}),
	}
}

func newHoldCommand(app *app) *cobra.Command {
	return &cobra.Command{Use: "hold ID...", Short: "Keep queued jobs from starting", Args: arguments("ID..."), RunE: app.hold(true)}
}

func newReleaseCommand(app *app) *cobra.Command {
	return &cobra.Command{Use: "release ID...", Short: "Let held jobs start", Args: arguments("ID..."), RunE: app.hold(false)}
}

func (a *app) hold(hold bool) func(*cobra.Command, []string) error {
	return a.steer(func(ctx context.Context, ref *schedv1.JobRef) (*schedv1.Job, string, error) {
		if ref.ArrayIndex != nil {
			return nil, "", fmt.Errorf("an array is held and released as a whole; name it as %d", ref.GetId())
		}
		resp, err := a.cluster.HoldJob(ctx, &schedv1.HoldJobRequest{Id: ref.GetId(), Hold: hold})
		switch job := resp.GetJob(); {
		case job.GetState() >= ended:
			return job, "has ended", err
		case !hold:
			return job, "is released", err
		case job.GetState() > schedv1.JobState_JOB_STATE_QUEUED:
			return job, "is held; what has started runs on", err
		default:
			return job, "is held", err
		}
	})
}

// steer makes the RunE of a command that changes jobs. One that cannot be changed does not stop the others.
func (a *app) steer(change func(context.Context, *schedv1.JobRef) (job *schedv1.Job, outcome string, err error)) func(*cobra.Command, []string) error {
	return a.online(func(ctx context.Context, args []string) error {
		refs, err := parseRefs(args)
		if err != nil {
			return err
		}
		var jobs []*schedv1.Job
		var exit error
		for _, ref := range refs {
			job, outcome, err := change(ctx, ref)
			switch {
			case ctx.Err() != nil || connect.CodeOf(err) == connect.CodeUnavailable:
				return cmp.Or(err, ctx.Err())
			case err != nil:
				a.notef("%s", explain(err))
				exit = exitCode(exitFailure)
				continue
			case !a.json:
				a.notef("job %s %s", render.ID(job), outcome)
			}
			jobs = append(jobs, job)
		}
		return cmp.Or(a.print(jobs, ""), exit)
	})
}
