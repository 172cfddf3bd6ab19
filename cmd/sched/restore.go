package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/scheduler"
)

// onFolder makes a command that works on a server's data folder, with no cluster.
func onFolder(cmd *cobra.Command, usage string, run func(data string, args []string) error) *cobra.Command {
	data := cmd.Flags().String("data", "", usage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *data == "" {
			return usageError(cmd, "--data is missing")
		}
		return run(*data, args)
	}
	return cmd
}

func newRestoreCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE --data DIR", Short: "Make a new first server from a backup", Args: arguments("FILE")}
	name := cmd.Flags().String("name", "", "the new server's `NAME` (default the host's)")
	return onFolder(cmd, "the new server's `DIR`, which must be empty", func(data string, args []string) (err error) {
		backup := app.stdin
		if args[0] != "-" {
			if backup, err = os.Open(args[0]); err != nil {
				return err
			}
			defer backup.Close()
		}
		if err := scheduler.Restore(data, *name, bufio.NewReaderSize(backup, 1<<20)); err != nil {
			return fmt.Errorf("cannot restore %s: %w", args[0], err)
		}
		return app.confirm(render.Object{{Key: "data", Value: data}},
			"Restored. With every old server stopped, run sched server --data %s at the address of one of them.", data)
	})
}

func newRecoverCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "recover --data DIR", Short: "Make a stopped server the only one, after a majority is lost for good", Args: arguments()}
	return onFolder(cmd, "the surviving server's `DIR`", func(data string, _ []string) error {
		if err := scheduler.Recover(data); err != nil {
			return err
		}
		return app.confirm(render.Object{{Key: "data", Value: data}},
			"Recovered. Run sched server --data %s, and join the others again on empty folders.", data)
	})
}

func newVerifyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "verify --data DIR", Short: "Check that every server holds the same, sound state", Args: arguments()}
	return onFolder(cmd, "any server's `DIR`", func(data string, _ []string) error {
		replicas, err := scheduler.Verify(cmd.Context(), data)
		if replicas == nil {
			return err
		}
		return errors.Join(app.print(replicas, render.Table([]string{"NAME", "ENTRY", "DIGEST"}, replicas, func(r scheduler.Replica) []string {
			return []string{r.Name, fmt.Sprint(r.Index), cmp.Or(r.Digest, "-")}
		})), err)
	})
}

func newNATSConfigCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "nats-config OUT HOST:PORT... --data DIR", Short: "Write the files for an external NATS cluster", Args: arguments("OUT", "HOST:PORT...")}
	return onFolder(cmd, "any server's `DIR`", func(data string, args []string) error {
		files, err := scheduler.NATSFiles(data, args[1:])
		if err != nil {
			return err
		}
		if err := os.MkdirAll(args[0], 0o700); err != nil {
			return err
		}
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(args[0], name), content, 0o600); err != nil {
				return err
			}
		}
		return app.confirm(render.Object{{Key: "folder", Value: args[0]}},
			"Written to %s. Start each NATS server there with its own .conf, and then restart each sched server with --nats.", args[0])
	})
}
