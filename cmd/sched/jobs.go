package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newJobsCommand(app *app) *cobra.Command {
	request := &schedv1.ListJobsRequest{}
	cmd := &cobra.Command{
		Use:   "jobs",
		Short: "List the jobs that wait or run",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			var jobs []*schedv1.Job
			for {
				page, err := app.cluster.ListJobs(ctx, request)
				if err != nil {
					return err
				}
				jobs = append(jobs, page.GetJobs()...)
				if request.PageToken = page.GetNextPageToken(); request.PageToken == 0 {
					break
				}
			}
			err := app.print(jobs, render.Jobs(jobs, time.Now()))
			switch {
			case len(jobs) > 0 || app.json:
			case request.GetArray() != 0:
				app.notef("job %d is no array, or none of its elements has been placed", request.GetArray())
			case !request.GetAll():
				app.notef("no job waits or runs; --all lists the ended ones")
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&request.All, "all", "a", false, "list ended jobs too")
	cmd.Flags().StringVar(&request.Owner, "user", "", "only the jobs of the user `NAME`")
	cmd.Flags().Uint64Var(&request.Array, "array", 0, "list the elements of the array `ID` that have been placed")
	return cmd
}
