package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newStatusCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status ID",
		Short: "Show how a job stands, and what went wrong first",
		Args:  arguments("ID"),
		RunE: app.onJob(func(ctx context.Context, ref *schedv1.JobRef) error {
			job, err := app.getJob(ctx, ref, asItStands)
			if err != nil {
				return err
			}
			return app.print(job, render.Status(job, time.Now()))
		}),
	}
}
