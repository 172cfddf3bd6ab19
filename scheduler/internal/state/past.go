package state

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Past gives a page of about that size of the elements that have run, or still do.
func (v *View) Past(req *schedv1.ListHistoryRequest, now time.Time, pageBytes int) *schedv1.ListHistoryResponse {
	page, size := &schedv1.ListHistoryResponse{}, 0
	for j := range v.jobs.from(req.GetPageJob()) {
		var past *schedv1.PastJob
		first := uint32(0)
		if j.GetId() == req.GetPageJob() {
			first = req.GetPagePosition()
		}
		for e := range v.elementsOf(j.GetId(), first) {
			if len(e.GetAttempts()) == 0 {
				continue
			} else if size > pageBytes {
				page.NextPageJob, page.NextPagePosition = j.GetId(), e.GetPosition()
				return page
			} else if past == nil {
				past = &schedv1.PastJob{Id: j.GetId(), Owner: j.GetOwner(), Spec: place.JobFields(j.GetSpec())}
				page.Jobs, size = append(page.Jobs, past), size+proto.Size(past)
			}
			run := pastRun(j, e, now)
			past.Runs, size = append(past.Runs, run), size+proto.Size(run)
		}
	}
	return page
}

func pastRun(j *statepb.Job, e *statepb.Element, now time.Time) *schedv1.PastRun {
	ready, ran := j.GetSubmittedAt(), time.Duration(0)
	if spec := j.GetSpec(); spec.GetHold() || len(spec.GetAfter()) > 0 || spec.GetArray().GetLimit() > 0 {
		ready = e.GetAttempts()[0].GetPlacedAt()
	}
	for _, a := range e.GetAttempts() {
		end := now
		if a.GetEndedAt() != 0 {
			end = timeOf(a.GetEndedAt())
		}
		ran += max(end.Sub(timeOf(a.GetPlacedAt())), 0)
	}
	return &schedv1.PastRun{ArrayIndex: arrayIndex(j, e.GetPosition()), ReadyAt: stamp(ready), Ran: durationpb.New(ran)}
}
