package depot

import (
	"os"
	"sync"
	"sync/atomic"
)

// space is what is remembered of a space between two runs of Collect.
type space struct {
	// Guarded by Depot.mu.
	users   int
	changed chan struct{} // nil if nobody waits

	counting  sync.Mutex
	counted   bool
	blobBytes atomic.Int64 // with those on their way in
	logBytes  atomic.Int64
}

// spaceLocked needs d.mu.
func (d *Depot) spaceLocked(name string) *space {
	s := d.spaces[name]
	if s == nil {
		s = new(space)
		d.spaces[name] = s
	}
	return s
}

// inSpace runs change with the space's usage counted and its folders safe from Collect. Every change to a space goes through it.
func (d *Depot) inSpace(name string, change func(*space) error) error {
	d.mu.Lock()
	s := d.spaceLocked(name)
	s.users++
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		s.users--
		d.mu.Unlock()
	}()
	if err := d.count(name, s); err != nil {
		return err
	}
	return change(s)
}

func (d *Depot) count(name string, s *space) error {
	s.counting.Lock()
	defer s.counting.Unlock()
	if s.counted {
		return nil
	}
	var blobs, logs int64
	err := d.walkSpace(name, func(b blobID) error {
		blobs += fileSize(d.blobPath(b))
		return nil
	}, func(id logID) error {
		l, err := loadLog(d.logDir(id))
		logs += l.stored()
		return err
	})
	s.blobBytes.Store(blobs)
	s.logBytes.Store(logs)
	s.counted = err == nil
	return err
}

// fileSize is 0 for a file that is not there.
func fileSize(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}

// LogChanged returns a channel that is closed when a log in the space next grows on this server,
// or sooner, by Collect. Call it before ReadLog.
func (d *Depot) LogChanged(space string) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.spaceLocked(space)
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// wakeLocked needs Depot.mu.
func (s *space) wakeLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
