package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

func newCheckCommand(app *app) *cobra.Command {
	var options jobOptions
	cmd := &cobra.Command{
		Use:   "check [flags] JOB.yaml | -- COMMAND...",
		Short: "Show a job's demands against the cluster's supplies",
		Long:  "Show a job's demands against the cluster's supplies, without submitting it. A refusal exits 125.",
		RunE: func(cmd *cobra.Command, args []string) error {
			job, err := options.load(app, cmd, args)
			if err != nil {
				return err
			}
			if err := app.connect(); err != nil {
				return err
			}
			resp, err := app.cluster.Check(cmd.Context(), &schedv1.CheckRequest{Spec: job.spec})
			if err != nil {
				return err
			}
			return printVerdict(app, job.spec, resp)
		},
	}
	options.register(cmd)
	return cmd
}

func printVerdict(app *app, spec *schedv1.JobSpec, verdict *schedv1.CheckResponse) error {
	demands, refusal := jobspec.Demands(spec), verdict.GetRefusal()
	alternatives := make([][]*schedv1.Demand, len(demands))
	for i := range demands {
		alternatives[i] = schedv1.FromDemands(demands[i])
	}
	result := render.Object{
		{Key: "admitted", Value: refusal == nil},
		{Key: "refusal", Value: refusal},
		{Key: "alternatives", Value: alternatives},
		{Key: "matches", Value: verdict.GetMatches()},
		{Key: "preferred", Value: demandLists(spec.GetPreferred())},
		{Key: "doubt", Value: verdict.GetDoubt()},
	}
	if refusal == nil {
		_, _ = io.WriteString(app.stderr, render.Doubt(verdict.GetDoubt()))
		return app.print(result, render.Matches(verdict.GetMatches()))
	}
	if err := app.print(result, render.Demands(demands, refusal.GetDemand())+"\n"); err != nil {
		return err
	}
	_, _ = io.WriteString(app.stderr, render.Refusal(refusal))
	return exitCode(exitFailure)
}
