package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/cmd/sched/internal/transfer"
	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

// checkFirstBytes is the size of bundle from which it pays to hear of a refusal before the upload.
const checkFirstBytes = 1 << 20

func newSubmitCommand(app *app) *cobra.Command {
	var options jobOptions
	var key string
	cmd := &cobra.Command{
		Use:   "submit [flags] JOB.yaml | -- COMMAND...",
		Short: "Queue a job, and print its id",
		Example: `  id=$(sched submit job.yaml)
  sched submit --after $id --gpus 1 -- python evaluate.py`,
		RunE: func(cmd *cobra.Command, args []string) error {
			job, err := options.load(app, cmd, args)
			if err != nil {
				return err
			}
			if err := app.connect(); err != nil {
				return err
			}
			if err := app.ship(cmd.Context(), job); err != nil {
				return err
			}
			if key == "" {
				key = rand.Text()
			}
			ref, err := app.submit(cmd.Context(), job, key)
			if errors.Is(err, client.ErrOutcomeUnknown) {
				app.notef("%s\nTo make sure of exactly one job, submit it again with --idempotency-key %s", explain(err), key)
				return exitCode(exitFailure)
			} else if err != nil {
				return err
			}
			return app.print(render.Object{{Key: "id", Value: ref.GetId()}}, fmt.Sprintln(ref.GetId()))
		},
	}
	options.register(cmd)
	cmd.Flags().StringVar(&key, "idempotency-key", "", "your submits with the same `KEY` make one job (default: a random one)")
	return cmd
}

// ship sends the job's files, if it has any.
func (a *app) ship(ctx context.Context, job *localJob) (err error) {
	if len(job.entries) == 0 {
		return nil
	}
	if archive.Size(job.entries) >= checkFirstBytes && !job.spec.GetQueueAnyway() {
		resp, err := a.cluster.Check(ctx, &schedv1.CheckRequest{Spec: job.spec})
		if err != nil {
			return err
		} else if resp.GetRefusal() != nil {
			return a.refuse(resp.GetRefusal())
		}
	}
	job.spec.Bundle, err = transfer.Upload(ctx, a.cluster, job.entries, a.progress())
	return err
}

// submit makes the job. An empty key stands for a random one.
func (a *app) submit(ctx context.Context, job *localJob, key string) (*schedv1.JobRef, error) {
	resp, err := a.cluster.Submit(ctx, &schedv1.SubmitRequest{Spec: job.spec, IdempotencyKey: key})
	if err != nil {
		return nil, err
	} else if resp.GetRefusal() != nil {
		return nil, a.refuse(resp.GetRefusal())
	}
	_, _ = io.WriteString(a.stderr, render.Doubt(resp.GetDoubt()))
	return &schedv1.JobRef{Id: resp.GetId()}, nil
}

func (a *app) refuse(refusal *schedv1.Refusal) error {
	_, _ = io.WriteString(a.stderr, render.Refusal(refusal))
	if a.json {
		if err := a.printJSON(render.Object{{Key: "admitted", Value: false}, {Key: "refusal", Value: refusal}}); err != nil {
			return err
		}
	}
	return exitCode(exitFailure)
}
