package state

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// demand is what placement sees of the jobs that have not ended. Like jobs share one shape, to save memory.
type demand struct {
	jobs   map[uint64]openJob
	shapes map[string]*sharedShape
}

type openJob struct {
	job    *place.Job
	shared *sharedShape
}

type sharedShape struct {
	shape  *place.Shape
	traits string
	jobs   int
}

func (d demand) of(id uint64) *place.Job { return d.jobs[id].job }

// shapeOf finds the shape of like jobs, or makes one without keeping it.
func (d demand) shapeOf(owner string, spec *schedv1.JobSpec) *sharedShape {
	fields := place.ShapeFields(spec)
	fields.Name = owner
	traits, _ := proto.Marshal(fields) // its text has been through a decoder, so it is UTF-8
	if known := d.shapes[string(traits)]; known != nil {
		return known
	}
	return &sharedShape{shape: place.ShapeOf(owner, fields), traits: string(traits)}
}

func (v *View) addDemand(record *statepb.Job) {
	id, shared := record.GetId(), v.demand.shapeOf(record.GetOwner(), record.GetSpec())
	j := place.JobOf(id, record.GetSpec(), shared.shape, timeOf(record.GetSubmittedAt()))
	j.Typical = time.Duration(record.GetTypicalRun())
	j.Elements = func(yield func(place.Element) bool) { v.startable(v.jobs.get(id))(yield) }
	shared.jobs++
	v.demand.jobs[id], v.demand.shapes[shared.traits] = openJob{j, shared}, shared
}

func (v *View) dropDemand(id uint64) {
	open := v.demand.jobs[id]
	v.cluster.Dequeue(open.job)
	delete(v.demand.jobs, id)
	if open.shared.jobs--; open.shared.jobs == 0 {
		delete(v.demand.shapes, open.shared.traits)
	}
}

func (v *View) waits(j *statepb.Job) bool {
	for range v.startable(j) {
		return true
	}
	return false
}

// requeue puts a job that has not ended into the queue, or takes it out.
func (v *View) requeue(j *statepb.Job) {
	if v.waits(j) {
		v.cluster.Enqueue(v.demand.of(j.GetId()), int(j.GetClaims()))
	} else {
		v.cluster.Dequeue(v.demand.of(j.GetId()))
	}
}

func runOf(e *statepb.Element) place.RunID {
	return place.RunID{Job: e.GetJob(), Position: e.GetPosition()}
}

// heldShares lists those that are not released.
func heldShares(shares []*statepb.Share) (held []place.Share) {
	for _, share := range shares {
		if !share.GetReport().GetReleased() {
			held = append(held, place.Share{Node: share.GetNode(), Devices: share.GetDevices()})
		}
	}
	return held
}

// book takes the room of an element's active attempt.
func (v *View) book(e *statepb.Element) {
	a := active(e)
	for rank, share := range a.GetShares() {
		if !share.GetReport().GetReleased() {
			v.noteBooking(share.GetNode(), keyOf(e), rank)
		}
	}
	v.cluster.Start(v.demand.of(e.GetJob()), e.GetPosition(), timeOf(a.GetPlacedAt()), heldShares(a.GetShares()))
	if a.GetLeavingAt() != 0 {
		v.cluster.Stop(runOf(e), timeOf(a.GetLeavingAt()))
	}
}
