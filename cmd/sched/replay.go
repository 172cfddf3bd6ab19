package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/replay"
)

func newReplayCommand(app *app) *cobra.Command {
	return group("replay", "Try a policy on a trace, or on the cluster's history", newReplayPackCommand(app), newReplayQueueCommand(app))
}

// replayFlags are those of both kinds of replay.
type replayFlags struct {
	policy, plot string
	against      []string
	history      bool
}

func (f *replayFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.history, "history", false, "replay the cluster's own jobs on its own nodes, instead of files")
	flags.StringVar(&f.policy, "policy", "default", "the `POLICY`: default, best-fit, first-fit, easy or fifo")
	flags.StringSliceVar(&f.against, "against", nil, "also replay these `POLICIES`, to compare")
	flags.StringVar(&f.plot, "plot", "", "draw the result in `FILE`, as SVG")
}

// replayEach gives the policy's result, and then the others'.
func replayEach[R any](f *replayFlags, replay func(policy string) (R, error)) (results []R, err error) {
	policies := append([]string{f.policy}, f.against...)
	for i, policy := range policies {
		if slices.Contains(policies[:i], policy) {
			continue
		}
		result, err := replay(policy)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// saveIfAsked writes a file whole, if a flag has named one.
func saveIfAsked(path string, write func(io.Writer) error) error {
	var content bytes.Buffer
	if path == "" {
		return nil
	} else if err := write(&content); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o666)
}

// keepInputs refuses to write a result over one of the files that are read.
func keepInputs(inputs []string, outputs ...string) error {
	for _, output := range outputs {
		existing, err := os.Stat(output)
		for _, input := range inputs {
			if read, _ := os.Stat(input); err == nil && read != nil && read.Mode().IsRegular() && os.SameFile(existing, read) {
				return fmt.Errorf("%s is an input; name another file for the result", output)
			}
		}
	}
	return nil
}

func newReplayPackCommand(app *app) *cobra.Command {
	var flags replayFlags
	var nodes, pods, placements string
	var seeds []int64
	cmd := &cobra.Command{
		Use:     "pack",
		Short:   "Fill a cluster with jobs that never leave, and see how many cards go to waste",
		Example: "  sched replay pack --nodes nodes.csv --pods pods.csv --against best-fit,first-fit",
		Args:    arguments(),
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var w *replay.Workload
		switch err = keepInputs([]string{nodes, pods}, placements, flags.plot); {
		case err != nil:
		case flags.history != (nodes == "") || flags.history != (pods == ""):
			err = usageError(cmd, "give both --nodes and --pods, or else --history")
		case placements != "" && len(seeds) > 1:
			err = usageError(cmd, "--placements is for one order of arrival; choose it with --seed")
		case flags.history:
			w, err = app.history(cmd.Context(), 0)
		default:
			w, err = replay.ReadPods(nodes, pods)
		}
		if err != nil {
			return err
		}
		results, err := replayEach(&flags, func(policy string) (*replay.Packing, error) { return w.Pack(cmd.Context(), policy, seeds) })
		if err != nil {
			return err
		} else if err := saveIfAsked(placements, results[0].WritePlacements); err != nil {
			return err
		} else if err := saveIfAsked(flags.plot, func(out io.Writer) error { return replay.PlotPackings(out, results) }); err != nil {
			return err
		}
		return app.print(struct {
			*replay.Packing
			Against []*replay.Packing `json:"against"`
		}{results[0], results[1:]}, render.Packings(results))
	}
	cmd.Flags().StringVar(&nodes, "nodes", "", "a CSV `FILE` of sn,cpu_milli,memory_mib,gpu,model")
	cmd.Flags().StringVar(&pods, "pods", "", "a CSV `FILE` of name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec")
	flags.add(cmd)
	cmd.Flags().Int64SliceVar(&seeds, "seed", []int64{42, 43, 44, 45, 46, 47, 48, 49, 50, 51}, "the `SEEDS` of the orders of arrival")
	cmd.Flags().StringVar(&placements, "placements", "", "write each arrival to `FILE`, as pod,node,cards")
	return cmd
}

func newReplayQueueCommand(app *app) *cobra.Command {
	var flags replayFlags
	var trace, schedule string
	var nodes, cards int
	cmd := &cobra.Command{
		Use:     "queue",
		Short:   "Submit jobs at their times, and see how long they wait",
		Example: "  sched replay queue --trace jobs.csv --nodes 16 --against easy,fifo\n  sched replay queue --history --nodes 20",
		Args:    arguments(),
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var w *replay.Workload
		switch err = keepInputs([]string{trace}, schedule, flags.plot); {
		case err != nil:
		case flags.history != (trace == "") || !flags.history && !cmd.Flags().Changed("nodes"):
			err = usageError(cmd, "give both --trace and --nodes, or else --history")
		case flags.history && cmd.Flags().Changed("gpus"):
			err = usageError(cmd, "--gpus is for a trace; with --history the nodes have their own cards")
		case flags.history:
			w, err = app.history(cmd.Context(), nodes)
		default:
			w, err = replay.ReadTrace(trace, nodes, cards)
		}
		if err != nil {
			return err
		}
		results, err := replayEach(&flags, func(policy string) (*replay.Queueing, error) { return w.Queue(cmd.Context(), policy) })
		if err != nil {
			return err
		} else if err := saveIfAsked(schedule, results[0].WriteSchedule); err != nil {
			return err
		} else if err := saveIfAsked(flags.plot, func(out io.Writer) error { return replay.PlotQueueings(out, results) }); err != nil {
			return err
		}
		if refused := results[0].Refused; refused > 0 {
			app.notef("left out: %s that these nodes could never run", render.Count(refused, "job"))
		}
		return app.print(struct {
			*replay.Queueing
			Against []*replay.Queueing `json:"against"`
		}{results[0], results[1:]}, render.Queueings(results))
	}
	cmd.Flags().StringVar(&trace, "trace", "", "a CSV `FILE` of submit_s,duration_s,gpus, and perhaps limit_s and user")
	cmd.Flags().IntVar(&nodes, "nodes", 0, "the cluster has `N` nodes")
	cmd.Flags().IntVar(&cards, "gpus", 8, "each node has `N` cards")
	flags.add(cmd)
	cmd.Flags().StringVar(&schedule, "schedule", "", "write each job's start to `FILE`, as job,start_s,nodes")
	return cmd
}

// history fetches the cluster's nodes, queues and past jobs.
func (a *app) history(ctx context.Context, size int) (*replay.Workload, error) {
	if err := a.connect(); err != nil {
		return nil, err
	}
	var past []*schedv1.PastJob
	for request := (&schedv1.ListHistoryRequest{}); ; {
		page, err := a.cluster.ListHistory(ctx, request)
		if err != nil {
			return nil, err
		}
		past = append(past, page.GetJobs()...)
		if request.PageJob, request.PagePosition = page.GetNextPageJob(), page.GetNextPagePosition(); request.PageJob == 0 {
			break
		}
	}
	nodes, err := a.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	queues, err := a.cluster.ListQueues(ctx, &schedv1.ListQueuesRequest{})
	if err != nil {
		return nil, err
	}
	return replay.FromHistory(nodes, queues.GetQueues(), past, size)
}
