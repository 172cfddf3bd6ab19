// Package qualify checks a card by running each lifecycle on it in stages, and keeps a record of what happened.
package qualify

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/protocol/contract"
)

const recordVersion = 1

// Outcome is how a check or a stage ended.
type Outcome string

// The outcomes.
const (
	Passed   Outcome = "passed"
	Failed   Outcome = "failed"
	TimedOut Outcome = "timed_out"
	Refused  Outcome = "refused" // by a sandbox, which says nothing about the card
	Skipped  Outcome = "skipped"
)

// Record is one run of all checks on one card. It holds no UUID, serial number or host name.
type Record struct {
	Version  int                   `json:"version"`
	Evidence contract.EvidenceKind `json:"evidence"`
	// Qualified says that some lifecycle passed, and that none failed with its default values.
	Qualified bool    `json:"qualified"`
	Card      Card    `json:"card"`
	Checks    []Check `json:"checks"`
	// WarmLaunchRatio is the time of a warm launch by uvm over that by cuda, if both were timed.
	WarmLaunchRatio float64 `json:"warm_launch_ratio,omitempty"`
}

// Card is what discovery found.
type Card struct {
	Model          string `json:"model"`
	InstructionSet int    `json:"instruction_set"`
	MemoryBytes    uint64 `json:"memory_bytes"`
	DriverVersion  string `json:"driver_version"`
	Fault          string `json:"fault,omitempty"`
}

// Check is one process's work: discovery, or one lifecycle.
type Check struct {
	Name string `json:"name"`
	// Variant names the doubtful value that was switched, if any.
	Variant string  `json:"variant,omitempty"`
	Outcome Outcome `json:"outcome"`
	Stages  []Stage `json:"stages"`
	// WarmLaunchNanoseconds is the median wall time to launch an empty kernel and see it end.
	WarmLaunchNanoseconds int64 `json:"warm_launch_nanoseconds,omitempty"`
	// Model is "agrees", or the first difference from the same check on the CPU model.
	Model string    `json:"model,omitempty"`
	Trace []rm.Call `json:"trace,omitempty"`
}

// Stage is one step of a check.
type Stage struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail,omitempty"`
	// Digest is the SHA-256 of what the stage read back from the card.
	Digest string `json:"digest,omitempty"`
}

func (r *Record) conclude() {
	passed := func(c Check) bool { return c.Name != discovery && c.Variant == "" && c.Outcome == Passed }
	failed := func(c Check) bool { return c.Variant == "" && c.broke() }
	r.Qualified = slices.ContainsFunc(r.Checks, passed) && !slices.ContainsFunc(r.Checks, failed) && r.Card.Fault == ""
	warm := map[program.Lifecycle]float64{}
	for _, c := range r.Checks {
		if c.Variant == "" {
			warm[program.Lifecycle(c.Name)] = float64(c.WarmLaunchNanoseconds)
		}
	}
	if warm[program.CUDA] > 0 {
		r.WarmLaunchRatio = warm[program.UVM] / warm[program.CUDA]
	}
}

func (c Check) broke() bool { return c.Outcome == Failed || c.Outcome == TimedOut }

var notInName = regexp.MustCompile(`[^\w.]+`)

// Write stores the record in a folder, under a name made of its card, driver and kind of evidence.
func (r *Record) Write(folder string) (path string, err error) {
	name := fmt.Sprintf("sm%d-%s-%s.json", r.Card.InstructionSet, notInName.ReplaceAllString(r.Card.DriverVersion, "_"), r.Evidence)
	if r.Card.Model == "" {
		name = "no-card.json"
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return "", err
	}
	path = filepath.Join(folder, name)
	return path, renameio.WriteFile(path, append(text, '\n'), 0o644)
}

// Read loads a record.
func Read(path string) (*Record, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r Record
	err = json.Unmarshal(text, &r)
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("%s has format version %d, but this release reads only version %d; upgrade sched", path, r.Version, recordVersion)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case r.Version < 1:
		return nil, fmt.Errorf("%s is not a record of node qualify", path)
	}
	return &r, nil
}

var uuidForm = regexp.MustCompile(`(GPU|MIG)-[0-9a-fA-F-]{32,36}`)

// scrub takes out of a message what would identify the machine.
func scrub(text string) string {
	text = uuidForm.ReplaceAllString(text, "<card>")
	if host, err := os.Hostname(); err == nil && host != "" {
		text = regexp.MustCompile(`\b`+regexp.QuoteMeta(host)+`\b`).ReplaceAllString(text, "<host>")
	}
	return text
}
