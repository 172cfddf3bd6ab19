package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

func newMaintenanceCommand(app *app) *cobra.Command {
	return group("maintenance", "Reserve nodes ahead of time",
		newMaintenanceListCommand(app), newMaintenanceSetCommand(app), newMaintenanceRemoveCommand(app))
}

func newMaintenanceListCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the windows that have not ended",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			resp, err := app.cluster.ListMaintenance(ctx, &schedv1.ListMaintenanceRequest{})
			if err != nil {
				return err
			}
			return app.print(resp.GetWindows(), render.Maintenance(resp.GetWindows()))
		}),
	}
}

func newMaintenanceSetCommand(app *app) *cobra.Command {
	from, length := time.Now(), time.Duration(0)
	cmd := &cobra.Command{
		Use:     "set NAME NODES...",
		Aliases: []string{"create", "add"},
		Short:   "Keep nodes empty for a time",
		Long:    "Keep nodes empty for a time. NODES are choices as for --select: names, patterns such as 'gpu-*', or labels such as rack=a.",
		Example: "  sched maintenance set firmware rack=a --from '2030-01-31 08:00' --for 4h\n  sched maintenance set power '*' --from 3d --for 1h",
		Args:    arguments("NAME", "NODES..."),
	}
	cmd.RunE = app.online(func(ctx context.Context, args []string) error {
		if length == 0 {
			return usageError(cmd, "say how long it lasts, with --for")
		}
		resp, err := app.cluster.SetMaintenance(ctx, &schedv1.SetMaintenanceRequest{Window: &schedv1.Maintenance{
			Name: args[0], Nodes: args[1:], From: timestamppb.New(from), Until: timestamppb.New(from.Add(length)),
		}})
		if err != nil {
			return err
		}
		if jobs := resp.GetJobsAtRisk(); len(jobs) > 0 {
			app.notef("these jobs will be stopped if they still run when it begins: %s", render.Few(strings.Fields(strings.Trim(fmt.Sprint(jobs), "[]"))))
		}
		return app.print(resp, render.Maintenance([]*schedv1.Maintenance{resp.GetWindow()}))
	})
	cmd.Flags().Func("from", "when it begins: a local `TIME` such as '2030-01-31 08:00', or a duration from now (default now)", into(&from, parseMoment))
	cmd.Flags().Func("for", "the `DURATION` for which it lasts", into(&length, jobspec.ParseDuration))
	return cmd
}

func parseMoment(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			return t, nil
		}
	}
	// To a duration 08:00:00 is eight hours, which is not what it looks like here.
	if d, err := jobspec.ParseDuration(strings.TrimPrefix(text, "+")); err == nil && !strings.Contains(text, ":") {
		return time.Now().Add(d), nil
	} else if text == "now" {
		return time.Now(), nil
	}
	return time.Time{}, fmt.Errorf("%q is neither a time such as '2030-01-31 08:00' or 2030-01-31T08:00:00Z, nor a duration such as 3d", text)
}

func newMaintenanceRemoveCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Call a window off, or end it early",
		Args:  arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if _, err := app.cluster.RemoveMaintenance(ctx, &schedv1.RemoveMaintenanceRequest{Name: args[0]}); err != nil {
				return err
			}
			return app.confirm(render.Object{{Key: "name", Value: args[0]}}, "maintenance %s is removed", args[0])
		}),
	}
}
