// Command sched is the scheduler's server, its agent and its command line.
// docs/cli.md is the reference.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
)

const (
	// exitFailure is for every failure of ours, so that scripts can tell it from a job's own code.
	exitFailure     = 125
	exitInterrupted = 130
)

// exitCode is an error that has been reported already, and only sets the exit status.
type exitCode int

func (e exitCode) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once

	app := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	err := newRootCommand(app).ExecuteContext(ctx)
	app.close()
	code, reported := errors.AsType[exitCode](err)
	switch {
	case err == nil || reported:
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		code = exitInterrupted
	default:
		app.notef("%s", explain(err))
		code = exitFailure
	}
	os.Exit(int(code))
}

// explain words an error without the RPC codes in it.
func explain(err error) string {
	text := err.Error()
	if coded, ok := errors.AsType[*connect.Error](err); ok && coded.Message() != "" {
		text = strings.Replace(text, coded.Error(), coded.Message(), 1)
	}
	return render.Lines(text)
}

func newRootCommand(app *app) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("sched", "Schedule jobs on a cluster of GPU hosts")
	root.Example = `  sched run --dev -- echo hello      # on a throwaway cluster
  sched login TOKEN
  sched run --nodes 2 --gpus 8 -- torchrun train.py`
	root.SilenceErrors, root.SilenceUsage = true, true
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetOut(app.stdout)
	root.SetErr(app.stderr)
	root.SetFlagErrorFunc(flagError)
	root.PersistentFlags().BoolVar(&app.json, "json", false, "print the result as JSON")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Start jobs:", newRunCommand(app), newSubmitCommand(app), newCheckCommand(app), newInspectCommand(app), newShellCommand(app))
	section("Follow and steer jobs:", newJobsCommand(app), newStatusCommand(app), newWhyCommand(app), newLogsCommand(app), newWaitCommand(app),
		newFetchCommand(app), newExecCommand(app), newCancelCommand(app), newHoldCommand(app), newReleaseCommand(app))
	section("Use and manage a cluster:", newLoginCommand(app), newNodesCommand(app), newNodeCommand(app),
		newEvidenceCommand(app), newQueueCommand(app), newUsageCommand(app), newMaintenanceCommand(app), newReplayCommand(app),
		newTokenCommand(app), newClusterCommand(app))
	section("Run a cluster:", newDevCommand(app), newServerCommand(app), newAgentCommand(app))
	root.AddCommand(newKernelCommand(app), newBackendCommand(), newShimCommand(app))
	return root
}
