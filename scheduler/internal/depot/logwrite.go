package depot

import "context"

// Segments grow with the log, so that it has few files and dropping one loses a small share of it.
const (
	minSegmentBytes = 256 << 10
	maxSegmentBytes = 64 << 20
	segmentShare    = 8
	// Inside the reserve, logs still keep a short head and tail, until half of it or this much is left.
	maxDiskFloor = 256 << 20
)

// A piece is a run of a log's bytes. Its sender has nothing from after up to at.
type piece struct {
	after, at int64
	data      []byte
}

func (p piece) end() int64 { return p.at + int64(len(p.data)) }

// storePiece adds to this server's copy whatever part of p is new, and returns the copy's size.
// If that is less than p.after, the copy is behind and nothing was written.
func (d *Depot) storePiece(ctx context.Context, id logID, p piece) (size int64, err error) {
	dir := d.logDir(id)
	err = d.inSpace(id.space, func(s *space) error {
		return d.files.with(ctx, dir, func() error {
			l, err := loadLog(dir)
			if size = l.size(); err != nil || size < p.after {
				return err
			}
			if size >= p.end() {
				if len(l.segments) == 0 {
					return nil
				}
				return syncPath(l.path(l.last().start)) // a process that was killed may have written it
			}
			defer func() {
				d.mu.Lock()
				defer d.mu.Unlock()
				s.wakeLocked()
			}()
			at := max(p.at, size)
			size = p.end()
			if err = d.grow(s, l, at, p.data[at-p.at:]); outOfRoom(err) {
				// With no room even to note the size, the next append finds a gap and notes it then.
				if err = l.begin(size); outOfRoom(err) {
					return nil
				}
			}
			return err
		})
	})
	return size, err
}

// grow writes data at offset at, which is not before the end of l, and keeps l within the limits.
func (d *Depot) grow(s *space, l *logFile, at int64, data []byte) error {
	free, err := d.unpromisedBytes()
	if err != nil {
		return err
	}
	end := at + int64(len(data))
	smallest := max(min(minSegmentBytes, min(d.config.LogLimit, d.config.SpaceLogLimit)/(2*segmentShare)), 1)
	floor := min(d.config.ReserveBytes/2, maxDiskFloor)
	crowded := func() bool { return s.logBytes.Load() > d.config.SpaceLogLimit || free < d.config.ReserveBytes }
	trim := func() error {
		for l.stored() > d.config.LogLimit || crowded() {
			freed, err := l.dropMiddle()
			if freed == 0 {
				return err
			}
			s.logBytes.Add(-freed)
			free += freed
		}
		return nil
	}
	for at < end {
		capacity := min(max(l.stored()/segmentShare, smallest), maxSegmentBytes)
		if crowded() {
			capacity = smallest
		}
		last := l.last()
		fresh := len(l.segments) == 0 || last.end() < at || last.size >= capacity
		if !fresh {
			capacity -= last.size
		}
		n := min(capacity, end-at)
		if free-n < floor {
			break
		}
		if fresh {
			if err := l.begin(at); err != nil {
				return err
			}
		}
		if err := l.extend(data[:n]); err != nil {
			return err
		}
		at, data, free = at+n, data[n:], free-n
		s.logBytes.Add(n)
		if err := trim(); err != nil {
			return err
		}
	}
	if l.size() < end {
		if err := trim(); err != nil {
			return err
		}
		return l.begin(end)
	}
	return nil
}
