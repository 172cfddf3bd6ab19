package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/client"
)

// app is what every command shares: the streams, --json and the cluster.
type app struct {
	stdin          *os.File
	stdout, stderr io.Writer
	json           bool

	cluster *client.Client // set by connect or use
}

// printJSON prints a result in the form that scripts rely on.
func (a *app) printJSON(v any) error { return render.JSON(a.stdout, v) }

// print prints a result: v with --json, and otherwise its text.
func (a *app) print(v any, text string) error {
	if a.json {
		return a.printJSON(v)
	} else if text == "" {
		return nil
	}
	_, err := io.WriteString(a.stdout, text)
	return err
}

// confirm reports a change: v with --json, and otherwise a note.
func (a *app) confirm(v any, format string, args ...any) error {
	if a.json {
		return a.printJSON(v)
	}
	a.notef(format, args...)
	return nil
}

// notef writes a line of progress or warning, which is no part of the result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, render.Lines(fmt.Sprintf(format, args...)))
}

// connect opens the cluster of the user's config file.
func (a *app) connect() error {
	path, err := client.DefaultConfigPath()
	if err != nil {
		return err
	}
	cluster, err := client.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("not logged in: there is no %s\n"+
			"Run sched login TOKEN, or set SCHED_CONFIG to a cluster's admin.yaml. To try a job with no cluster, use sched run --dev", path)
	} else if err != nil {
		return err
	}
	a.use(cluster)
	return nil
}

func (a *app) use(cluster *client.Client) {
	cluster.OnOutage = func(err error) { a.notef("%v; still trying", err) }
	a.cluster = cluster
}

func (a *app) close() {
	if a.cluster != nil {
		a.cluster.Close()
	}
}

// online makes the RunE of a command that needs the cluster.
func (a *app) online(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return run(cmd.Context(), args)
	}
}

// jobOutput is where run and exec put what a job prints. With --json, stdout is kept for the result.
func (a *app) jobOutput() io.Writer {
	if a.json {
		return a.stderr
	}
	return a.stdout
}

// progress is where progress bars go, or nil if nobody is watching.
func (a *app) progress() io.Writer {
	if isTerminal(a.stderr) {
		return a.stderr
	}
	return nil
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
