package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/schedv1"
)

// Key describes a key of the job file that is also a flag.
type Key struct {
	Name    string
	Flag    string // without the leading dashes
	Usage   string // the word in back quotes names the value, as package flag expects
	Bool    bool   // the flag alone means "true"
	Repeats bool
}

// Keys lists every key but command and plan, which have no flag.
func Keys() []Key {
	var flags []Key
	for _, k := range keys {
		if k.usage != "" {
			flags = append(flags, Key{Name: k.name, Flag: k.flag(), Usage: k.usage, Bool: k.shape == toggle, Repeats: k.shape == list})
		}
	}
	return flags
}

type shape int

const (
	single shape = iota
	toggle
	list
	verbatim // a single value whose outer spaces count
)

// setting is one value for a key, from a file or a flag.
type setting struct {
	text   string
	origin string // "job.yaml:7" or "--demand"
	folder string // what a path is relative to
}

type setter func(*File, setting) error

type key struct {
	name  string
	shape shape
	usage string // empty for a key that has no flag
	set   setter
}

type spec = schedv1.JobSpec

var keys = []key{
	{"name", single, "the job's `NAME` (default: its program's)", field(checked(checkName), func(s *spec, v string) { s.Name = v })},
	{"backend", single, "the `BACKEND` that runs the job (default process)", field(checked(checkLabel), func(s *spec, v string) { s.Backend = v })},
	{"command", verbatim, "", field(shellCommand, func(s *spec, v []string) { s.Command = v })},
	{"plan", verbatim, "", nil},
	{"nodes", single, "run on `N` nodes, or on a range such as 2-8 (default 1)", setNodes},
	{"gpus", single, "`N` cards per node; 0.25 shares one", field(parseCards, func(s *spec, v uint32) { s.GpuMilli = v })},
	{"per", single, "one process per `node|gpu` (default node)", field(either("node", "gpu"), func(s *spec, v bool) { s.PerGpu = v })},
	{"cpus", single, "`N` CPUs per node", field(parseCPUs, func(s *spec, v uint32) { s.CpuMilli = v })},
	{"memory", single, "`SIZE` of memory per node, such as 64GiB", field(parseMemory, func(s *spec, v uint64) { s.MemoryBytes = v })},
	{"time", single, "limit each attempt to a `DURATION`, such as 4h", field(jobDuration, func(s *spec, v *durationpb.Duration) { s.TimeLimit = v })},
	{"warn", single, "send the warn signal this `DURATION` before the time limit", field(jobDuration, func(s *spec, v *durationpb.Duration) { s.Warn = v })},
	{"warn_signal", single, "the `SIGNAL` that warns (default SIGUSR1)", field(parseSignal, func(s *spec, v string) { s.WarnSignal = v })},
	{"stop_signal", single, "the `SIGNAL` that stops (default SIGTERM)", field(parseSignal, func(s *spec, v string) { s.StopSignal = v })},
	{"grace", single, "`DURATION` from the stop signal to the kill (default 30s)", field(jobDuration, func(s *spec, v *durationpb.Duration) { s.Grace = v })},
	{"no_output", single, "fail when no rank has printed for this `DURATION`", field(jobDuration, func(s *spec, v *durationpb.Duration) { s.NoOutput = v })},
	{"retries", single, "start again up to `N` times after a failure", field(between(0, maxRetries), func(s *spec, v int64) { s.Retries = uint32(v) })},
	{"restart", toggle, "start again after a lost node or a preemption; --restart=false never does", field(parseBool, func(s *spec, v bool) { s.NoRestart = !v })},
	{"fence", toggle, "never overlap an earlier attempt", field(parseBool, func(s *spec, v bool) { s.Fence = v })},
	{"queue", single, "the `QUEUE` to wait in", field(checked(checkLabel), func(s *spec, v string) { s.Queue = v })},
	{"priority", single, "jobs with a higher `N` go first (default 0)", field(between(math.MinInt32, math.MaxInt32), func(s *spec, v int64) { s.Priority = int32(v) })},
	{"array", single, "run once for each of the `INDICES`, such as 0-99, 1,3,5-9:2 or 0-99%4", field(parseArray, func(s *spec, v *schedv1.Array) { s.Array = v })},
	{"after", list, "wait for a job: `ID`, ID:failed or ID:ended", field(parseDependency, func(s *spec, v *schedv1.Dependency) { s.After = append(s.After, v) })},
	{"hold", toggle, "wait in the queue until released", field(parseBool, func(s *spec, v bool) { s.Hold = v })},
	{"env", list, "set a variable with `NAME=VALUE`, or pass yours with NAME alone", setEnv},
	{"pass_env", list, "pass your value of the variable `NAME`", setPassEnv},
	{"folder", single, "the `FOLDER` that the job runs in, on every node", setFolder},
	{"files", list, "ship a `PATH` to a fresh folder, and run there", setFiles},
	{"outputs", list, "bring back a `PATH` or pattern", field(parseOutput, func(s *spec, v *schedv1.Output) { s.Outputs = append(s.Outputs, v) })},
	{"demands", list, "a `DEMAND` on nodes and cards, such as 'video-memory-bytes >= 40GiB'", setDemand},
	{"inspect", list, "derive demands from this binary, wheel or Python environment (a `PATH`)", setInspect},
	{"no_inspect", toggle, "derive no demands from the command's own files", field(parseBool, func(s *spec, v bool) { s.NoInspect = v })},
	{"select", list, "run only on a `CHOICE` of nodes or cards, such as gpu-07, rack=a,b or 'model=*A100*'", field(checked(checkSelector), func(s *spec, v string) { s.Select = append(s.Select, v) })},
	{"exclude", list, "never run on a `CHOICE` of nodes or cards", field(checked(checkSelector), func(s *spec, v string) { s.Exclude = append(s.Exclude, v) })},
	{"same", single, "all nodes must have one value of the `LABEL`, such as rack", field(checked(checkLabelKey), func(s *spec, v string) { s.Same = v })},
	{"near", list, "prefer nodes that span few values of the `LABEL` (default switch, then rack)", field(checked(checkLabelKey), func(s *spec, v string) { s.Near = append(s.Near, v) })},
	{"mixed", toggle, "accept cards of several models", field(parseBool, func(s *spec, v bool) { s.Mixed = v })},
	{"allow_modelled", toggle, "accept a modelled card", field(parseBool, func(s *spec, v bool) { s.AllowModelled = v })},
	{"queue_anyway", toggle, "wait for nodes yet to join, instead of being refused", field(parseBool, func(s *spec, v bool) { s.QueueAnyway = v })},
	{"image", single, "run inside this container `IMAGE`", field(checked(checkImage), func(s *spec, v string) { s.Image = v })},
	{"cards_by", single, "show the job its cards by `number|uuid` (default number)", field(either("number", "uuid"), func(s *spec, v bool) { s.CardsByUuid = v })},
	{"checkpoint_every", single, "save the checkpoint folder once per `DURATION` (default 5m)", field(jobDuration, func(s *spec, v *durationpb.Duration) { s.CheckpointEvery = v })},
}

func (k key) flag() string {
	if k.name == "demands" {
		return "demand"
	}
	return strings.ReplaceAll(k.name, "_", "-")
}

func (k key) apply(f *File, s setting) error {
	trimmed := strings.TrimSpace(s.text)
	if trimmed == "" {
		return errNoValue
	}
	if k.shape == single || k.shape == toggle {
		s.text = trimmed
	}
	return k.set(f, s)
}

func keyNamed(name string) (key, bool) {
	i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return key{}, false
	}
	return keys[i], true
}

// synonyms are other tools' words for our keys, which spelling cannot find.
var synonyms = map[string]string{
	"args": "command", "cmd": "command", "run": "command", "script": "command", "entrypoint": "command",
	"job_name": "name", "num_nodes": "nodes", "gres": "gpus", "accelerators": "gpus", "mem": "memory", "ram": "memory",
	"timeout": "time", "time_limit": "time", "walltime": "time", "partition": "queue", "dependency": "after",
	"depends_on": "after", "environment": "env", "workdir": "folder", "chdir": "folder", "cwd": "folder", "container": "image",
	"nodelist": "select", "constraint": "select", "node_selector": "select",
}

func unknownKey(name string) error {
	plain := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(clip(name))), "-", "_")
	nearest, ok := synonyms[plain]
	if !ok {
		nearest = slices.MinFunc(keys, func(a, b key) int {
			return levenshtein.ComputeDistance(plain, a.name) - levenshtein.ComputeDistance(plain, b.name)
		}).name
	}
	return fmt.Errorf("unknown key %s; did you mean %q?", quote(name), nearest)
}

// field makes the setter of a key that is parsed and then stored in the spec.
func field[T any](parse func(string) (T, error), store func(*spec, T)) setter {
	return func(f *File, s setting) error {
		value, err := parse(s.text)
		if err == nil {
			store(f.Spec, value)
		}
		return err
	}
}

func checked(check func(string) error) func(string) (string, error) {
	return func(text string) (string, error) { return text, check(text) }
}

// either parses one of two words, and reports whether it is the second.
func either(first, second string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		if !strings.EqualFold(text, first) && !strings.EqualFold(text, second) {
			return false, fmt.Errorf("%s is neither %s nor %s", quote(text), first, second)
		}
		return strings.EqualFold(text, second), nil
	}
}

func between(least, most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		n, err := strconv.ParseInt(plainNumber(text), 10, 64)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%s is not a whole number from %d to %d", quote(text), least, most)
		}
		return n, nil
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", quote(text))
}

func shellCommand(script string) ([]string, error) {
	command := []string{"/bin/sh", "-c", script}
	return command, checkCommand(command)
}

func setNodes(f *File, s setting) error {
	low, high, elastic := strings.Cut(s.text, "-")
	if !elastic {
		high = low
	}
	count := between(1, maxNodes)
	least, lowErr := count(strings.TrimSpace(low))
	most, highErr := count(strings.TrimSpace(high))
	if lowErr != nil || highErr != nil || least > most {
		return fmt.Errorf("%s is neither a whole number from 1 to %d nor a rising range such as 2-8", quote(s.text), maxNodes)
	}
	f.Spec.MinNodes, f.Spec.Nodes = uint32(least), uint32(most)
	return nil
}

func (s setting) absolutePath() (string, error) {
	if strings.HasPrefix(s.text, "~") || strings.HasPrefix(s.text, "$") {
		return "", fmt.Errorf("%s is not expanded; write the whole path", quote(s.text))
	}
	path := s.text
	if !filepath.IsAbs(path) {
		path = filepath.Join(s.folder, path)
	}
	path, err := filepath.Abs(path)
	return path, cmp.Or(err, checkPath(path))
}

func setFolder(f *File, s setting) (err error) {
	f.Spec.Folder, err = s.absolutePath()
	return err
}

func setInspect(f *File, s setting) error {
	path, err := s.absolutePath()
	f.Spec.Binaries = append(f.Spec.Binaries, &schedv1.Binary{Path: path, Name: s.text})
	return err
}

func setFiles(f *File, s setting) error {
	f.Files = append(f.Files, s.text)
	return checkPath(s.text)
}

func parseOutput(text string) (*schedv1.Output, error) {
	output := &schedv1.Output{Name: filepath.Clean(text)}
	return output, checkOutput(output)
}

func parseDependency(text string) (*schedv1.Dependency, error) {
	id, when, _ := strings.Cut(text, ":")
	ref, err := ParseRef(id)
	if err != nil {
		return nil, fmt.Errorf("%s is not a dependency such as 12, 12:failed or 12:ended", quote(text))
	}
	if ref.ArrayIndex != nil {
		return nil, errors.New("a job can wait for a whole array, but not for one element")
	}
	dependency := &schedv1.Dependency{Job: ref.GetId(), When: strings.ToLower(strings.TrimSpace(when))}
	return dependency, checkDependency(dependency)
}

// signals are those that make sense to send to a job, with their numbers on Linux.
var signals = []struct{ name, number string }{
	{"HUP", "1"}, {"INT", "2"}, {"QUIT", "3"}, {"ABRT", "6"}, {"KILL", "9"}, {"USR1", "10"}, {"USR2", "12"},
	{"ALRM", "14"}, {"TERM", "15"}, {"CONT", "18"}, {"URG", "23"}, {"XCPU", "24"}, {"WINCH", "28"},
}

func parseSignal(text string) (string, error) {
	var names []string
	for _, s := range signals {
		if text == s.number || strings.TrimPrefix(strings.ToUpper(text), "SIG") == s.name {
			return "SIG" + s.name, nil
		}
		names = append(names, s.name)
	}
	return "", fmt.Errorf("%s is not one of the signals %s", quote(text), strings.Join(names, ", "))
}

// quote shows a user's text in a message, on one line and of bounded length.
func quote(text string) string { return strconv.Quote(clip(text)) }

func clip(text string) string {
	const most = 80
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
