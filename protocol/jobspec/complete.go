package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/schedv1"
)

// DefaultQueue is where a job waits that names no queue. Every cluster has it.
const DefaultQueue = "default"

const (
	defaultBackend         = "process"
	defaultGrace           = 30 * time.Second
	defaultCheckpointEvery = 5 * time.Minute
)

// Complete fills in a spec's defaults and checks all of it, trusting nothing.
// The result depends on the spec alone, and a second call changes nothing.
func Complete(s *schedv1.JobSpec) error {
	if s == nil {
		return errors.New("the job is empty; it needs a command or a plan")
	}
	// Before the defaults, to refuse quickly; after, because they add bytes.
	for _, step := range []func(*spec) error{checkSize, fillDefaults, checkKeys, checkTogether, checkSize} {
		if err := step(s); err != nil {
			return err
		}
	}
	return nil
}

func checkSize(s *spec) error {
	if size := proto.Size(s); size > maxSpecBytes {
		return fmt.Errorf("the job takes %d bytes, more than the limit of %s; move long scripts and values into files",
			size, FormatBytes(maxSpecBytes))
	}
	return nil
}

func fillDefaults(s *spec) error {
	s.Backend = cmp.Or(s.Backend, defaultBackend)
	s.Queue = cmp.Or(s.Queue, DefaultQueue)
	s.Name = cmp.Or(s.Name, defaultName(s))
	s.Nodes = cmp.Or(s.Nodes, s.MinNodes, 1)
	s.MinNodes = cmp.Or(s.MinNodes, s.Nodes)
	s.Grace = cmp.Or(s.Grace, durationpb.New(defaultGrace))
	s.CheckpointEvery = cmp.Or(s.CheckpointEvery, durationpb.New(defaultCheckpointEvery))
	for _, optional := range []**durationpb.Duration{&s.TimeLimit, &s.Warn, &s.NoOutput} {
		if (*optional).AsDuration() == 0 {
			*optional = nil
		}
	}
	for _, d := range s.After {
		if d != nil {
			d.When = cmp.Or(d.When, "succeeded")
		}
	}
	for i, r := range s.Array.GetRanges() {
		s.Array.Ranges[i] = &schedv1.IndexRange{First: r.GetFirst(), Last: r.GetLast(), Step: stride(r)}
	}
	warn, err := parseSignal(cmp.Or(s.WarnSignal, "SIGUSR1"))
	if err != nil {
		return fmt.Errorf("warn_signal: %w", err)
	}
	stop, err := parseSignal(cmp.Or(s.StopSignal, "SIGTERM"))
	if err != nil {
		return fmt.Errorf("stop_signal: %w", err)
	}
	s.WarnSignal, s.StopSignal = warn, stop
	return nil
}

// defaultName is the name of the program, or of the first one in a shell's script.
func defaultName(s *spec) string {
	words := s.Command
	if len(words) >= 3 && words[0] == "/bin/sh" && words[1] == "-c" {
		words = slices.DeleteFunc(strings.Fields(words[2]), func(word string) bool { return strings.Contains(word, "=") })
	}
	switch {
	case len(words) > 0 && words[0] != "" && checkName(path.Base(words[0])) == nil:
		return path.Base(words[0])
	case s.Interactive:
		return "interactive"
	case checkLabel(s.Backend) == nil:
		return s.Backend
	}
	return "job"
}

func checkKeys(s *spec) error {
	for _, c := range []struct {
		key string
		err error
	}{
		{"name", checkName(s.Name)},
		{"backend", checkLabel(s.Backend)},
		{"command", checkCommand(s.Command)},
		{"plan", checkText(s.Plan, maxSpecBytes)},
		{"nodes", atMost(s.Nodes, maxNodes)},
		{"gpus", checkCards(s.GpuMilli)},
		{"cpus", atMost(float64(s.CpuMilli)/1000, maxCPUs)},
		{"memory", checkMemory(s.MemoryBytes)},
		{"time", checkDuration(s.TimeLimit)},
		{"warn", checkDuration(s.Warn)},
		{"grace", checkDuration(s.Grace)},
		{"no_output", checkDuration(s.NoOutput)},
		{"retries", atMost(s.Retries, maxRetries)},
		{"queue", checkLabel(s.Queue)},
		{"array", checkArray(s.Array)},
		{"after", each(s.After, maxListed, checkDependency)},
		{"env", each(slices.Sorted(maps.Keys(s.Env)), maxListed, func(name string) error { return checkVariable(name, s.Env[name]) })},
		{"folder", checkFolder(s.Folder)},
		{"files", checkBundle(s.Bundle)},
		{"outputs", each(s.Outputs, maxListed, checkOutput)},
		{"demands", each(s.Demands, maxDemands, checkDemand)},
		{"alternatives", each(s.Alternatives, maxDemands, checkAlternative)},
		{"preferred", each(s.Preferred, maxDemands, checkAlternative)},
		{"inspect", each(s.Binaries, maxDemands, checkBinary)},
		{"select", checkSelectors(s.Select...)},
		{"exclude", checkSelectors(s.Exclude...)},
		{"same", checkSame(s.Same)},
		{"near", each(s.Near, maxNear, checkLabelKey)},
		{"image", checkImage(s.Image)},
		{"checkpoint_every", checkDuration(s.CheckpointEvery)},
	} {
		if c.err != nil {
			return fmt.Errorf("%s: %w", c.key, c.err)
		}
	}
	return nil
}

func checkTogether(s *spec) error {
	cardsFromPlan := s.Plan != "" && s.GpuMilli == 0
	switch warn, limit := s.Warn.AsDuration(), s.TimeLimit.AsDuration(); {
	case len(s.Command) == 0 && s.Plan == "" && !s.Interactive:
		return errors.New("the job has nothing to run; give it a command or a plan")
	case s.MinNodes > s.Nodes:
		return fmt.Errorf("nodes: the range %d-%d runs backwards", s.MinNodes, s.Nodes)
	case s.PerGpu && s.GpuMilli < 1000 && !cardsFromPlan:
		return errors.New("per: gpu starts one process per card, so it needs whole cards; set gpus to 1 or more")
	case warn > 0 && limit == 0:
		return errors.New("warn counts back from the time limit, and there is none; set time")
	case warn > 0 && warn >= limit:
		return fmt.Errorf("warn (%v) must be shorter than time (%v)", warn, limit)
	case s.NoRestart && s.Retries > 0:
		return fmt.Errorf("retries is %d, but restart is false; remove one of them", s.Retries)
	case s.CheckpointEvery.AsDuration() == 0:
		return errors.New("checkpoint_every: it must be longer than 0")
	case s.GpuMilli == 0 && !cardsFromPlan && selectsModels(s):
		return errors.New("select names a model of card, and the job asks for no card; set gpus")
	case s.Interactive && s.Array != nil:
		return errors.New("an interactive job cannot be an array")
	}
	return nil
}
