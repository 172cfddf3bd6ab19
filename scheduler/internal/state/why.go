package state

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
)

// Explain says why a job waits. The function that it returns adds the
// expected start, which takes longer, and may be called after Read has returned.
func (v *View) Explain(ref *schedv1.JobRef, now time.Time, silent map[string]bool) (func() *schedv1.Explanation, error) {
	job, err := v.Describe(ref)
	if err != nil {
		return nil, err
	}
	record, j := v.jobs.get(ref.GetId()), v.demand.of(ref.GetId())
	out := &schedv1.Explanation{Id: ref.GetId(), State: job.GetState()}
	asItIs := func() *schedv1.Explanation { return out }
	if job.GetState() != schedv1.JobState_JOB_STATE_QUEUED && job.GetElements().GetQueued() == 0 {
		out.Cause, out.Reason = "not_waiting", job.GetReason()
		return asItIs, nil
	} else if !j.Waits() {
		out.Cause, out.Reason, out.Outlook = "array_limit", waitReason(record, nil), "it is not in line yet"
		if record.GetHeld() {
			out.Cause, out.Reason = "held", fmt.Sprintf("it is held; sched release %d lets it go", ref.GetId())
		} else if waitsFor := record.GetWaitsFor(); len(waitsFor) > 0 {
			out.Cause, out.OtherJob = "dependency", new(waitsFor[0].GetJob())
		}
		return asItIs, nil
	}

	defer v.consult()()
	round := place.Round{Now: now, Silent: silent, Limit: sharesPerRound}
	x := v.cluster.Why(j, round)
	out.Nodes, out.FittingNodes, out.NeededNodes = uint32(x.Nodes), uint32(x.Fitting), uint32(j.Shape.MinNodes)
	out.FreeGpuMilli, out.Scattered, out.Reserved = uint64(x.FreeMilli), x.Scattered, x.Reserved
	out.JobsAhead, out.FirstAhead = uint32(x.Ahead), x.FirstAhead
	if x.Other != 0 {
		out.OtherJob = new(x.Other)
	}
	for _, f := range x.Falls {
		check, text := wordFall(f, j.Shape)
		out.Falls = append(out.Falls, &schedv1.Fall{Check: check, Text: text, NodeCount: uint32(f.Nodes), Nodes: f.First})
	}
	if r := v.cluster.Refuse(j.Queue, j.Shape); r != nil {
		out.Cause, out.Reason, out.Outlook = "refused", "it "+waitsForChange(r), "nothing that the cluster has now would ever let it start"
		return asItIs, nil
	} else if x.Unserved {
		out.Cause, out.Reason = "out_of_service", "too few of the nodes and cards that could run it are in service"
		out.Outlook = "it depends on when they come back"
		return asItIs, nil
	}
	out.Cause, out.Reason = v.wordCause(x, j)
	forecast := v.cluster.Forecast(j, round)
	return func() *schedv1.Explanation {
		switch start, outlook := forecast(); outlook {
		case place.Foreseen:
			out.ExpectedStart, out.Outlook = timestamppb.New(start), "if every job takes its whole time limit, and no more are submitted"
		case place.OpenEnded:
			out.Outlook = "it waits for jobs that have no time limit"
		case place.TooFar:
			out.Outlook = "there are too many jobs to play through"
		}
		return out
	}, nil
}

// waitsForChange words the refusal of a job that is queued all the same.
func waitsForChange(r *schedv1.Refusal) string {
	if r.GetDemand() == "queue" {
		return "waits for its queue to allow " + r.GetWanted()
	}
	return fmt.Sprintf("waits for a node to join that meets %s (%s)", r.GetDemand(), r.GetWanted())
}

func cards(milli int64) string {
	if milli == place.WholeCard {
		return "1 card"
	}
	return fmt.Sprint(float64(milli)/place.WholeCard, " cards")
}

func (v *View) wordCause(x *place.Explanation, j *place.Job) (cause, reason string) {
	q, s := v.queueNamed(j.Queue), j.Shape
	overLimit := fmt.Sprintf("and the job needs %s", cards(int64(s.MinNodes*s.Cards)*s.CardMilli))
	if x.Other != 0 {
		overLimit = fmt.Sprintf("and job %d is first in line for more", x.Other)
	}
	switch x.Cause {
	case place.Starts:
		return "starting", "it has room, and is about to start"
	case place.BackingOff:
		return "backing_off", "it has room, and pauses after a failure"
	case place.MakingRoom:
		return "preempting", "other jobs are being stopped, and their room is kept for it"
	case place.QueueLimit:
		return "queue_limit", fmt.Sprintf("the queue %s holds %s of its limit of %s, %s", j.Queue, cards(x.QueueMilli), cards(int64(q.GetLimitMilli())), overLimit)
	case place.UserLimit:
		return "user_limit", fmt.Sprintf("%s holds %s in the queue %s, which allows each user %s, %s",
			s.Owner, cards(x.UserMilli), j.Queue, cards(int64(q.GetUserLimitMilli())), overLimit)
	case place.Behind:
		if x.Other == 0 {
			return "behind", "jobs ahead of it go first"
		}
		return "behind", fmt.Sprintf("job %d needs the same, and is ahead of it", x.Other)
	case place.Reserved:
		return "reserved", fmt.Sprintf("there is room, but it would delay job %d, which has a reservation; with a short enough --time it could fill the gap", x.Other)
	case place.Maintenances:
		return "maintenance", "there is room, but it could run into maintenance; sched maintenance list shows when"
	}
	if x.Scattered {
		return "no_room", "enough cards are free, but they are scattered"
	}
	return "no_room", "too few nodes have room for it"
}

func wordFall(f place.Fall, s *place.Shape) (check, text string) {
	switch f.Check {
	case place.Demand:
		return f.Name, fmt.Sprintf("cannot meet %s (%s)", f.Name, f.Wanted)
	case place.InService:
		return "in_service", "out of service"
	case place.Healthy:
		return "healthy", "too many faulty or slow cards"
	case place.FreeCards:
		if s.CardMilli < place.WholeCard {
			return "free_gpus", fmt.Sprintf("no card with %v free", float64(s.CardMilli)/place.WholeCard)
		}
		return "free_gpus", fmt.Sprintf("fewer than %s wholly free", cards(int64(s.Cards)*place.WholeCard))
	case place.FreeCPUs:
		return "free_cpus", fmt.Sprintf("too few free CPUs (it needs %v)", float64(s.CPUMilli)/1000)
	case place.FreeMemory:
		return "free_memory", fmt.Sprintf("too little free memory (it needs %s)", jobspec.FormatBytes(uint64(s.Memory)))
	case place.NoMaintenance:
		return "maintenance", "reserved for maintenance"
	}
	return "reserved", "reserved for another job"
}
