package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/dev"
	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/scheduler"
)

func newDevCommand(app *app) *cobra.Command {
	var config dev.Config
	var pluginDir string
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole cluster on this machine, until interrupted",
		Args:  arguments(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Data == "" {
				cache, err := os.UserCacheDir()
				if err != nil {
					return fmt.Errorf("%w; name a folder with --data", err)
				}
				config.Data = filepath.Join(cache, "sched", "dev")
			}
			if config.Data, err = filepath.Abs(config.Data); err != nil {
				return err
			}
			if config.Backends, err = backendCommands(pluginDir); err != nil {
				return err
			}
			config.Log = app.logger(slog.LevelWarn)
			config.Ready = func(*client.Config) {
				path := filepath.Join(config.Data, scheduler.AdminFile)
				_ = app.confirm(render.Object{{Key: "config", Value: path}}, // the cluster runs, read or not
					"The cluster is ready. In another shell:\n  export SCHED_CONFIG=%s\n  sched run -- echo hello", shellquote.Join(path))
			}
			return dev.Run(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Data, "data", "", "keep the cluster in `DIR` (default sched/dev in your cache directory)")
	flags.StringVar(&config.Listen, "listen", dev.DefaultListen, "serve the API on `HOST:PORT`")
	flags.IntVar(&config.Nodes, "nodes", 1, "run `N` nodes")
	flags.StringVar(&config.Devices, "devices", "", "each node's modelled cards as `PROFILE:COUNT`, such as sm86:2,sm90:1, or none (default the host's cards, else sm86:1)")
	flags.IntVar(&config.CPUs, "cpus", 0, "each node offers `N` CPUs (default all the host's)")
	flags.StringVar(&pluginDir, "plugin-dir", "", "also run the backends in `DIR`")
	return cmd
}

// logger is for the commands that run until they are stopped.
func (a *app) logger(level slog.Level) *slog.Logger {
	if os.Getenv("SCHED_DEBUG") != "" {
		level = slog.LevelDebug
	}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.stderr, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
}
