package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/logmux"
	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

// unfinishedLineDelay is how long a rank's unfinished line may wait for its end.
const unfinishedLineDelay = 250 * time.Millisecond

func newLogsCommand(app *app) *cobra.Command {
	var rank uint32
	request := &schedv1.StreamLogsRequest{}
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Print a job's output",
		Long:  "Print a job's output. One task's log comes byte for byte; those of several are merged in lines, each behind its rank.",
		Example: `  sched logs -f 17
  sched logs 17_3 --rank 0 --attempt 2`,
		Args: arguments("ID"),
	}
	cmd.RunE = app.onJob(func(ctx context.Context, ref *schedv1.JobRef) error {
		if request.Job = ref; cmd.Flags().Changed("rank") {
			request.Rank = &rank
		}
		if request.Rank != nil || request.GetAttempt() > 0 {
			job, err := app.getJob(ctx, ref, asItStands)
			if err := cmp.Or(err, checkSelection(job, request)); err != nil {
				return err
			}
		}
		if app.json {
			array := logmux.NewArray(app.stdout)
			return array.Close(app.cluster.Logs(ctx, request, array.Write))
		}
		return app.mergeLogs(ctx, request, app.stdout)
	})
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on until the job has ended, across its attempts")
	cmd.Flags().Uint32Var(&rank, "rank", 0, "only the task of rank `R`")
	cmd.Flags().Uint32Var(&request.Attempt, "attempt", 0, "only attempt `N`, counted from 1")
	return cmd
}

// checkSelection refuses a rank or an attempt that the job does not have, whose empty log would mislead.
func checkSelection(job *schedv1.Job, request *schedv1.StreamLogsRequest) error {
	ranks := job.GetSpec().GetNodes()
	if job.GetSpec().GetPerGpu() {
		ranks *= job.GetSpec().GetGpuMilli() / 1000
	}
	mayCome := job.GetElements() != nil || request.GetFollow() && job.GetState() < ended
	switch {
	case request.GetRank() >= ranks:
		return fmt.Errorf("job %s has no rank %d; it has %s, counted from 0", render.ID(job), request.GetRank(), render.Count(ranks, "rank"))
	case request.GetAttempt() > job.GetAttempt() && !mayCome:
		return fmt.Errorf("job %s has no attempt %d; it has made %s", render.ID(job), request.GetAttempt(), render.Count(job.GetAttempt(), "attempt"))
	}
	return nil
}

func (a *app) mergeLogs(ctx context.Context, request *schedv1.StreamLogsRequest, out io.Writer) error {
	merger := logmux.New(out, isTerminal(out), request, func(note string) { a.notef("%s", note) })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if request.GetFollow() {
		go func() {
			for tick := time.Tick(unfinishedLineDelay); ; merger.Tick() {
				select {
				case <-ctx.Done():
					return
				case <-tick:
				}
			}
		}()
	}
	return cmp.Or(a.cluster.Logs(ctx, request, merger.Write), merger.Close())
}
