package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// localJob is a job that is checked and ready to submit, with the files that are still to be sent.
type localJob struct {
	spec    *schedv1.JobSpec
	folder  string // what its paths are relative to
	entries []archive.Entry
	// workFolder stands for the task's folder on this machine.
	workFolder string
}

// jobOptions are what run, submit, check and shell take to describe a job.
type jobOptions struct {
	settings    [][2]string // flag and value, in the order given
	pluginDir   string
	interactive bool
}

// keyFlag is the flag of one key of the job file. Its values are applied once the file is read.
type keyFlag struct {
	options *jobOptions
	key     jobspec.Key
}

func (f keyFlag) String() string { return "" }

func (f keyFlag) Set(value string) error {
	f.options.settings = append(f.options.settings, [2]string{f.key.Flag, value})
	return nil
}

func (f keyFlag) Type() string {
	if f.key.Bool {
		return "bool"
	}
	return "string"
}

func (o *jobOptions) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, key := range jobspec.Keys() {
		if flag := flags.VarPF(keyFlag{o, key}, key.Flag, "", key.Usage); key.Bool {
			flag.NoOptDefVal = "true"
		}
	}
	flags.StringVar(&o.pluginDir, "plugin-dir", "", "the `FOLDER` of further backends (default $SCHED_PLUGIN_DIR)")
	cmd.DisableFlagsInUseLine = true
}

// read takes the job from its file, its flags and its command.
func (o *jobOptions) read(cmd *cobra.Command, args []string) (*jobspec.File, error) {
	own, command := splitAtDash(cmd, args)
	file := jobspec.New()
	switch {
	case len(own) > 1 || len(own) == 1 && o.interactive:
		return nil, usageError(cmd, "a command goes after two dashes: "+dashed(cmd, args))
	case len(own) == 1:
		var err error
		if file, err = jobspec.Load(own[0]); err != nil {
			if !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(own[0])) {
				err = fmt.Errorf("%w\nIf it is a command, put two dashes before it: %s", err, dashed(cmd, args))
			}
			return nil, err
		}
	case len(command) == 0 && !o.interactive:
		return nil, usageError(cmd, "name a job file, or give a command after --")
	}
	for _, setting := range o.settings {
		if err := file.Set(setting[0], setting[1]); err != nil {
			return nil, err
		}
	}
	if file.Spec.Interactive = o.interactive; len(command) > 0 && !o.interactive {
		file.Spec.Command = command
	}
	return file, file.Inherit(os.Environ())
}

func dashed(cmd *cobra.Command, args []string) string {
	return cmd.CommandPath() + " -- " + shellquote.Join(args...)
}

// load reads a job, asks its backend what it demands, and lists its files. It needs no cluster.
func (o *jobOptions) load(app *app, cmd *cobra.Command, args []string) (*localJob, error) {
	file, err := o.read(cmd, args)
	if err != nil {
		return nil, err
	}
	inFile := func(err error) error {
		if err == nil || file.Path == "" {
			return err
		}
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	job := &localJob{spec: file.Spec, folder: filepath.Dir(file.Path)}
	if err := jobspec.Complete(job.spec); err != nil {
		return nil, inFile(err)
	}
	if job.workFolder = job.spec.GetFolder(); len(file.Files) > 0 {
		job.workFolder = job.folder
		if job.entries, err = archive.Select(job.folder, file.Files); err != nil {
			return nil, inFile(err)
		}
	}
	job.workFolder, _ = filepath.Abs(job.workFolder) // a job that needs the current folder is told below if that is gone
	if err := job.derive(cmd.Context(), app, file.Path, o.pluginDir); err != nil {
		return nil, err
	}
	switch ships := len(file.Files) > 0 || len(job.entries) > 0; {
	case ships && job.spec.GetFolder() != "":
		return nil, inFile(errors.New("folder is for a job that ships no files, and this one runs in a fresh folder with its own; remove folder"))
	case !ships && job.spec.GetFolder() == "" && job.spec.GetPlan() == "":
		if job.spec.Folder, err = os.Getwd(); err != nil {
			return nil, fmt.Errorf("the job is to run in the current folder, which cannot be found: %w", err)
		}
	}
	return job, inFile(jobspec.Complete(job.spec))
}

// derive adds what the backend makes of the job: demands, cards, and files to send and to fetch.
func (j *localJob) derive(ctx context.Context, app *app, source, pluginDir string) error {
	derived, err := inspect(ctx, &backendv1.InspectRequest{Spec: j.spec, Folder: j.folder, WorkFolder: j.workFolder, Source: source}, pluginDir, app.stderr)
	if err != nil {
		return err
	}
	app.warn(derived.GetWarnings())
	j.spec.Alternatives = derived.GetAlternatives()
	j.spec.Outputs = append(j.spec.Outputs, derived.GetFetch()...)
	if derived.GetPlan() != "" {
		j.spec.Plan = derived.GetPlan()
	}
	if j.spec.GpuMilli == 0 {
		j.spec.GpuMilli = derived.GetGpuMilli()
	}
	// First, so that a plan's input wins over a link of the same name among the files.
	inputs := make([]archive.Entry, len(derived.GetSend()))
	for i, shipment := range derived.GetSend() {
		if inputs[i], err = archive.File(shipment.GetSource(), shipment.GetName()); err != nil {
			return err
		}
	}
	j.entries = append(inputs, j.entries...)
	return j.inspectBinaries(ctx, app, derived.GetBinaries(), pluginDir)
}

// parseRefs reads all ids before anything is done to the first.
func parseRefs(args []string) ([]*schedv1.JobRef, error) {
	refs := make([]*schedv1.JobRef, len(args))
	for i, arg := range args {
		var err error
		if refs[i], err = jobspec.ParseRef(arg); err != nil {
			return nil, err
		}
	}
	return refs, nil
}

// getJob answers once the job has reached a state. JOB_STATE_UNSPECIFIED does not wait.
func (a *app) getJob(ctx context.Context, ref *schedv1.JobRef, waitFor schedv1.JobState) (*schedv1.Job, error) {
	resp, err := a.cluster.GetJob(ctx, &schedv1.GetJobRequest{Job: ref, WaitFor: waitFor})
	return resp.GetJob(), err
}

// onJob makes the RunE of a command whose first argument is a job's id.
func (a *app) onJob(run func(ctx context.Context, ref *schedv1.JobRef) error) func(*cobra.Command, []string) error {
	return a.online(func(ctx context.Context, args []string) error {
		ref, err := jobspec.ParseRef(args[0])
		if err != nil {
			return err
		}
		return run(ctx, ref)
	})
}

// The states to wait for. The three final ones count as one.
const (
	asItStands = schedv1.JobState_JOB_STATE_UNSPECIFIED
	running    = schedv1.JobState_JOB_STATE_RUNNING
	ended      = schedv1.JobState_JOB_STATE_SUCCEEDED
)

// exitOf gives the exit status that stands for an ended job. Only success is nil.
func exitOf(job *schedv1.Job) error {
	switch code := job.GetExitCode(); {
	case job.GetState() == schedv1.JobState_JOB_STATE_SUCCEEDED:
		return nil
	case code > 0 && code < 256:
		return exitCode(code)
	case job.GetState() == schedv1.JobState_JOB_STATE_CANCELLED:
		return exitCode(exitInterrupted)
	}
	return exitCode(exitFailure)
}
