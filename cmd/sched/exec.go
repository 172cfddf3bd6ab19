package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/remote"
	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

func newExecCommand(app *app) *cobra.Command {
	open := &schedv1.ExecOpen{}
	cmd := &cobra.Command{
		Use:   "exec [flags] ID [-- COMMAND...]",
		Short: "Run a command, or a shell, inside a running job",
		Long:  "Run a command beside one rank of a running job, with its variables, folder and cards. With no command, open a shell.",
		Example: `  sched exec 17 -- nvidia-smi
  sched exec 17 --rank 3`,
		DisableFlagsInUseLine: true,
	}
	terminal := terminalFlag(app, cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		own, _ := splitAtDash(cmd, args)
		if len(own) > 1 {
			return usageError(cmd, fmt.Sprintf("a command goes after two dashes: %s %s -- %s ...", cmd.CommandPath(), own[0], own[1]))
		}
		return arguments("ID")(cmd, own)
	}
	cmd.RunE = app.online(func(ctx context.Context, args []string) (err error) {
		if open.Job, err = jobspec.ParseRef(args[0]); err != nil {
			return err
		}
		open.Command = args[1:]
		job, err := app.getJob(ctx, open.Job, asItStands)
		if job.GetState() == schedv1.JobState_JOB_STATE_STARTING {
			job, err = app.getJob(ctx, open.Job, running)
		}
		switch {
		case err != nil:
			return err
		case job.GetElements() != nil:
			return fmt.Errorf("job %s is an array; name one element, such as %[1]s_%d", args[0], jobspec.ArrayIndex(job.GetSpec().GetArray(), 0))
		case job.GetState() != running:
			return fmt.Errorf("exec needs a running job, and %s", render.Outcome(job))
		}
		code, err := app.exec(ctx, open, terminal())
		if err != nil {
			return err
		}
		return app.exitAs(open.Job, code)
	})
	cmd.Flags().Uint32Var(&open.Rank, "rank", 0, "run beside the task of rank `R` (default 0)")
	return cmd
}

// terminalFlag adds --tty, and tells whether the remote command is to have a terminal.
func terminalFlag(app *app, cmd *cobra.Command) func() bool {
	forced := cmd.Flags().BoolP("tty", "t", false, "give the command a terminal (default: if input and output are one); --tty=false never does")
	return func() bool {
		if cmd.Flags().Changed("tty") {
			return *forced
		}
		return isTerminal(app.stdin) && isTerminal(app.jobOutput())
	}
}

func (a *app) exec(ctx context.Context, open *schedv1.ExecOpen, terminal bool) (int, error) {
	return remote.Run(ctx, a.cluster, open, remote.Streams{In: a.stdin, Out: a.jobOutput(), Err: a.stderr, Terminal: terminal})
}

// exitAs passes on the exit code of a command that ran in a job.
func (a *app) exitAs(ref *schedv1.JobRef, code int) error {
	var exit error
	if code < 0 || code > 255 {
		exit = exitCode(exitFailure)
	} else if code > 0 {
		exit = exitCode(code)
	}
	return cmp.Or(a.print(render.Object{{Key: "id", Value: ref.GetId()}, {Key: "exit_code", Value: code}}, ""), exit)
}
