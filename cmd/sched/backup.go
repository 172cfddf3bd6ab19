package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/jobspec"
)

func newBackupCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the running cluster's state to a file",
		Long: `Save the running cluster's state to a file, or with - to standard output.
A backup holds the cluster's keys, so only you can read the file. An older one is replaced once the new one is whole.`,
		Args: arguments("FILE"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if args[0] == "-" {
				if isTerminal(app.stdout) || app.json {
					return errors.New("a backup is neither text nor JSON; name a file for it")
				}
				return app.cluster.Backup(ctx, app.stdout)
			}
			size, err := backUp(ctx, app, args[0])
			if err != nil {
				return err
			}
			result := render.Object{{Key: "file", Value: args[0]}, {Key: "bytes", Value: size}}
			return app.confirm(result, "wrote %s (%s)", args[0], jobspec.FormatBytes(uint64(size)))
		}),
	}
}

func backUp(ctx context.Context, app *app, path string) (size int64, err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return 0, fmt.Errorf("%s is not a regular file; name one, or - for standard output", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return 0, fmt.Errorf("cannot write %s: %w", path, cause.Err)
	} else if err != nil {
		return 0, err
	}
	defer func() { _ = file.Cleanup() }() // it does nothing once the file is in place
	if err := app.cluster.Backup(ctx, file); err != nil {
		return 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), file.CloseAtomicallyReplace()
}
