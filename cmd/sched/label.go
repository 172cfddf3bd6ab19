package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newNodeLabelCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "label NAME KEY=VALUE...",
		Short:   "Say where a node is, or what it is for; KEY= removes a label",
		Example: "  sched node label gpu-07 rack=a switch=s1",
		Args:    arguments("NAME", "KEY=VALUE..."),
		RunE: app.online(func(ctx context.Context, args []string) error {
			request := &schedv1.LabelNodeRequest{Name: args[0], Labels: map[string]string{}}
			for _, pair := range args[1:] {
				key, value, paired := strings.Cut(pair, "=")
				if !paired {
					return fmt.Errorf("%q is not a label such as rack=a; to remove one, write rack=", pair)
				}
				request.Labels[key] = value
			}
			resp, err := app.cluster.LabelNode(ctx, request)
			if err != nil {
				return err
			}
			return app.confirm(resp.GetNode(), "node %s has %s", args[0], cmp.Or(render.Labels(resp.GetNode()), "no labels"))
		}),
	}
}
