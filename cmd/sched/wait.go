package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newWaitCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "wait ID...",
		Short: "Wait for jobs to end, and exit with their code",
		Long:  "Wait until all of the jobs have ended, and exit with the code of the first named that did not succeed.",
		Args:  arguments("ID..."),
		RunE: app.online(func(ctx context.Context, args []string) error {
			refs, err := parseRefs(args)
			if err != nil {
				return err
			}
			// A mistyped id must not show only after hours of waiting for the ones before it.
			jobs := make([]*schedv1.Job, len(refs))
			for i := 1; i < len(refs); i++ {
				if jobs[i], err = app.getJob(ctx, refs[i], asItStands); err != nil {
					return err
				}
			}
			var exit error
			for i, ref := range refs {
				if jobs[i].GetState() < ended {
					if jobs[i], err = app.getJob(ctx, ref, ended); err != nil {
						return err
					}
				}
				if failed := exitOf(jobs[i]); failed != nil {
					app.notef("%s", render.Outcome(jobs[i]))
					exit = cmp.Or(exit, failed)
				}
			}
			return cmp.Or(app.print(jobs, ""), exit)
		}),
	}
}
