package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/cmd/sched/internal/transfer"
	"github.com/sched/sched/protocol/schedv1"
)

func newFetchCommand(app *app) *cobra.Command {
	var folder string
	var nodeRank uint32
	var checkpoint bool
	cmd := &cobra.Command{
		Use:   "fetch ID",
		Short: "Copy a job's outputs to this machine",
		Long:  "Copy a job's outputs to this machine, replacing older ones, and print their paths. Each element of an array gets a folder, such as 17_3.",
		Args:  arguments("ID"),
	}
	cmd.RunE = app.onJob(func(ctx context.Context, ref *schedv1.JobRef) error {
		job, err := app.getJob(ctx, ref, asItStands)
		if err != nil {
			return err
		}
		me, err := app.cluster.WhoAmI(ctx, &schedv1.WhoAmIRequest{})
		if err != nil {
			return err
		}
		own := me.GetUser() == job.GetOwner()
		if !own && me.GetRole() != schedv1.Role_ROLE_ADMIN {
			return fmt.Errorf("job %s belongs to %s; only its owner and admins may fetch its outputs", render.ID(job), job.GetOwner())
		}
		prepare := checkFetchable
		if checkpoint {
			prepare = checkpointAsOutputs
		}
		if err := prepare(job); err != nil {
			return err
		}
		if cmd.Flags().Changed("node-rank") {
			job.Outputs = slices.DeleteFunc(job.Outputs, func(a *schedv1.OutputArchive) bool { return a.GetNodeRank() != nodeRank })
			if len(job.Outputs) == 0 {
				return fmt.Errorf("job %s has no outputs from node rank %d", render.ID(job), nodeRank)
			}
		}
		to := transfer.Destination{Folder: cmp.Or(folder, "."), Outputs: job.GetSpec().GetOutputs(), Trusted: own && folder == ""}
		fetched, err := app.download(ctx, job, to)
		if err != nil {
			return err
		}
		var list strings.Builder
		for _, path := range fetched.Written {
			list.WriteString(render.Line(path) + "\n")
		}
		return app.print(render.Object{{Key: "files", Value: fetched.Written}, {Key: "missing", Value: fetched.Missing}}, list.String())
	})
	cmd.Flags().StringVarP(&folder, "output", "o", "", "put everything beneath this `FOLDER` (default: the current one)")
	cmd.Flags().Uint32Var(&nodeRank, "node-rank", 0, "only the outputs of the job's node `N`, counted from 0")
	cmd.Flags().BoolVar(&checkpoint, "checkpoint", false, "copy the last saved checkpoint folder instead, also while the job runs")
	return cmd
}

// checkpointAsOutputs puts a job's checkpoint in the place of its outputs.
func checkpointAsOutputs(job *schedv1.Job) error {
	switch {
	case job.GetElements() != nil:
		return fmt.Errorf("job %s is an array, and each element has its own checkpoint; name one", render.ID(job))
	case job.GetCheckpoint() == nil:
		return fmt.Errorf("the servers hold no checkpoint of job %s; they keep none of a job that has succeeded, or where storage is shared", render.ID(job))
	}
	job.Spec.Outputs, job.Outputs = nil, []*schedv1.OutputArchive{{Blob: job.GetCheckpoint().GetBlob()}}
	return nil
}

func checkFetchable(job *schedv1.Job) error {
	switch {
	case len(job.GetOutputs()) > 0:
		return nil
	case len(job.GetSpec().GetOutputs()) == 0:
		return fmt.Errorf("job %s names no outputs; name them with outputs: in the job file, or with --outputs", render.ID(job))
	case job.GetState() < ended:
		return fmt.Errorf("job %s is %s, and its outputs come when it ends; wait for that with sched wait %[1]s", render.ID(job), render.Word(job.GetState()))
	}
	return fmt.Errorf("job %s left none of its outputs; see sched status %[1]s", render.ID(job))
}

// download fetches outputs, and warns of those that it could not give.
func (a *app) download(ctx context.Context, job *schedv1.Job, to transfer.Destination) (transfer.Fetched, error) {
	fetched, err := transfer.Fetch(ctx, a.cluster, job, to, a.progress())
	if len(fetched.Missing) > 0 && job.GetState() == schedv1.JobState_JOB_STATE_SUCCEEDED {
		a.notef("warning: the job left no %s", render.Few(fetched.Missing))
	}
	if len(fetched.Shadowed) > 0 {
		a.notef("several nodes sent %s; the first one's copy is kept, and sched fetch %s --node-rank N gets another's",
			render.Few(fetched.Shadowed), render.ID(job))
	}
	return fetched, err
}
