package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sched/sched/plugins/nvidia"
	"github.com/sched/sched/protocol/jobspec"
)

func newQualifyCommand(app *app) *cobra.Command {
	var options nvidia.QualifyOptions
	var local, oneCheck bool
	var folder string
	cmd := &cobra.Command{
		Use:   "qualify --local",
		Short: "Check that this host's card runs plans",
		Long: `Check one card of this host with libcuda, and with the kernel driver with and without UVM.
Each check runs in stages, in its own process. None changes a setting of the card.`,
		Example: `  sched node qualify --local --record records/
  sched node qualify --local --devices sm90:1`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case oneCheck:
				return nvidia.ServeCheck(cmd.Context(), app.stdin, app.stdout)
			case !local || len(args) > 0:
				return errors.New("the checks run on the node itself; there, run: sched node qualify --local")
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
