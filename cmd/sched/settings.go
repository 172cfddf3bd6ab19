package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

func newSettingsCommand(app *app) *cobra.Command {
	change := &schedv1.Settings{}
	var allowRoot bool
	cmd := &cobra.Command{
		Use:     "settings",
		Short:   "Show the cluster's settings, or change those given",
		Example: "  sched cluster settings --retention 30d --checkpoint-dir /shared/checkpoints",
		Args:    arguments(),
	}
	flags := cmd.Flags()
	cmd.RunE = app.online(func(ctx context.Context, _ []string) error {
		if flags.Changed("allow-root") {
			change.AllowRoot = &allowRoot
		}
		resp, err := app.cluster.Configure(ctx, &schedv1.ConfigureRequest{Change: change})
		if err != nil {
			return err
		}
		s := resp.GetSettings()
		return app.print(s, render.Table([]string{"SETTING", "VALUE"}, [][]string{
			{"node-grace", render.Duration(s.GetNodeGrace().AsDuration())},
			{"allow-root", fmt.Sprint(s.GetAllowRoot())},
			{"checkpoint-dir", cmp.Or(s.GetCheckpointDir(), "-")},
			{"retention", render.Duration(s.GetRetention().AsDuration())},
			{"retained-jobs", fmt.Sprint(s.GetRetainedJobs())},
			{"jobs-per-user", fmt.Sprint(s.GetJobsPerUser())},
			{"requests-per-second", fmt.Sprint(s.GetRequestsPerSecond())},
			{"auto-drain-percent", fmt.Sprint(s.GetAutoDrainPercent())},
			{"policy", s.GetPolicy()},
		}, func(row []string) []string { return row }))
	})
	flags.SortFlags = false
	durationFlag(cmd, &change.NodeGrace, "node-grace", "a node that is silent for this `DURATION` is lost")
	flags.BoolVar(&allowRoot, "allow-root", false, "let root agents run the jobs of the user root; --allow-root=false forbids it")
	flags.Func("checkpoint-dir", "a `FOLDER` on storage that every node shares, or '' for none", func(folder string) error {
		change.CheckpointDir = &folder
		return nil
	})
	durationFlag(cmd, &change.Retention, "retention", "keep ended jobs, with their logs and files, for this `DURATION`")
	countFlag(cmd, &change.RetainedJobs, "retained-jobs", "keep at most `N` ended jobs")
	countFlag(cmd, &change.JobsPerUser, "jobs-per-user", "a user may have `N` jobs that have not ended")
	countFlag(cmd, &change.RequestsPerSecond, "requests-per-second", "a user may make `N` requests a second")
	countFlag(cmd, &change.AutoDrainPercent, "auto-drain-percent", "failed checks and faults may keep `N` percent of the devices, and of the nodes, out of service")
	flags.Func("policy", "order and place jobs by this `POLICY`: default, or a baseline of sched replay", func(name string) error {
		change.Policy = &name
		return nil
	})
	return cmd
}

// durationFlag leaves its field unset unless the flag is given.
func durationFlag(cmd *cobra.Command, field **durationpb.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		d, err := jobspec.ParseDuration(text)
		*field = durationpb.New(d)
		return err
	})
}

// countFlag leaves its field unset unless the flag is given.
func countFlag(cmd *cobra.Command, field **uint32, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return fmt.Errorf("%q is not a whole number from 0 to %d", text, uint32(math.MaxUint32))
		}
		*field = new(uint32(n))
		return nil
	})
}
