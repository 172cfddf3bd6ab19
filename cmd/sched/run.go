package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/dev"
	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/cmd/sched/internal/transfer"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

func newRunCommand(app *app) *cobra.Command {
	var options jobOptions
	var throwaway bool
	cmd := &cobra.Command{
		Use:   "run [flags] JOB.yaml | -- COMMAND...",
		Short: "Run a job: show its output, fetch its files, and exit with its code",
		Long: `Run a job: show its output, fetch its files, and exit with its code.
Ctrl-C cancels the job, and a second one leaves without waiting. A lost connection cancels nothing.`,
		Example: `  sched run --dev -- echo hello
  sched run job.yaml
  sched run --nodes 4 --gpus 8 --files . -- torchrun train.py`,
		RunE: func(cmd *cobra.Command, args []string) error {
			job, err := options.load(app, cmd, args)
			if err != nil {
				return err
			}
			stay, release := untilLeft(cmd.Context())
			defer release()
			if !throwaway {
				if err := app.connect(); err != nil {
					return err
				}
			} else {
				stop, err := app.startThrowaway(cmd.Context(), job.spec, options.pluginDir)
				if err != nil {
					return err
				}
				defer stop()
			}
			return runJob(cmd.Context(), stay, app, job, throwaway)
		},
	}
	cmd.Flags().BoolVar(&throwaway, "dev", false, "run on a throwaway cluster on this machine, made to fit the job")
	options.register(cmd)
	return cmd
}

// untilLeft gives a context that outlasts the first interrupt. It ends at the
// second, or when the terminal hangs up, so that cleaning up still happens.
func untilLeft(parent context.Context) (stay context.Context, release func()) {
	stay, leave := context.WithCancel(context.WithoutCancel(parent))
	interrupts, hangUps := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(hangUps, syscall.SIGHUP)
	}
	// A closed pipe is then a failed write, and not the end of the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		defer leave()
		defer signal.Stop(interrupts) // so that a third ends the process at once
		defer signal.Stop(hangUps)
		for range 2 {
			select {
			case <-interrupts:
			case <-hangUps:
				return
			case <-stay.Done():
				return
			}
		}
	}()
	return stay, leave
}

// startThrowaway connects to a new cluster, which ctx interrupts only while it starts.
func (a *app) startThrowaway(ctx context.Context, spec *schedv1.JobSpec, pluginDir string) (stop func(), err error) {
	if spec.GetHold() || len(spec.GetAfter()) > 0 {
		return nil, errors.New("on a throwaway cluster the job is alone, and hold or after would keep it from starting; remove them, or --dev")
	}
	backends, err := backendCommands(pluginDir)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	log := slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	config, stopCluster, err := dev.Throwaway(life, spec, backends, log)
	if err != nil {
		end()
		return nil, err
	}
	stop = func() {
		a.close()
		stopCluster()
		end()
	}
	cluster, err := client.New(config)
	if err != nil {
		stop()
		return nil, err
	}
	a.use(cluster)
	return stop, nil
}

// runJob sees a job through. The end of interrupt cancels it; the end of stay leaves it as it is.
func runJob(interrupt, stay context.Context, app *app, local *localJob, throwaway bool) error {
	ref, err := app.launch(interrupt, stay, local)
	if err != nil {
		return err
	}
	if !throwaway {
		app.notef("submitted job %d", ref.GetId())
	}
	cancelled := make(chan struct{})
	spare := context.AfterFunc(interrupt, func() {
		defer close(cancelled)
		app.notef("\ncancelling job %d; press Ctrl-C again to leave without waiting", ref.GetId())
		app.abandon(stay, ref)
	})
	job, err := app.follow(stay, ref)
	if !spare() {
		<-cancelled
	}
	if err != nil {
		if stay.Err() == nil && !errors.Is(err, syscall.EPIPE) {
			app.notef("%s", explain(err))
		}
		if !throwaway {
			app.notef("job %d may still be running: see sched status %[1]d, or sched logs -f %[1]d", ref.GetId())
		}
		if stay.Err() != nil {
			return exitCode(exitInterrupted)
		}
		return exitCode(exitFailure)
	}
	return app.conclude(stay, local, job)
}

// launch ships and submits. An interrupt does not break off the submit itself,
// which would leave a job behind whose id nobody knows.
func (a *app) launch(interrupt, stay context.Context, job *localJob) (*schedv1.JobRef, error) {
	if err := a.ship(interrupt, job); err != nil {
		return nil, err
	}
	if err := interrupt.Err(); err != nil {
		return nil, err
	}
	ref, err := a.submit(stay, job, "")
	if errors.Is(err, client.ErrOutcomeUnknown) {
		a.notef("%s\nLook for it with sched jobs.", explain(err))
		return nil, exitCode(exitFailure)
	}
	return ref, err
}

// abandon cancels a job, and says so if it cannot.
func (a *app) abandon(ctx context.Context, ref *schedv1.JobRef) {
	if _, err := a.cluster.CancelJob(ctx, &schedv1.CancelJobRequest{Job: ref}); err != nil {
		a.notef("job %d may not be cancelled (%s); try sched cancel %[1]d", ref.GetId(), explain(err))
	}
}

// follow shows a job's output until it has ended.
func (a *app) follow(ctx context.Context, ref *schedv1.JobRef) (*schedv1.Job, error) {
	defer a.reportWaiting(ctx, ref)()
	if err := a.mergeLogs(ctx, &schedv1.StreamLogsRequest{Job: ref, Follow: true}, a.jobOutput()); err != nil {
		return nil, err
	}
	return a.getJob(ctx, ref, ended)
}

// reportWaiting says what a job waits for, until it runs. A job that starts at once costs no call.
func (a *app) reportWaiting(ctx context.Context, ref *schedv1.JobRef) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for pause, said := time.Second, ""; ; pause = min(2*pause, 30*time.Second) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			job, err := a.getJob(ctx, ref, asItStands)
			if job.GetState() >= running {
				return
			} else if err == nil && job.GetState() == schedv1.JobState_JOB_STATE_QUEUED && render.Outcome(job) != said {
				said = render.Outcome(job)
				a.notef("%s", said)
			}
		}
	}()
	return stop
}

// conclude brings back the results of an ended job, and gives its exit status.
func (a *app) conclude(ctx context.Context, local *localJob, job *schedv1.Job) error {
	err := a.bringBack(ctx, local, job)
	var evidence string
	if local.spec.GetPlan() != "" && len(job.GetEvidence()) > 0 {
		evidence = render.Evidence(job.GetEvidence())
	}
	err = errors.Join(err, a.print(job, evidence))
	if exitOf(job) == nil {
		return err
	}
	if err != nil {
		a.notef("%s", explain(err))
	}
	a.notef("%s", render.Outcome(job))
	return exitOf(job)
}

// bringBack puts a job's outputs where its author asked for them.
func (a *app) bringBack(ctx context.Context, local *localJob, job *schedv1.Job) error {
	fetched, err := a.download(ctx, job, transfer.Destination{Folder: local.folder, Outputs: local.spec.GetOutputs(), Trusted: true})
	if len(fetched.Written) > 0 {
		a.notef("fetched %s", render.Few(fetched.Written))
	}
	return err
}
