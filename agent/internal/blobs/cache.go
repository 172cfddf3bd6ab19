package blobs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/schedv1"
)

var digestForm = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Store keeps the archives that it downloads, by digest. It is safe for concurrent use.
type Store struct {
	link  *link.Link
	dir   string
	limit int64

	mu       sync.Mutex
	fetching map[string]chan struct{} // by digest; closed when that download ends
}

// Open makes a store whose cache in dir holds limit bytes, or one archive if that is larger.
func Open(l *link.Link, dir string, limit int64) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if !digestForm.MatchString(e.Name()) { // a download that was cut short
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
		}
	}
	return &Store{link: l, dir: dir, limit: limit, fetching: map[string]chan struct{}{}}, err
}

// open gives a file that stays readable even if it is evicted.
func (s *Store) open(ctx context.Context, job uint64, blob *schedv1.Blob) (*os.File, error) {
	if !digestForm.MatchString(blob.GetDigest()) {
		return nil, fmt.Errorf("%q is not a digest", blob.GetDigest())
	}
	release, err := s.claim(ctx, blob.GetDigest())
	if err != nil {
		return nil, err
	}
	defer release()
	path := filepath.Join(s.dir, blob.GetDigest())
	f, err := os.Open(path)
	if !errors.Is(err, fs.ErrNotExist) {
		_ = os.Chtimes(path, time.Time{}, time.Now()) // at worst it is evicted early
		return f, err
	}
	s.evict(s.limit - int64(blob.GetSize()))
	err = link.Retry(ctx, func() (err error) {
		f, err = s.download(ctx, job, blob, path)
		return err
	})
	return f, err
}

// claim lets the elements of an array share one download.
func (s *Store) claim(ctx context.Context, digest string) (release func(), err error) {
	for {
		s.mu.Lock()
		ended, busy := s.fetching[digest]
		if !busy {
			ended = make(chan struct{})
			s.fetching[digest] = ended
		}
		s.mu.Unlock()
		if !busy {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.fetching, digest)
				close(ended)
			}, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Store) download(ctx context.Context, job uint64, blob *schedv1.Blob, path string) (_ *os.File, err error) {
	draft, err := os.CreateTemp(s.dir, "draft")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			draft.Close()
			os.Remove(draft.Name())
		}
	}()
	if err := s.link.Download(ctx, link.JobBlobPath(job, blob.GetDigest()), blob, draft); err != nil {
		return nil, err
	}
	// The name vouches for the content, also after a power cut.
	if err := draft.Sync(); err != nil {
		return nil, err
	}
	if _, err := draft.Seek(0, 0); err != nil {
		return nil, err
	}
	return draft, os.Rename(draft.Name(), path)
}

// evict removes the archives that were used longest ago, until no more than room bytes are left.
func (s *Store) evict(room int64) {
	entries, _ := os.ReadDir(s.dir) // the download reports a folder that has gone
	var cached []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && digestForm.MatchString(e.Name()) {
			cached = append(cached, info)
		}
	}
	slices.SortFunc(cached, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range cached {
		if room -= info.Size(); room < 0 {
			os.Remove(filepath.Join(s.dir, info.Name()))
		}
	}
}
