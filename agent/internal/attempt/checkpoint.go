package attempt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/protocol/schedv1"
)

// How soon a checkpoint that was being written is tried again.
const changingPause = 2 * time.Second

// saver stores the first node's checkpoint folder on the servers. On the others it only warns of
// files that would be lost. A nil one does nothing.
type saver struct {
	a       *Attempt
	saved   chan *schedv1.Blob
	cancel  func()
	stopped chan struct{}
	last    [sha256.Size]byte // of the listing that was last saved, restored or refused
	warned  bool
}

func (a *Attempt) startSaver() {
	if a.saver != nil || a.plan == nil || a.order.GetSharedCheckpoints() != "" {
		return
	}
	if a.order.GetNodeRank() != 0 && len(a.tasks) > 0 {
		return // it can no longer tell what was restored from what the job wrote
	}
	s := &saver{a: a, saved: make(chan *schedv1.Blob), stopped: make(chan struct{}), last: fingerprint(nil)}
	if a.order.GetCheckpoint() != nil && len(a.tasks) == 0 {
		restored, _ := s.list() // failing that, the servers find that they have it already
		s.last = fingerprint(restored)
	}
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(a.wanted)
	a.saver = s
	go s.run(ctx, max(a.spec.GetCheckpointEvery().AsDuration(), 10*time.Millisecond))
}

func (s *saver) run(ctx context.Context, every time.Duration) {
	defer close(s.stopped)
	for pause := every; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		before := s.last
		blob, again := s.save(ctx)
		if pause = every; again {
			pause = min(every, changingPause)
		}
		if blob == nil {
			continue
		}
		select {
		case s.saved <- blob:
		case <-ctx.Done():
			s.last = before // nobody has heard of it
			return
		}
	}
}

func (s *saver) results() <-chan *schedv1.Blob {
	if s == nil {
		return nil
	}
	return s.saved
}

// finish ends the saving at intervals, and saves once more if asked to.
func (s *saver) finish(ctx context.Context, save bool) (blob *schedv1.Blob) {
	if s == nil {
		return nil
	}
	s.cancel()
	<-s.stopped
	if save {
		blob, _ = s.save(ctx)
	}
	return blob
}

// save gives no blob if nothing has changed, or if it fails. again says that the job was writing.
func (s *saver) save(ctx context.Context) (blob *schedv1.Blob, again bool) {
	entries, err := s.list()
	listed := fingerprint(entries)
	if err != nil {
		listed = sha256.Sum256([]byte(err.Error()))
	}
	if listed == s.last || s.warned {
		return nil, false
	}
	if s.warned = s.a.order.GetNodeRank() != 0; s.warned {
		s.a.note(s.a.ranks()[0], "without shared storage, only the first node's SCHED_CHECKPOINT_DIR outlives the attempt; what this node wrote there does not")
		return nil, false
	}
	if err == nil {
		blob, err = s.a.node.Blobs.Upload(ctx, s.a.id.GetJob(), s.a.site.Account, entries)
	}
	if err == nil {
		s.last = listed
		return blob, false
	}
	if now, _ := s.list(); ctx.Err() != nil || errors.Is(err, archive.ErrChanged) || fingerprint(now) != fingerprint(entries) {
		return nil, true
	}
	s.last = listed
	s.a.note(0, fmt.Sprintf("the files in SCHED_CHECKPOINT_DIR are not saved: %v", err))
	return nil, false
}

func (s *saver) list() (entries []archive.Entry, err error) {
	err = s.a.site.Account.Do(func() (err error) {
		entries, _, err = archive.Match(s.a.site.Checkpoints, []string{"."})
		return err
	})
	return entries, err
}

func fingerprint(entries []archive.Entry) [sha256.Size]byte {
	hash := sha256.New()
	for _, e := range entries {
		fmt.Fprintf(hash, "%q %d %v %d %q\n", e.Name, e.Size, e.Mode, e.ModTime.UnixNano(), e.Link)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}
