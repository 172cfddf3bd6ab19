package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

// How long a node gets to put an ailment into effect.
const ailPatience = 30 * time.Second

var ailments = map[string]schedv1.Ailment{
	"slow": schedv1.Ailment_AILMENT_SLOW, "wrong": schedv1.Ailment_AILMENT_WRONG, "broken": schedv1.Ailment_AILMENT_BROKEN,
	"absent": schedv1.Ailment_AILMENT_ABSENT, "well": schedv1.Ailment_AILMENT_UNSPECIFIED,
}

func newNodeAilCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "ail NAME DEVICE slow|wrong|broken|absent|well",
		Short:   "Make a modelled device ill, to see what the cluster does about it",
		Example: "  sched node ail node-1 sm86-0 wrong",
		Args:    arguments("NAME", "DEVICE", "AILMENT"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			name, id := args[0], args[1]
			ailment, known := ailments[args[2]]
			if !known {
				return fmt.Errorf("%q is not one of slow, wrong, broken, absent and well", args[2])
			}
			if _, err := app.cluster.AfflictDevice(ctx, &schedv1.AfflictDeviceRequest{Node: name, Device: id, Ailment: ailment}); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, ailPatience)
			defer cancel()
			node, err := app.awaitNode(ctx, name, func(n *schedv1.Node) bool {
				devices := n.GetDevices()
				if ailment == schedv1.Ailment_AILMENT_ABSENT {
					devices = n.GetMissing()
				}
				return slices.ContainsFunc(devices, func(d *schedv1.Device) bool {
					return d.GetId() == id && d.GetAilment() == ailment && d.GetFailed() == (ailment == schedv1.Ailment_AILMENT_BROKEN)
				})
			})
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return fmt.Errorf("node %s has not made %s %s within %v; its agent's log says why", name, id, args[2], ailPatience)
			} else if err != nil {
				return err
			}
			return app.confirm(node, "device %s of node %s is %s", id, name, args[2])
		}),
	}
}

// awaitNode asks about a node until it is as wanted, or is down.
func (a *app) awaitNode(ctx context.Context, name string, wanted func(*schedv1.Node) bool) (*schedv1.Node, error) {
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, 2*time.Second) {
		resp, err := a.cluster.ListNodes(ctx, &schedv1.ListNodesRequest{Name: name})
		if err != nil {
			return nil, err
		}
		if node := resp.GetNodes()[0]; wanted(node) {
			return node, nil
		} else if node.GetState() == schedv1.NodeState_NODE_STATE_DOWN {
			return nil, fmt.Errorf("node %s is down; it will do so once it is back", name)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// qualifyNode has a node of the cluster checked, and shows the records.
func (a *app) qualifyNode(ctx context.Context, request *schedv1.QualifyNodeRequest, wait bool) error {
	name := request.GetName()
	if _, err := a.cluster.QualifyNode(ctx, request); err != nil {
		return err
	} else if !wait {
		return a.confirm(render.Object{{Key: "name", Value: name}}, "node %s is being qualified; sched node show %s shows how far it is", name, name)
	}
	asked := func(id string) bool {
		return len(request.GetDevices()) == 0 || slices.Contains(request.GetDevices(), id)
	}
	told := false
	node, err := a.awaitNode(ctx, name, func(n *schedv1.Node) bool {
		pending, busy := asked("") && n.GetQualifying() != "", []string(nil)
		for _, d := range n.GetDevices() {
			if asked(d.GetId()) && d.GetQualifying() != "" {
				if pending = true; d.GetUsedMilli() > 0 {
					busy = append(busy, d.GetId())
				}
			}
		}
		if len(busy) > 0 && !told {
			told = true
			a.notef("waiting for the jobs on %s to end; after Ctrl-C the checks are still made", render.Few(busy))
		}
		return !pending
	})
	if err != nil {
		return err
	}
	resp, err := a.cluster.ListEvidence(ctx, &schedv1.ListEvidenceRequest{Node: name, Latest: true})
	if err != nil {
		return err
	}
	records := slices.DeleteFunc(resp.GetRecords(), func(r *schedv1.EvidenceRecord) bool { return !asked(strings.Join(r.GetDevices(), "")) })
	if err := a.print(records, render.Records(records)); err != nil {
		return err
	}
	var unfit []string
	for _, r := range records {
		if r.GetOutcome() > schedv1.Outcome_OUTCOME_PASSED {
			unfit = append(unfit, render.Subject(r))
		}
	}
	for _, d := range node.GetMissing() {
		if asked(d.GetId()) {
			unfit = append(unfit, d.GetId()+", which has vanished")
		}
	}
	if len(unfit) > 0 {
		return fmt.Errorf("not qualified on node %s: %s", name, render.Few(unfit))
	}
	return nil
}
