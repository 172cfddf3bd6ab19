package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/plugins/nvidia"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

func newQualifyCommand(app *app) *cobra.Command {
	var options nvidia.QualifyOptions
	var local, oneCheck, noWait bool
	var folder string
	request := &schedv1.QualifyNodeRequest{}
	cmd := &cobra.Command{
		Use:   "qualify NAME | --local",
		Short: "Check a node's devices, network and scripts, or this host's card",
		Long: `With NAME, have a node of the cluster check itself, each device once it is free.
What is measured becomes supplies. A device that fails is withdrawn, and one that passes comes back.

With --local, check one card of this host with libcuda, and with the kernel driver with and without UVM.
Each check runs in stages, in its own process. None changes a setting of the card.`,
		Example: `  sched node qualify gpu-07
  sched node qualify --local --record records/
  sched node qualify --local --devices sm90:1`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch changed := cmd.Flags().Changed; {
			case oneCheck:
				return nvidia.ServeCheck(cmd.Context(), app.stdin, app.stdout)
			case local && (len(args) > 0 || changed("device") || noWait):
				return usageError(cmd, "NAME, --device and --no-wait are for a node of a cluster, and do not go with --local")
			case !local && slices.ContainsFunc([]string{"record", "card", "devices", "limit", "all-variants"}, changed):
				return usageError(cmd, "--record, --card, --devices, --limit and --all-variants go with --local; a node's device is named with --device")
			case !local && (len(args) != 1 || args[0] == ""):
				return usageError(cmd, "name one node, or give --local")
			case !local:
				request.Name = args[0]
				return app.online(func(ctx context.Context, _ []string) error { return app.qualifyNode(ctx, request, !noWait) })(cmd, args)
			case options.Limit <= 0:
				return fmt.Errorf("--limit is %s; it must be above zero", options.Limit)
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			options.Command = append(strings.Fields(cmd.CommandPath()), "--one-check")
			options.Command[0] = self
			return qualify(cmd, app, options, folder)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&request.Devices, "device", nil, "check only the node's device with this `ID`; repeats")
	flags.BoolVar(&noWait, "no-wait", false, "do not wait for the node's result")
	flags.BoolVar(&local, "local", false, "check this host, with no cluster")
	flags.StringVar(&folder, "record", "", "write the record, with its ioctl trace, into this `folder`")
	flags.StringVar(&options.Card, "card", "", "the `UUID` of the card to check (default: the first)")
	flags.StringVar(&options.Devices, "devices", "", "check a modelled card instead, such as sm90:1")
	flags.DurationVar(&options.Limit, "limit", nvidia.DefaultCheckLimit, "time limit of each check")
	flags.BoolVar(&options.AllVariants, "all-variants", false, "try every doubtful launch value, even if the defaults pass")
	flags.BoolVar(&oneCheck, "one-check", false, "")
	_ = flags.MarkHidden("one-check")
	return cmd
}

func qualify(cmd *cobra.Command, app *app, options nvidia.QualifyOptions, folder string) error {
	// Time on a card may be short, so a bad folder must not show only at the end.
	if folder != "" {
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
	}
	if !app.json {
		options.Progress = func(c nvidia.Check) { printCheck(app.stdout, c, options.Devices != "") }
	}
	record, stopped := nvidia.Qualify(cmd.Context(), options)
	if record == nil {
		return stopped
	}
	if folder != "" {
		path, err := record.Write(folder)
		if err != nil {
			return err
		}
		app.notef("wrote %s", path)
	}
	if !app.json {
		printCard(app.stdout, record)
	} else if err := app.printJSON(record); err != nil {
		return err
	}
	switch {
	case stopped != nil:
		return fmt.Errorf("stopped before all checks had run: %w", stopped)
	case record.Card.Fault != "":
		return fmt.Errorf("the card is not qualified: %s", record.Card.Fault)
	case !record.Qualified:
		return errors.New("no card is qualified: a check failed, or none could run")
	}
	return nil
}

func printCard(w io.Writer, r *nvidia.Record) {
	if r.WarmLaunchRatio > 0 {
		fmt.Fprintf(w, "a warm launch by uvm takes %.2f times as long as by cuda\n", r.WarmLaunchRatio)
	}
	if c := r.Card; c.Model != "" {
		fmt.Fprintf(w, "%s: sm_%d, %s, driver %s (%s)\n", c.Model, c.InstructionSet, jobspec.FormatBytes(c.MemoryBytes), c.DriverVersion, r.Evidence)
	}
}

func printCheck(w io.Writer, c nvidia.Check, modelled bool) {
	line := fmt.Sprintf("%-19s %s", strings.TrimSpace(c.Name+" "+c.Variant), c.Outcome)
	if c.WarmLaunchNanoseconds > 0 {
		line += fmt.Sprintf("; warm launch %s", time.Duration(c.WarmLaunchNanoseconds))
		if modelled {
			line += " (modelled)"
		}
	}
	if c.Model != "" {
		line += "; model: " + c.Model
	}
	fmt.Fprintln(w, line)
	for _, s := range c.Stages {
		if s.Detail != "" {
			fmt.Fprintf(w, "  %s: %s\n", s.Name, s.Detail)
		}
	}
}
