package depot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
)

// maxBytes bounds sizes and offsets, so that their sums cannot overflow.
const maxBytes = 1 << 56

// A segment is one file of a log. What lies between two segments was dropped.
// The last may be empty, to record how long the log is.
type segment struct{ start, size int64 }

func (s segment) end() int64 { return s.start + s.size }

func segmentName(start int64) string { return fmt.Sprintf("%020d", start) }

func parseSegmentName(name string) (start int64, ok bool) {
	start, err := strconv.ParseInt(name, 10, 64)
	return start, err == nil && start >= 0 && start <= maxBytes && name == segmentName(start)
}

// segmentStarts lists where the segments in dir begin, in order.
func segmentStarts(dir string) ([]int64, error) {
	names, err := list(dir)
	var starts []int64
	for _, name := range names {
		if start, ok := parseSegmentName(name); ok {
			starts = append(starts, start)
		}
	}
	return starts, err
}

// logFile is a log's folder, read afresh for each use so that an idle log costs nothing. Its user holds the folder's lock.
type logFile struct {
	dir      string
	segments []segment
}

func loadLog(dir string) (*logFile, error) {
	l := &logFile{dir: dir}
	starts, err := segmentStarts(dir)
	for _, start := range starts {
		if info, statErr := os.Stat(l.path(start)); statErr == nil {
			l.segments = append(l.segments, segment{start, info.Size()})
		} else {
			err = errors.Join(err, unlessMissing(statErr))
		}
	}
	return l, err
}

func (l *logFile) path(start int64) string { return filepath.Join(l.dir, segmentName(start)) }

func (l *logFile) last() segment {
	if len(l.segments) == 0 {
		return segment{}
	}
	return l.segments[len(l.segments)-1]
}

// size counts dropped bytes too.
func (l *logFile) size() int64 { return l.last().end() }

func (l *logFile) stored() int64 { return storedIn(l.segments) }

func storedIn(segments []segment) (n int64) {
	for _, s := range segments {
		n += s.size
	}
	return n
}

// begin makes an empty segment at start the last one.
func (l *logFile) begin(start int64) error {
	if last := l.last(); len(l.segments) > 0 && last.size == 0 {
		if err := os.Rename(l.path(last.start), l.path(start)); err != nil {
			return err
		}
		l.segments[len(l.segments)-1].start = start
		return syncPath(l.dir)
	}
	if err := makeDir(l.dir); err != nil {
		return err
	}
	if err := os.WriteFile(l.path(start), nil, 0o600); err != nil {
		return err
	}
	l.segments = append(l.segments, segment{start: start})
	return syncPath(l.dir)
}

// extend adds data to the last segment, and syncs it.
func (l *logFile) extend(data []byte) error {
	last := &l.segments[len(l.segments)-1]
	file, err := os.OpenFile(l.path(last.start), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.WriteAt(data, last.size); err == nil {
		err = file.Sync()
	}
	if err != nil {
		// Bytes that may not be on disk must not pass for stored when the writer tries again.
		return errors.Join(err, file.Truncate(last.size))
	}
	last.size += int64(len(data))
	return nil
}

// dropMiddle deletes one segment, so that a single hole parts a head and a tail of like size.
// The first segment and the tail's last two always stay. It returns the bytes freed, or 0 if nothing can go.
func (l *logFile) dropMiddle() (int64, error) {
	n := len(l.segments)
	if n < 4 {
		return 0, nil
	}
	half := l.stored() / 2
	victim := 1
	for victim < n && l.segments[victim].start == l.segments[victim-1].end() {
		victim++
	}
	if victim == n { // no hole yet
		victim = sort.Search(n, func(i int) bool { return storedIn(l.segments[:i+1]) > half })
	} else if storedIn(l.segments[:victim]) > half {
		victim--
	}
	latest := n - 3
	if last := l.last(); last.size > 0 && l.segments[n-2].end() < last.start {
		latest++ // the tail has only begun
	}
	victim = min(max(victim, 1), latest)
	gone := l.segments[victim]
	if err := os.Remove(l.path(gone.start)); err != nil {
		return 0, err
	}
	l.segments = slices.Delete(l.segments, victim, victim+1)
	return gone.size, nil
}

// readSegments returns up to limit bytes that follow each other, from the first stored byte at or after offset.
// With none, at is the larger of offset and the log's size.
func readSegments(dir string, offset int64, limit int) (data []byte, at int64, err error) {
	starts, err := segmentStarts(dir)
	if err != nil {
		return nil, 0, err
	}
	at = offset
	first := max(sort.Search(len(starts), func(i int) bool { return starts[i] > offset })-1, 0)
	for _, start := range starts[first:] {
		if start > at+int64(len(data)) {
			if len(data) > 0 {
				break
			}
			at = start
		}
		data, err = readInto(data, filepath.Join(dir, segmentName(start)), at+int64(len(data))-start, limit)
		if err != nil || len(data) == limit {
			break
		}
	}
	return data, at, err
}

// readInto appends what the file holds from offset on to data, until that has limit bytes.
func readInto(data []byte, path string, offset int64, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size <= offset {
		return data, err
	}
	want := int(min(size-offset, int64(limit-len(data))))
	data = slices.Grow(data, want)
	n, err := file.ReadAt(data[len(data):][:want], offset)
	return data[:len(data)+n], err
}
