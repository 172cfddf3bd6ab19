package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// shownRows bounds each table of a status, which a job of a thousand ranks would otherwise drown.
const shownRows = 32

// ID gives "17", or "17_3" for an array's element.
func ID(job *schedv1.Job) string {
	return jobspec.FormatRef(&schedv1.JobRef{Id: job.GetId(), ArrayIndex: job.ArrayIndex})
}

// Jobs lists jobs, one on each line.
func Jobs(jobs []*schedv1.Job, now time.Time) string {
	header := []string{"ID", "NAME", "USER", "STATE", "SIZE", "TIME", "DETAIL"}
	return Table(header, jobs, func(job *schedv1.Job) []string {
		detail := cmp.Or(progress(job.GetElements()), reason(job), nodesOf(job))
		return []string{
			ID(job), clip(job.GetName(), 32), job.GetOwner(), state(job), size(job.GetSpec()),
			cmp.Or(span(job.GetStartedAt(), job.GetEndedAt(), now), "-"), clip(detail, 80),
		}
	})
}

// Outcome says in one line how a job stands.
func Outcome(job *schedv1.Job) string {
	text := fmt.Sprintf("job %s is %s", ID(job), state(job))
	switch job.GetState() {
	case schedv1.JobState_JOB_STATE_SUCCEEDED, schedv1.JobState_JOB_STATE_FAILED:
		text = fmt.Sprintf("job %s %s", ID(job), state(job))
	case schedv1.JobState_JOB_STATE_CANCELLED:
		text = fmt.Sprintf("job %s was cancelled", ID(job))
		if by, ok := strings.CutPrefix(reason(job), "cancelled"); ok {
			return Line(text + by)
		}
	}
	if why := reason(job); why != "" {
		text += ": " + why
	}
	return Line(text)
}

// Status describes a job, beginning with what went wrong first.
func Status(job *schedv1.Job, now time.Time) string {
	var p page
	p.line("%s", Outcome(job))
	if failure := job.GetFailure(); failure != nil && job.GetState() != schedv1.JobState_JOB_STATE_SUCCEEDED {
		if job.GetState() == schedv1.JobState_JOB_STATE_QUEUED {
			p.line("the latest failure: %s", failureText(failure))
		}
		for _, line := range screenLines(failure.GetLastLines()) {
			p.line("  | %s", line)
		}
	}
	spec := job.GetSpec()
	p.line("")
	p.facts(
		"name", job.GetName(),
		"user", job.GetOwner(),
		"command", clip(shellquote.Join(spec.GetCommand()...), 400),
		"backend", spec.GetBackend(),
		"image", spec.GetImage(),
		"folder", spec.GetFolder(),
		"size", size(spec),
		"queue", spec.GetQueue(),
		"elements", progress(job.GetElements()),
		"attempt", unlessZero(job.GetAttempt()),
		"submitted", Time(job.GetSubmittedAt()),
		"started", Time(job.GetStartedAt()),
		"ended", Time(job.GetEndedAt()),
		"time", runTime(job, now),
		"checkpoint", checkpoint(job.GetCheckpoint()),
		"exit code", exitText(job.ExitCode, ""),
	)
	p.tasks(job.GetTasks(), now)
	if attempts := job.GetAttempts(); len(attempts) > 1 {
		p.section("Attempts", []string{"NUMBER", "NODES", "TIME", "FAILURE"}, rowsOf(attempts, func(a *schedv1.Attempt) []string {
			return []string{
				fmt.Sprint(a.GetNumber()), Few(a.GetNodes()),
				span(a.GetPlacedAt(), a.GetEndedAt(), now), failureText(a.GetFailure()),
			}
		}))
	}
	p.brief("Evidence", supplyHeader, rowsOf(job.GetEvidence(), supplyRow))
	return p.String()
}

func (p *page) brief(title string, header []string, rows [][]string) {
	p.section(title, header, rows[:min(len(rows), shownRows)])
	if len(rows) > shownRows {
		p.line("  and %d more; --json lists all", len(rows)-shownRows)
	}
}

func (p *page) tasks(tasks []*schedv1.Task, now time.Time) {
	p.brief("Tasks", []string{"RANK", "NODE", "DEVICES", "TIME", "EXIT"}, rowsOf(tasks, func(t *schedv1.Task) []string {
		rank := fmt.Sprint(t.GetRank())
		if t.GetStep() > 0 {
			rank += fmt.Sprintf(" (step %d)", t.GetStep())
		}
		return []string{
			rank, t.GetNode(), cmp.Or(Few(t.GetDevices()), "-"),
			cmp.Or(span(t.GetStartedAt(), t.GetEndedAt(), now), "-"), cmp.Or(exitText(t.ExitCode, t.GetSignal()), "-"),
		}
	}))
}

func state(job *schedv1.Job) string {
	if job.GetHeld() && job.GetState() == schedv1.JobState_JOB_STATE_QUEUED {
		return "held"
	}
	return Word(job.GetState())
}

func reason(job *schedv1.Job) string {
	failure := job.GetFailure()
	// The server's reason is the failure's message, after words such as "stopping: " or "element 3: ".
	if lead, ok := strings.CutSuffix(job.GetReason(), failure.GetMessage()); ok && failure != nil && job.GetState() != schedv1.JobState_JOB_STATE_QUEUED {
		return lead + failureText(failure)
	} else if job.GetReason() == state(job) {
		return ""
	}
	return cmp.Or(job.GetReason(), failureText(failure))
}

// failureText adds to a failure's message whichever of its rank, node and exit the message leaves out.
func failureText(f *schedv1.Failure) string {
	if f == nil {
		return ""
	}
	text := f.GetMessage()
	if f.GetCause() == schedv1.Cause_CAUSE_EXIT {
		switch code := fmt.Sprint("code ", f.GetExitCode()); {
		case f.GetSignal() != "" && !strings.Contains(text, f.GetSignal()):
			text = joinSet("; ", "killed by "+f.GetSignal(), text)
		case f.GetSignal() == "" && !strings.Contains(text, code):
			text = joinSet("; ", "exited with "+code, text)
		}
	}
	var rank, node string
	if name := fmt.Sprint("rank ", f.GetRank()); f.Rank != nil && !strings.Contains(text, name) {
		rank = name
	}
	if !strings.Contains(text, f.GetNode()) {
		node = "on " + f.GetNode()
	}
	return joinSet(": ", joinSet(" ", rank, node), cmp.Or(text, strings.ReplaceAll(Word(f.GetCause()), "_", " ")))
}

var styling = regexp.MustCompile("\x1b\\[[0-9;?]*[A-Za-z]")

// screenLines gives the end of a log much as a terminal showed it: a progress bar in its last state, without colours.
func screenLines(log string) (lines []string) {
	for line := range strings.Lines(styling.ReplaceAllString(log, "")) {
		line = strings.TrimRight(line, "\r\n")
		lines = append(lines, strings.ReplaceAll(line[strings.LastIndexByte(line, '\r')+1:], "\t", "    "))
	}
	return lines
}

func size(spec *schedv1.JobSpec) string {
	nodes := Count(max(spec.GetNodes(), 1), "node")
	if least := spec.GetMinNodes(); least > 0 && least < spec.GetNodes() {
		nodes = fmt.Sprintf("%d-%s", least, nodes)
	}
	switch spec.GetGpuMilli() {
	case 0:
		return nodes
	case 1000:
		return nodes + " x 1 gpu"
	}
	return nodes + " x " + thousandths(spec.GetGpuMilli()) + " gpus"
}

func progress(e *schedv1.ArrayProgress) string {
	if e == nil {
		return ""
	}
	var parts []string
	words := []string{"queued", "running", "succeeded", "failed", "cancelled"}
	for i, n := range []uint32{e.GetQueued(), e.GetRunning(), e.GetSucceeded(), e.GetFailed(), e.GetCancelled()} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", words[i]))
		}
	}
	return fmt.Sprintf("array of %d: %s", e.GetTotal(), strings.Join(parts, ", "))
}

func nodesOf(job *schedv1.Job) string {
	var names []string
	for _, task := range job.GetTasks() {
		names = append(names, task.GetNode())
	}
	slices.Sort(names)
	return Few(slices.Compact(names))
}

func runTime(job *schedv1.Job, now time.Time) string {
	text := span(job.GetStartedAt(), job.GetEndedAt(), now)
	if limit := job.GetSpec().GetTimeLimit(); limit != nil {
		return joinSet(", ", text, "limited to "+Duration(limit.AsDuration()))
	}
	return text
}

func checkpoint(c *schedv1.Checkpoint) string {
	if c == nil {
		return ""
	}
	return jobspec.FormatBytes(c.GetBlob().GetSize()) + ", saved " + Time(c.GetSavedAt())
}

func span(from, to *timestamppb.Timestamp, now time.Time) string {
	if from == nil {
		return ""
	}
	if to != nil {
		now = to.AsTime()
	}
	return Duration(now.Sub(from.AsTime()))
}

func exitText(code *int32, signal string) string {
	switch {
	case code == nil:
		return ""
	case signal != "":
		return fmt.Sprintf("%d (%s)", *code, signal)
	}
	return fmt.Sprint(*code)
}
