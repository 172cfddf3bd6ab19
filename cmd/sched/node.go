package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newNodesCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "nodes",
		Short: "List the nodes, with what is booked of what they have",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			nodes, err := app.listNodes(ctx)
			if err != nil {
				return err
			}
			err = app.print(nodes, render.Nodes(nodes))
			if len(nodes) == 0 && !app.json {
				app.notef("no node has joined yet; on each host, run sched agent --join with a token from sched token create --role agent")
			}
			return err
		}),
	}
}

func (a *app) listNodes(ctx context.Context) (nodes []*schedv1.Node, err error) {
	for request := (&schedv1.ListNodesRequest{}); ; {
		page, err := a.cluster.ListNodes(ctx, request)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, page.GetNodes()...)
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return nodes, nil
		}
	}
}

func newNodeCommand(app *app) *cobra.Command {
	return group("node", "Look at one node, or take it out of service", newNodeShowCommand(app),
		newNodeLabelCommand(app), newNodeDrainCommand(app), newNodeResumeCommand(app), newNodeRemoveCommand(app), newQualifyCommand(app), newNodeAilCommand(app))
}

func newNodeShowCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show NAME",
		Short: "Show a node's devices and supplies, and what it cannot enforce",
		Args:  arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if args[0] == "" {
				return errors.New("the node's name is empty")
			}
			resp, err := app.cluster.ListNodes(ctx, &schedv1.ListNodesRequest{Name: args[0]})
			if err != nil {
				return err
			} else if len(resp.GetNodes()) == 0 {
				return fmt.Errorf("there is no node %q; sched nodes lists them", args[0])
			}
			return app.print(resp.GetNodes()[0], render.Node(resp.GetNodes()[0]))
		}),
	}
}

func newNodeDrainCommand(app *app) *cobra.Command {
	request := &schedv1.DrainNodeRequest{Drain: true}
	cmd := &cobra.Command{
		Use: "drain NAME", Short: "Place no more jobs on a node, and let those there finish",
		Args: arguments("NAME"), RunE: app.drain(request),
	}
	cmd.Flags().StringVar(&request.Reason, "reason", "", "the `TEXT` that listings show")
	return cmd
}

func newNodeResumeCommand(app *app) *cobra.Command {
	request := &schedv1.DrainNodeRequest{}
	cmd := &cobra.Command{
		Use: "resume NAME", Short: "Let a drained node take jobs again",
		Args: arguments("NAME"), RunE: app.drain(request),
	}
	cmd.Flags().StringSliceVar(&request.Devices, "device", nil, "instead, return the withdrawn device with this `ID` to service unchecked; repeats")
	return cmd
}

func (a *app) drain(request *schedv1.DrainNodeRequest) func(*cobra.Command, []string) error {
	return a.online(func(ctx context.Context, args []string) error {
		request.Name = args[0]
		resp, err := a.cluster.DrainNode(ctx, request)
		if err != nil {
			return err
		}
		if len(request.GetDevices()) > 0 {
			return a.confirm(resp.GetNode(), "no longer withdrawn on node %s: %s", args[0], render.Few(request.GetDevices()))
		}
		return a.confirm(resp.GetNode(), "node %s is %s", args[0], render.Word(resp.GetNode().GetState()))
	})
}

func newNodeRemoveCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Forget a node and its key, which frees its name",
		Args:  arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if _, err := app.cluster.RemoveNode(ctx, &schedv1.RemoveNodeRequest{Name: args[0]}); err != nil {
				return err
			}
			return app.confirm(render.Object{{Key: "name", Value: args[0]}}, "node %s is removed", args[0])
		}),
	}
}
