package main

import (
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/scheduler"
)

func newServerCommand(app *app) *cobra.Command {
	var config scheduler.Config
	cmd := &cobra.Command{
		Use:   "server --data DIR",
		Short: "Run a server: found a cluster, or join one",
		Args:  arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config.Join, config.Log = joinToken(config.Join), app.logger(slog.LevelInfo)
			config.Ready = func(address string) {
				note := "The server is ready on " + address + "."
				admin := filepath.Join(config.Data, scheduler.AdminFile)
				if _, err := os.Stat(admin); err == nil {
					note += " To manage the cluster, set SCHED_CONFIG to " + admin + "."
				}
				_ = app.confirm(render.Object{{Key: "address", Value: address}}, "%s", note) // the server runs, read or not
			}
			return scheduler.Run(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Data, "data", "", "keep the server's state in `DIR`")
	flags.StringVar(&config.Listen, "listen", "", "serve the API on `HOST:PORT`; raft and NATS take the next three ports (default as last time, else :7420)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST` by which others reach this one (default as last time, else its address)")
	flags.StringVar(&config.Name, "name", "", "the server's `NAME` (default the host's)")
	flags.StringVar(&config.Join, "join", "", "a `TOKEN` of the role server, the first time only (default $SCHED_JOIN)")
	flags.StringSliceVar(&config.NATS, "nats", nil, "use the external NATS at `HOST:PORT,...`, or embedded (default as last time)")
	flags.StringVar(&config.Certificate, "tls-cert", "", "serve this PEM `FILE` to API clients that ask for a name in it")
	flags.StringVar(&config.Key, "tls-key", "", "the key of --tls-cert, a PEM `FILE`")
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", 0, "elect a new leader after this `DURATION` of silence (default 500ms)")
	return cmd
}

// joinToken also looks in the environment, which other users cannot read as they can a command line.
func joinToken(flag string) string {
	if flag != "" {
		return flag
	}
	defer os.Unsetenv("SCHED_JOIN") // not for backends and hooks
	return os.Getenv("SCHED_JOIN")
}
