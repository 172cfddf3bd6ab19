package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

// giveBackTime bounds the cancel of a shell's job after its terminal has hung up.
const giveBackTime = 5 * time.Second

func newShellCommand(app *app) *cobra.Command {
	options := jobOptions{interactive: true}
	cmd := &cobra.Command{
		Use:   "shell [flags] [-- COMMAND...]",
		Short: "Open a shell on fresh cards",
		Long:  "Queue a job, and open a shell, or run a command, on its first node. The job ends with the shell, and frees its cards.",
		Example: `  sched shell --gpus 1 --time 2h
  sched shell --gpus 1 -- python`,
	}
	terminal := terminalFlag(app, cmd)
	options.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		job, err := options.load(app, cmd, args)
		if err != nil {
			return err
		}
		if err := app.connect(); err != nil {
			return err
		}
		stay, release := untilLeft(ctx)
		defer release()
		ref, err := app.launch(ctx, stay, job)
		if err != nil {
			return err
		}
		// Unlike run's job, this one is of no use once its user has gone.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		context.AfterFunc(stay, cancel)
		code, err := enter(ctx, app, &schedv1.ExecOpen{Job: ref, Command: args}, terminal())
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackTime)
			defer cancel()
			app.abandon(ctx, ref)
			return err
		}
		if len(job.spec.GetOutputs()) > 0 {
			done, err := app.getJob(ctx, ref, ended)
			if err == nil {
				err = app.bringBack(ctx, job, done)
			}
			if err != nil {
				return err
			}
		}
		return app.exitAs(ref, code)
	}
	return cmd
}

// enter waits for an interactive job to run, and runs its one command.
func enter(ctx context.Context, app *app, open *schedv1.ExecOpen, terminal bool) (int, error) {
	stop := app.reportWaiting(ctx, open.GetJob())
	job, err := app.getJob(ctx, open.GetJob(), running)
	stop()
	if err != nil {
		return 0, err
	} else if job.GetState() != running {
		return 0, errors.New(render.Outcome(job))
	}
	if tasks := job.GetTasks(); len(tasks) > 0 {
		app.notef("job %d runs on %s", job.GetId(), tasks[0].GetNode())
	}
	return app.exec(ctx, open, terminal)
}
