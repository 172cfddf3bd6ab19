// Package logs sends the log files of tasks to the servers, and frees the disk behind them.
package logs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
)

const (
	chunkBytes = 1 << 20
	// Of all logs together. It bounds the agent's memory.
	chunksInFlight = 4
	// maxBacklog is the most of a log that waits on the node. Older bytes are dropped.
	maxBacklog = 2 << 30

	// A task that prints line by line would otherwise cost the servers a sync for each.
	gatherPause  = 20 * time.Millisecond
	pollPause    = 100 * time.Millisecond // without inotify
	longestPause = 2 * time.Second
	// How often the end of a log is offered to servers that answer, but with an error.
	maxRefusals = 12
)

// Appender is the part of the servers' API that takes logs.
type Appender interface {
	AppendLog(context.Context, *wire.AppendLogRequest) (*wire.AppendLogResponse, error)
}

// Shipper is safe for concurrent use.
type Shipper struct {
	servers Appender
	watcher *watcher
	buffers chan []byte
	backlog int64
}

// NewShipper makes the shipper of one node.
func NewShipper(servers Appender) *Shipper {
	s := &Shipper{servers: servers, watcher: newWatcher(), buffers: make(chan []byte, chunksInFlight), backlog: maxBacklog}
	for range chunksInFlight {
		s.buffers <- nil
	}
	return s
}

// Close is for when every Ship has returned.
func (s *Shipper) Close() { s.watcher.close() }

// stream is one log on its way.
type stream struct {
	*Shipper
	id   *wire.AttemptID
	rank uint32
	file *os.File

	sent     int64 // the servers need nothing before this
	freed    int64 // the disk holds nothing before this
	unwanted bool
}

// Ship sends the log at path as it grows. It returns once complete is closed and the servers have
// all that they want of it. Called again after a restart, it goes on where it was.
func (s *Shipper) Ship(ctx context.Context, id *wire.AttemptID, rank uint32, path string, complete <-chan struct{}) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	st := &stream{Shipper: s, id: id, rank: rank, file: file}
	if kept, err := file.Seek(0, unix.SEEK_DATA); err == nil {
		st.sent, st.freed = kept, kept
	}
	for failures, refusals := 0, 0; ctx.Err() == nil; {
		last := isClosed(complete)
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		if size <= st.sent {
			if last {
				return nil
			}
			st.awaitGrowth(ctx, complete)
			continue
		}
		err = st.advance(ctx, size)
		st.free()
		if err == nil {
			if failures, refusals = 0, 0; st.sent >= size {
				wait(ctx, gatherPause, complete)
			}
			continue
		}
		if last && !link.Transient(err) {
			if refusals++; refusals == maxRefusals {
				return err
			}
		}
		failures++
		wait(ctx, min(gatherPause<<min(failures-1, 10), longestPause), nil)
	}
	return ctx.Err()
}

// advance makes one try to send the next chunk.
func (st *stream) advance(ctx context.Context, size int64) error {
	if st.sent = max(st.sent, size-st.backlog); st.unwanted {
		st.sent = size
		return nil
	}
	var buffer []byte
	select {
	case buffer = <-st.buffers:
		defer func() { st.buffers <- buffer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	length := int(min(size-st.sent, chunkBytes))
	if len(buffer) < length {
		buffer = make([]byte, length)
	}
	if _, err := st.file.ReadAt(buffer[:length], st.sent); err != nil {
		return err
	}
	answer, err := st.servers.AppendLog(ctx, &wire.AppendLogRequest{
		Id: st.id, Rank: st.rank, Offset: uint64(st.sent), Data: buffer[:length],
	})
	switch code := connect.CodeOf(err); {
	case code == connect.CodeNotFound, code == connect.CodePermissionDenied:
		st.unwanted = true
	case err != nil:
		return err
	case int64(answer.GetSize()) == st.sent || int64(answer.GetSize()) < st.freed:
		return errors.New("the servers do not keep the log that they are sent")
	default:
		st.sent = int64(answer.GetSize())
	}
	return nil
}

// free gives back the disk under whole chunks that are sent, but for what End needs.
func (st *stream) free() {
	if end := (st.sent - endBytes) / chunkBytes * chunkBytes; end > st.freed {
		// Where the file system cannot, the log stays whole until its attempt ends.
		_ = unix.Fallocate(int(st.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, st.freed, end-st.freed)
		st.freed = end
	}
}

func (st *stream) awaitGrowth(ctx context.Context, complete <-chan struct{}) {
	written := make(chan struct{}, 1)
	disarm, armed := st.watcher.arm(st.file.Name(), written)
	defer disarm()
	if !armed {
		wait(ctx, pollPause, complete)
		return
	}
	if size, err := st.file.Seek(0, io.SeekEnd); err != nil || size > st.sent {
		return
	}
	select {
	case <-written:
	case <-complete:
	case <-ctx.Done():
	}
}

func wait(ctx context.Context, d time.Duration, sooner <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-sooner:
	case <-ctx.Done():
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
