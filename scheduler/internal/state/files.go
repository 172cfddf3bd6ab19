package state

import (
	"iter"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

// Logs describes the logs of one attempt, one per rank.
type Logs struct {
	Attempt    wire.Key
	ArrayIndex *uint32
	Ranks      uint32
	Complete   bool
	Last       bool // its element has ended with it
}

// LogsOf yields the attempts of a job or an element in order, from a position on.
func (v *View) LogsOf(ref *schedv1.JobRef, first uint32) iter.Seq[Logs] {
	return func(yield func(Logs) bool) {
		j, position, err := v.find(ref)
		if err != nil {
			return
		}
		for e := range v.elementsOf(j.GetId(), max(first, position)) {
			if ref.ArrayIndex != nil && e.GetPosition() != position {
				return
			}
			for _, a := range e.GetAttempts() {
				ranks := uint32(len(a.GetShares())) * ranksPerNode(j.GetSpec())
				if !yield(Logs{attemptKey(e, a), arrayIndex(j, e.GetPosition()), ranks, a.GetEndedAt() != 0, a == latest(e) && Final(e.GetState())}) {
					return
				}
			}
		}
	}
}

// Bundle gives a job's bundle, or nil.
func (v *View) Bundle(job uint64) *schedv1.Blob { return v.jobs.get(job).GetSpec().GetBundle() }

// Bundles yields the owner and digest of every job's bundle.
func (v *View) Bundles() iter.Seq2[string, string] {
	return func(yield func(owner, digest string) bool) {
		for j := range v.jobs.all() {
			if bundle := j.GetSpec().GetBundle(); bundle != nil && !yield(j.GetOwner(), bundle.GetDigest()) {
				return
			}
		}
	}
}

// Results gives the digests of a job's checkpoints and outputs.
func (v *View) Results(job uint64) map[string]bool {
	digests := map[string]bool{}
	for e := range v.elementsOf(job, 0) {
		if e.GetCheckpoint() != nil {
			digests[e.GetCheckpoint().GetDigest()] = true
		}
		for _, archive := range outputsOf(v.jobs.get(job), e) {
			digests[archive.GetBlob().GetDigest()] = true
		}
	}
	return digests
}

// Forgotten reports whether a job has expired. A follower may not know of the newest ones yet.
func (v *View) Forgotten(job uint64) bool {
	return job <= v.header.GetLastJob() && v.jobs.get(job) == nil
}
