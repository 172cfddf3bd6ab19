package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
)

const maxQueues = 1000

type named interface{ GetName() string }

func findNamed[T named](list []T, name string) (int, bool) {
	return slices.BinarySearchFunc(list, name, func(item T, name string) int { return strings.Compare(item.GetName(), name) })
}

// withNamed puts an item into a copy of the list, since readers may keep the list.
func withNamed[T named](list []T, item T) []T {
	list = withoutNamed(list, item.GetName())
	at, _ := findNamed(list, item.GetName())
	return slices.Insert(list, at, item)
}

func withoutNamed[T named](list []T, name string) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return item.GetName() == name })
}

// queueNamed gives a queue's settings, or nil if it has none.
func (v *View) queueNamed(name string) *schedv1.Queue {
	if at, found := findNamed(v.header.GetQueues(), name); found {
		return v.header.GetQueues()[at]
	}
	return nil
}

func (t *transition) setQueue(req *schedv1.SetQueueRequest) error {
	name := req.GetQueue().GetName()
	q := proto.CloneOf(t.queueNamed(name))
	if q == nil {
		if q = (&schedv1.Queue{Name: name}); len(t.header.GetQueues()) == maxQueues {
			return refuse(ErrLimit, "the cluster has %d queues, which is the limit", maxQueues)
		}
	}
	from, to := req.GetQueue().ProtoReflect(), q.ProtoReflect()
	for _, fieldName := range req.GetFields() {
		if field := to.Descriptor().Fields().ByName(protoreflect.Name(fieldName)); field != nil && from.Has(field) {
			to.Set(field, from.Get(field))
		} else if field != nil {
			to.Clear(field)
		}
	}
	if q.LimitMilli != nil && q.GetQuotaMilli() > q.GetLimitMilli() {
		return refuse(ErrConflict, "the quota of the queue %s (%v cards) would be above its limit (%v)",
			name, float64(q.GetQuotaMilli())/place.WholeCard, float64(q.GetLimitMilli())/place.WholeCard)
	}
	t.header.Queues, t.replan = withNamed(t.header.GetQueues(), q), true
	t.cluster.SetQueue(name, place.QueueOf(q))
	t.record("queue %s: set %s", name, cmp.Or(strings.Join(req.GetFields(), ", "), "up"))
	return nil
}

func (t *transition) removeQueue(name string) error {
	if t.queueNamed(name) == nil {
		return refuse(ErrNotFound, "no queue %q has been set up; sched queue list shows them", name)
	}
	for id := range t.open.all() {
		if name != jobspec.DefaultQueue && t.demand.of(id).Queue == name {
			return refuse(ErrConflict, "job %d is still in the queue %s; wait for its jobs, or cancel them", id, name)
		}
	}
	t.header.Queues, t.replan = withoutNamed(t.header.GetQueues(), name), true
	t.cluster.SetQueue(name, place.QueueOf(nil))
	t.record("queue %s: removed", name)
	return nil
}

// JoinQueue holds a job to the rules of its queue, and gives it the queue's time limit if it has none.
// Until the first queue is set up, any name will do.
func (v *View) JoinQueue(owner string, spec *schedv1.JobSpec) error {
	name, limit := spec.GetQueue(), spec.GetTimeLimit()
	switch q := v.queueNamed(name); {
	case q == nil && name != jobspec.DefaultQueue && len(v.header.GetQueues()) > 0:
		return refuse(ErrNotFound, "there is no queue %q; sched queue list shows them", name)
	case q == nil:
	case len(q.GetUsers()) > 0 && !slices.Contains(q.GetUsers(), owner):
		return refuse(ErrConflict, "the queue %s does not take the jobs of %s; choose another of those that sched queue list shows", name, owner)
	case q.MaxPriority != nil && spec.GetPriority() > q.GetMaxPriority():
		return refuse(ErrConflict, "the priority %d is above the %d that the queue %s allows", spec.GetPriority(), q.GetMaxPriority(), name)
	case limit == nil:
		spec.TimeLimit = q.GetMaxTime()
	case q.GetMaxTime() != nil && limit.AsDuration() > q.GetMaxTime().AsDuration():
		return refuse(ErrConflict, "the time limit of %v is above the %v that the queue %s allows", limit.AsDuration(), q.GetMaxTime().AsDuration(), name)
	}
	return nil
}

// Queues lists those that have settings or jobs, and the default one, by name.
func (v *View) Queues() (queues []*schedv1.Queue) {
	defer v.consult()()
	loads := v.cluster.Loads()
	names := append(slices.Collect(maps.Keys(loads)), jobspec.DefaultQueue)
	for _, q := range v.header.GetQueues() {
		names = append(names, q.GetName())
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		q, load := cmp.Or(proto.CloneOf(v.queueNamed(name)), &schedv1.Queue{Name: name}), loads[name]
		q.MinRun = durationpb.New(place.QueueOf(q).MinRun)
		q.UsedMilli, q.Running, q.Waiting = uint64(load.Milli), uint32(load.Running), uint32(load.Waiting)
		queues = append(queues, q)
	}
	return queues
}

// Usage sums card time by user and queue, over today and the days before it. 0 days stand for all.
func (v *View) Usage(now time.Time, days uint32) (usage []*schedv1.Usage) {
	const day = 24 * time.Hour
	defer v.consult()()
	sums, today := map[[2]string]float64{}, now.UnixNano()/int64(day)
	for _, use := range v.cluster.Usage(now) {
		if days == 0 || use.Day > today-int64(days) {
			sums[[2]string{use.User, use.Queue}] += float64(use.Amount)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(sums), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		usage = append(usage, &schedv1.Usage{User: key[0], Queue: key[1], GpuHours: sums[key] / place.WholeCard / float64(time.Hour.Milliseconds())})
	}
	return usage
}
