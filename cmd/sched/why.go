package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newWhyCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "why ID",
		Short: "Explain why a job waits, and when it should start",
		Args:  arguments("ID"),
		RunE: app.onJob(func(ctx context.Context, ref *schedv1.JobRef) error {
			resp, err := app.cluster.ExplainJob(ctx, &schedv1.ExplainJobRequest{Job: ref})
			if err != nil {
				return err
			}
			return app.print(resp.GetExplanation(), render.Why(resp.GetExplanation(), time.Now()))
		}),
	}
}
