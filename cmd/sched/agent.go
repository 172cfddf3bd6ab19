package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sched/sched/agent"
	"github.com/sched/sched/cmd/sched/internal/render"
)

func newAgentCommand(app *app) *cobra.Command {
	var config agent.Config
	var pluginDir string
	cmd := &cobra.Command{
		Use:   "agent --data DIR",
		Short: "Make this host a node of a cluster",
		Args:  arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if config.Data == "" {
				return usageError(cmd, "--data is missing")
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			if config.Backends, err = backendCommands(pluginDir); err != nil {
				return err
			}
			config.Join, config.Shim, config.Log = joinToken(config.Join), []string{self, "shim"}, app.logger(slog.LevelInfo)
			config.Ready = func() { _ = app.confirm(render.Object{{Key: "ready", Value: true}}, "The node is ready.") } // the agent runs, read or not
			return agent.Run(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Data, "data", "", "keep the node's identity and its tasks' files in `DIR`")
	flags.StringVar(&config.Join, "join", "", "a `TOKEN` of the role agent, the first time only (default $SCHED_JOIN)")
	flags.StringVar(&config.Name, "name", "", "the node's `NAME` (default the host's)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `ADDR` at which other ranks reach this node (default the one on the route to the servers)")
	flags.StringVar(&config.Interface, "interface", "", "the network interface, by `NAME`, for traffic between ranks")
	flags.StringVar(&config.Devices, "devices", "", "modelled cards as `PROFILE:COUNT`, such as sm86:2,sm90:1, or none (default the host's cards)")
	flags.IntVar(&config.CPUs, "cpus", 0, "offer `N` CPUs (default all)")
	flags.StringVar(&pluginDir, "plugin-dir", "", "also run the backends in `DIR`")
	flags.StringSliceVar(&config.ServeUsers, "serve-user", nil, "run the jobs of this `USER` only, or of * for all; repeats (default all for root, else your own)")
	flags.StringVar(&config.Prolog, "prolog", "", "run this `PROGRAM` before each attempt; its failure drains the node")
	flags.StringVar(&config.Epilog, "epilog", "", "run this `PROGRAM` after each attempt")
	flags.StringArrayVar(&config.Checks, "check", nil, "run this `PROGRAM` whenever the host is qualified; its failure drains the node; repeats")
	flags.BoolVar(&config.NoJoinCheck, "no-join-check", false, "take jobs without first qualifying a host or card that is new or has changed")
	return cmd
}

func newShimCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:                "shim",
		Short:              "Watch over one task, for the agent that started it",
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			signal.Reset(os.Interrupt, syscall.SIGTERM)
			return exitCode(agent.ShimMain(args))
		},
	}
}
