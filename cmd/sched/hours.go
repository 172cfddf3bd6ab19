package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newUsageCommand(app *app) *cobra.Command {
	request := &schedv1.GetUsageRequest{}
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Show GPU hours by user and queue",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			resp, err := app.cluster.GetUsage(ctx, request)
			if err != nil {
				return err
			}
			return app.print(resp.GetUsage(), render.Usage(resp.GetUsage()))
		}),
	}
	cmd.Flags().Uint32Var(&request.Days, "days", 30, "count the last `N` days in UTC, today included; 0 for all that are kept")
	return cmd
}
