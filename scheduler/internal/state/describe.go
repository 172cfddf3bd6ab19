package state

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Exit codes of jobs whose tasks gave none, as timeout(1) and shells have them.
const (
	exitTimedOut  = 124
	exitOurs      = 125
	exitCancelled = 130
)

// Owner names who submitted a job.
func (v *View) Owner(ref *schedv1.JobRef) (string, error) {
	j, _, err := v.find(ref)
	return j.GetOwner(), err
}

// StateOf gives only the state of a job or an element.
func (v *View) StateOf(ref *schedv1.JobRef) (schedv1.JobState, error) {
	j, position, err := v.find(ref)
	if err != nil {
		return 0, err
	}
	if isArray(j) && ref.ArrayIndex == nil {
		return arrayState(j), nil
	}
	return v.element(j, position).GetState(), nil
}

// Describe gives a job or an element in full.
func (v *View) Describe(ref *schedv1.JobRef) (*schedv1.Job, error) {
	j, position, err := v.find(ref)
	if err != nil {
		return nil, err
	}
	var out *schedv1.Job
	if isArray(j) && ref.ArrayIndex == nil {
		out = v.describeArray(j)
		if j.GetSpec().GetOutputs() != nil {
			for e := range v.elementsOf(j.GetId(), 0) {
				out.Outputs = append(out.Outputs, outputsOf(j, e)...)
			}
		}
	} else {
		e := v.element(j, position)
		out = describeElement(j, e)
		out.Outputs = outputsOf(j, e)
		if blob := e.GetCheckpoint(); blob != nil {
			out.Checkpoint = &schedv1.Checkpoint{Blob: blob, SavedAt: stamp(e.GetCheckpointAt())}
		}
		for _, a := range e.GetAttempts() {
			past := &schedv1.Attempt{Number: a.GetNumber(), PlacedAt: stamp(a.GetPlacedAt()), EndedAt: stamp(a.GetEndedAt()), Failure: a.GetFailure()}
			for _, share := range a.GetShares() {
				past.Nodes = append(past.Nodes, share.GetNode())
			}
			out.Attempts = append(out.Attempts, past)
		}
	}
	out.Spec = j.GetSpec()
	if out.GetReason() == waitsForRoom {
		if refusal := v.Refuse(j.GetOwner(), j.GetSpec()); refusal != nil {
			out.Reason = waitsForChange(refusal)
		}
	}
	return out, nil
}

// List yields jobs in brief, from an id on. An empty owner stands for all.
func (v *View) List(first uint64, ended bool, owner string) iter.Seq[*schedv1.Job] {
	jobs := v.jobs.from(first)
	if !ended {
		jobs = func(yield func(*statepb.Job) bool) {
			v.open.from(first)(func(id uint64) bool { return yield(v.jobs.get(id)) })
		}
	}
	return func(yield func(*schedv1.Job) bool) {
		for j := range jobs {
			switch {
			case owner != "" && j.GetOwner() != owner:
			case isArray(j) && !yield(v.describeArray(j)), !isArray(j) && !yield(describeElement(j, v.element(j, 0))):
				return
			}
		}
	}
}

// ListElements yields in brief, by position, the elements of a job to which something has happened.
func (v *View) ListElements(job uint64, first uint32) iter.Seq2[uint32, *schedv1.Job] {
	return func(yield func(uint32, *schedv1.Job) bool) {
		for e := range v.elementsOf(job, first) {
			if !yield(e.GetPosition(), describeElement(v.jobs.get(job), e)) {
				return
			}
		}
	}
}

// Redact removes from a description what only the owner and admins may see.
func Redact(j *schedv1.Job) {
	j.Spec, j.Outputs, j.Evidence, j.Checkpoint = sizeOf(j.GetSpec()), nil, nil, nil
	public := func(f *schedv1.Failure) *schedv1.Failure {
		if f == nil {
			return nil
		}
		return &schedv1.Failure{Cause: f.GetCause(), Rank: f.Rank, Node: f.GetNode(), ExitCode: f.GetExitCode(), Signal: f.GetSignal()}
	}
	if j.Failure = public(j.GetFailure()); j.GetFailure() != nil {
		j.Reason = ""
	}
	for _, a := range j.GetAttempts() {
		a.Failure = public(a.GetFailure())
	}
}

func sizeOf(s *schedv1.JobSpec) *schedv1.JobSpec {
	return &schedv1.JobSpec{
		Name: s.GetName(), Backend: s.GetBackend(), Nodes: s.GetNodes(), MinNodes: s.GetMinNodes(), GpuMilli: s.GetGpuMilli(),
		PerGpu: s.GetPerGpu(), CpuMilli: s.GetCpuMilli(), MemoryBytes: s.GetMemoryBytes(), TimeLimit: s.GetTimeLimit(),
		Queue: s.GetQueue(), Priority: s.GetPriority(),
	}
}

// element gives an element's record, or what would be in it.
func (v *View) element(j *statepb.Job, position uint32) *statepb.Element {
	if e := v.elements.get(elementKey{j.GetId(), position}); e != nil {
		return e
	}
	e := &statepb.Element{Job: j.GetId(), Position: position, State: schedv1.JobState_JOB_STATE_QUEUED}
	if j.GetClosed() != nil {
		e.State, e.Cancellation, e.EndedAt = schedv1.JobState_JOB_STATE_CANCELLED, j.GetClosed(), j.GetEndedAt()
	}
	return e
}

func describeJob(j *statepb.Job) *schedv1.Job {
	return &schedv1.Job{
		Id: j.GetId(), Name: j.GetSpec().GetName(), Owner: j.GetOwner(), Held: j.GetHeld() && !hasEnded(j),
		SubmittedAt: stamp(j.GetSubmittedAt()), Spec: sizeOf(j.GetSpec()),
	}
}

func arrayState(j *statepb.Job) schedv1.JobState {
	switch {
	case hasEnded(j):
		return finalState(j)
	case j.GetActive() == 0:
		return schedv1.JobState_JOB_STATE_QUEUED
	case j.GetStartedAt() == 0:
		return schedv1.JobState_JOB_STATE_STARTING
	}
	return schedv1.JobState_JOB_STATE_RUNNING
}

func (v *View) describeArray(j *statepb.Job) *schedv1.Job {
	out := describeJob(j)
	out.State, out.StartedAt, out.EndedAt = arrayState(j), stamp(j.GetStartedAt()), stamp(j.GetEndedAt())
	out.Elements = &schedv1.ArrayProgress{
		Total: size(j), Running: j.GetActive(), Succeeded: j.GetSucceeded(), Failed: j.GetFailed(), Cancelled: j.GetCancelled(),
		Queued: size(j) - j.GetActive() - j.GetSucceeded() - j.GetFailed() - j.GetCancelled(),
	}
	code := int32(0)
	switch {
	case j.GetClosed() != nil:
		out.Failure, out.Reason, code = j.GetClosed(), j.GetClosed().GetMessage(), exitCode(j.GetClosed(), nil)
	case j.FirstUnsuccessful != nil:
		first := describeElement(j, v.element(j, j.GetFirstUnsuccessful()))
		out.Failure, code = first.GetFailure(), first.GetExitCode()
		out.Reason = fmt.Sprintf("element %d: %s", first.GetArrayIndex(), first.GetReason())
	case out.GetState() == schedv1.JobState_JOB_STATE_QUEUED:
		out.Reason = waitReason(j, nil)
	}
	if hasEnded(j) {
		out.ExitCode = &code
	}
	return out
}

func describeElement(j *statepb.Job, e *statepb.Element) *schedv1.Job {
	out, a := describeJob(j), latest(e)
	out.ArrayIndex, out.State, out.Attempt = arrayIndex(j, e.GetPosition()), e.GetState(), a.GetNumber()
	out.StartedAt, out.EndedAt = stamp(a.GetStartedAt()), stamp(e.GetEndedAt())
	out.Failure = cmp.Or(e.GetCancellation(), a.GetFailure())
	out.Reason = out.GetFailure().GetMessage()
	perNode := ranksPerNode(j.GetSpec())
	for nodeRank, share := range a.GetShares() {
		for local := range perNode {
			rank, devices := uint32(nodeRank)*perNode+local, share.GetDevices()
			if j.GetSpec().GetPerGpu() {
				devices = devices[local : local+1]
			}
			report := taskOf(share.GetReport(), 0, rank)
			out.Tasks = append(out.Tasks, describeTask(rank, share.GetNode(), devices, report))
			for _, found := range report.GetEvidence() {
				if len(a.GetShares()) > 1 || perNode > 1 {
					found = proto.CloneOf(found)
					found.Source = fmt.Sprintf("rank %d: %s", rank, found.GetSource())
				}
				out.Evidence = append(out.Evidence, found)
			}
		}
	}
	switch {
	case Final(e.GetState()):
		out.ExitCode = new(exitCode(out.GetFailure(), out.GetTasks()))
	case e.GetState() == schedv1.JobState_JOB_STATE_QUEUED:
		out.Reason = waitReason(j, e)
	case out.GetFailure() != nil:
		out.Reason = "stopping: " + out.GetReason()
	}
	return out
}

func describeTask(rank uint32, node string, devices []string, r *wire.TaskReport) *schedv1.Task {
	task := &schedv1.Task{Rank: rank, Node: node, Devices: devices, StartedAt: stamp(r.GetStartedNs()), EndedAt: stamp(r.GetEndedNs())}
	if r.GetEndedNs() != 0 {
		task.ExitCode, task.Signal = new(r.GetExitCode()), r.GetSignal()
	}
	return task
}

// exitCode is never 0 after a failure, even if every task exited cleanly when told to stop.
func exitCode(f *schedv1.Failure, tasks []*schedv1.Task) int32 {
	switch f.GetCause() {
	case schedv1.Cause_CAUSE_EXIT, schedv1.Cause_CAUSE_OUT_OF_MEMORY:
		return cmp.Or(f.GetExitCode(), exitOurs)
	case schedv1.Cause_CAUSE_TIME_LIMIT, schedv1.Cause_CAUSE_NO_OUTPUT:
		return cmp.Or(f.GetExitCode(), exitTimedOut)
	case schedv1.Cause_CAUSE_CANCELLED:
		for _, task := range tasks {
			if task.GetExitCode() != 0 {
				return task.GetExitCode()
			}
		}
		return exitCancelled
	}
	if f == nil {
		return 0
	}
	return exitOurs
}

const waitsForRoom = "waits for room"

func waitReason(j *statepb.Job, e *statepb.Element) string {
	switch {
	case j.GetHeld():
		return "held"
	case len(j.GetWaitsFor()) > 0:
		return fmt.Sprintf("waits for job %d", j.GetWaitsFor()[0].GetJob())
	case freeSlots(j) == 0:
		return fmt.Sprintf("its array runs %d at a time", j.GetActive())
	case e.GetNotBefore() != 0:
		return "restarts no sooner than " + timeOf(e.GetNotBefore()).UTC().Format(time.RFC3339)
	}
	return waitsForRoom
}

func outputsOf(j *statepb.Job, e *statepb.Element) (archives []*schedv1.OutputArchive) {
	for rank, share := range latest(e).GetShares() {
		if blob := share.GetReport().GetOutputs(); blob != nil {
			archives = append(archives, &schedv1.OutputArchive{ArrayIndex: arrayIndex(j, e.GetPosition()), NodeRank: uint32(rank), Blob: blob})
		}
	}
	return archives
}
