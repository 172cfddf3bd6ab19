package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newEvidenceCommand(app *app) *cobra.Command {
	request := &schedv1.ListEvidenceRequest{}
	node := &cobra.Command{
		Use:   "node NAME",
		Short: "Show a node's discoveries, qualifications, faults and recent runs",
		Example: `  sched evidence node gpu-07
  sched evidence node gpu-07 --supply memory-bytes-per-second`,
		Args: arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if request.Node = args[0]; args[0] == "" {
				return errors.New("the node's name is empty")
			}
			return app.showEvidence(ctx, request)
		}),
	}
	node.Flags().StringVar(&request.Device, "device", "", "only those of the device with this `ID`")
	node.Flags().StringVar(&request.Supply, "supply", "", "only those that back the supply of this `NAME` now")
	job := &cobra.Command{
		Use:   "job ID",
		Short: "Show what each attempt of a job found, on each node",
		Args:  arguments("ID"),
		RunE: app.onJob(func(ctx context.Context, ref *schedv1.JobRef) error {
			return app.showEvidence(ctx, &schedv1.ListEvidenceRequest{Job: ref})
		}),
	}
	return group("evidence", "Show the records behind supplies, withdrawals and runs", node, job)
}

func (a *app) showEvidence(ctx context.Context, request *schedv1.ListEvidenceRequest) error {
	resp, err := a.cluster.ListEvidence(ctx, request)
	if err != nil {
		return err
	}
	if omitted := resp.GetOmitted(); omitted > 0 {
		a.notef("%s did not fit; these are the latest", render.Count(omitted, "older record"))
	} else if len(resp.GetRecords()) == 0 && !a.json {
		a.notef("there is no record yet")
	}
	return a.print(resp.GetRecords(), render.Records(resp.GetRecords()))
}
