package care

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/hook"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// MaxScripts and these keep the host's finding within wire.MaxFindingBytes.
const (
	MaxScripts        = 8
	maxScriptSupplies = 8
	maxTextBytes      = 600
)

const refusalPause = 30 * time.Second

func (c *Carer) makeRound(ctx context.Context, round *wire.Round) {
	report := &wire.ReportChecksRequest{Round: round.GetId(), Findings: c.checkDevices(ctx, round.GetDevices(), false)}
	if round.GetHost() {
		host := &wire.Finding{}
		for _, script := range c.Scripts {
			host.Checks = append(host.Checks, c.runScript(ctx, script, round.GetDevices()))
		}
		host.Checks = append(host.Checks, c.measureNetwork(ctx, round))
		report.Findings = append(report.Findings, bounded(host))
	}
	// The node is held until the cluster has this.
	for !c.report(ctx, report) {
		select {
		case <-time.After(refusalPause):
		case <-ctx.Done():
			return
		}
	}
}

// Examine briefly checks the devices of a failed attempt, and returns once the cluster knows the result.
func (c *Carer) Examine(ctx context.Context, id *wire.AttemptID, devices []string) {
	for some := range slices.Chunk(devices, wire.MaxRoundDevices) {
		c.report(ctx, &wire.ReportChecksRequest{Attempt: id, Findings: c.checkDevices(ctx, some, true)})
	}
}

func (c *Carer) report(ctx context.Context, report *wire.ReportChecksRequest) (taken bool) {
	if ctx.Err() != nil {
		return false // checks that were cut short say nothing
	}
	for _, f := range report.GetFindings() {
		for _, check := range f.GetChecks() {
			if check.GetOutcome() > schedv1.Outcome_OUTCOME_PASSED {
				c.Log.Warn("a check did not pass", "device", f.GetDevice(), "check", check.GetName(), "detail", check.GetDetail())
			}
		}
	}
	err := link.Retry(ctx, func() error {
		_, err := c.Fleet.ReportChecks(ctx, report)
		return err
	})
	if err != nil && ctx.Err() == nil {
		c.Log.Error("cannot report what the checks found", "error", err)
	}
	return err == nil
}

// checkDevices takes one at a time, so that no two share a bus while they are timed.
func (c *Carer) checkDevices(ctx context.Context, ids []string, brief bool) (findings []*wire.Finding) {
	for _, id := range ids {
		findings = append(findings, bounded(&wire.Finding{Device: id, Checks: c.checkDevice(ctx, id, brief)}))
	}
	return findings
}

func (c *Carer) checkDevice(ctx context.Context, id string, brief bool) []*schedv1.Check {
	found := c.Backends.Discovery().Device(id)
	switch d := found.GetDevice(); {
	case d == nil:
		return only("discovery", schedv1.Outcome_OUTCOME_INCONCLUSIVE, errors.New("the device is no longer there"))
	case d.GetFault() != "" && d.GetFailed():
		return only("discovery", schedv1.Outcome_OUTCOME_FAILED, errors.New(d.GetFault()))
	case d.GetFault() != "":
		return only("discovery", schedv1.Outcome_OUTCOME_INCONCLUSIVE, errors.New(d.GetFault()))
	}
	checks, err := c.Backends.Qualify(ctx, &backendv1.QualifyRequest{Device: found, Brief: brief})
	switch {
	case err != nil:
		return only("backend", schedv1.Outcome_OUTCOME_INCONCLUSIVE, err)
	case len(checks) == 0:
		return only("backend", schedv1.Outcome_OUTCOME_SKIPPED, fmt.Errorf("backend %s makes no checks", found.GetDevice().GetBackend()))
	}
	for _, check := range checks {
		if check.Detail = text(check.GetDetail()); check.GetOutcome() == 0 || schedv1.Outcome_name[int32(check.GetOutcome())] == "" {
			check.Outcome = schedv1.Outcome_OUTCOME_INCONCLUSIVE
		}
	}
	return checks
}

func ended(name string, outcome schedv1.Outcome, why error) *schedv1.Check {
	return &schedv1.Check{Name: name, Outcome: outcome, Detail: text(why.Error())}
}

func only(name string, outcome schedv1.Outcome, why error) []*schedv1.Check {
	return []*schedv1.Check{ended(name, outcome, why)}
}

// bounded keeps only the outcome of a finding that is too large to report.
func bounded(f *wire.Finding) *wire.Finding {
	if size := proto.Size(f); size > wire.MaxFindingBytes {
		f.Checks = only("all", f.Outcome(), fmt.Errorf("the results take %d bytes, and the limit is %d", size, wire.MaxFindingBytes))
	}
	return f
}

func text(s string) string {
	if len(s) > maxTextBytes {
		s = s[:maxTextBytes] + "…"
	}
	return strings.ToValidUTF8(s, "?")
}

var supplyLine = regexp.MustCompile(`^supply ([a-z0-9][a-z0-9._-]{0,62}) (\S+)$`)

func (c *Carer) runScript(ctx context.Context, script string, devices []string) *schedv1.Check {
	name := text(filepath.Base(script))
	output, err := hook.Run(ctx, script, "SCHED_NODE="+c.Name, "SCHED_CHECKED_DEVICES="+strings.Join(devices, ","))
	if err != nil {
		return ended(name, schedv1.Outcome_OUTCOME_FAILED, err)
	}
	check := &schedv1.Check{Name: name, Outcome: schedv1.Outcome_OUTCOME_PASSED}
	for line := range strings.Lines(output) {
		if !strings.HasPrefix(line, "supply ") {
			continue
		}
		// A slip in the script's output is no reason to drain its host.
		if supply, err := parseSupply(strings.Join(strings.Fields(line), " ")); err != nil {
			check.Detail = text(err.Error())
		} else if len(check.Supplies) == maxScriptSupplies {
			check.Detail = fmt.Sprintf("only its first %d supplies count", maxScriptSupplies)
		} else {
			supply.Kind, supply.Source, supply.Noisy = string(contract.Measured), "the script "+name, true
			check.Supplies = append(check.Supplies, supply)
		}
	}
	return check
}

func parseSupply(line string) (*schedv1.Supply, error) {
	if m := supplyLine.FindStringSubmatch(line); m != nil {
		if amount, err := strconv.ParseUint(m[2], 10, 64); err == nil {
			return &schedv1.Supply{Name: m[1], Amount: amount}, nil
		} else if size, err := jobspec.ParseBytes(m[2]); err == nil {
			return &schedv1.Supply{Name: m[1], Amount: size, Text: jobspec.FormatBytes(size)}, nil
		}
	}
	return nil, fmt.Errorf(`%.100q is left out: it is not a line such as "supply scratch-bytes 500GiB"`, line)
}
