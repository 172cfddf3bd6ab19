// Package logmux merges the logs of a job's tasks into one stream.
package logmux

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// maxHeld bounds the unfinished lines of all tasks together.
const maxHeld = 4 << 20

// Merger writes one task's log byte for byte, and the logs of several in whole
// lines, each behind its task's prefix. It is safe for concurrent use.
type Merger struct {
	out      io.Writer
	terminal bool
	request  *schedv1.StreamLogsRequest
	note     func(string)

	mu       sync.Mutex
	held     map[task][]byte // lines that have yet to end
	heldSize int
	attempts map[uint32]uint32 // by array index, the latest that is past the first
	open     *task             // whose line the output ends in
	last     byte              // the last byte of that line
	buffer   []byte
	err      error
}

type task struct {
	index, attempt, rank uint32
	prefix               string
}

// New makes a Merger for the answers to a request. note is told of restarts and of dropped bytes.
func New(out io.Writer, terminal bool, request *schedv1.StreamLogsRequest, note func(string)) *Merger {
	return &Merger{out: out, terminal: terminal, request: request, note: note, held: map[task][]byte{}, attempts: map[uint32]uint32{}}
}

// Write takes the next piece of one task's log.
func (m *Merger) Write(chunk client.LogChunk) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	at, data := chunk.GetAt(), chunk.GetData()
	t := task{at.GetArrayIndex(), at.GetAttempt(), at.GetRank(), m.prefix(chunk)}
	if t.attempt > max(m.attempts[t.index], 1) && m.request.GetAttempt() == 0 {
		m.attempts[t.index] = t.attempt
		m.announce(fmt.Sprintf("job %s, attempt %d:", m.name(at), t.attempt))
	}
	if chunk.Dropped > 0 {
		m.release(t)
		m.announce(fmt.Sprintf("%s of the log of job %s, rank %d, are left out here: the log passed a quota, or they were lost with a disk or in a restore",
			jobspec.FormatBytes(chunk.Dropped), m.name(at), t.rank))
	}
	if t.prefix == "" {
		m.endLine()
		m.buffer = append(m.buffer, data...)
		return m.send()
	}
	if whole := bytes.LastIndexByte(data, '\n') + 1; whole > 0 {
		m.release(t)
		m.emit(t, data[:whole])
		data = data[whole:]
	}
	if len(data) > 0 {
		m.held[t] = append(m.held[t], data...)
		m.heldSize += len(data)
	}
	if chunk.GetComplete() {
		m.release(t)
		if m.open != nil && *m.open == t {
			m.endLine()
		}
	}
	if m.heldSize > maxHeld {
		m.releaseIf(always)
	}
	return m.send()
}

// Tick shows unfinished lines: all on a terminal, and elsewhere only progress
// bars, so that a slow line is not cut in two in a file.
func (m *Merger) Tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.releaseIf(func(line []byte) bool { return m.terminal || bytes.IndexByte(line[:len(line)-1], '\r') >= 0 })
	_ = m.send() // the next Write or Close reports it
}

// Close writes what is left.
func (m *Merger) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.releaseIf(always)
	m.endLine()
	return m.send()
}

func always([]byte) bool { return true }

func (m *Merger) name(at *schedv1.LogPosition) string {
	return jobspec.FormatRef(&schedv1.JobRef{Id: m.request.GetJob().GetId(), ArrayIndex: at.ArrayIndex})
}

func (m *Merger) prefix(chunk client.LogChunk) string {
	at := chunk.GetAt()
	elements := at.ArrayIndex != nil && m.request.Job.ArrayIndex == nil
	ranks := chunk.GetRanks() > 1 && m.request.Rank == nil
	switch {
	case elements && ranks:
		return fmt.Sprintf("[%s:%d] ", m.name(at), at.GetRank())
	case elements:
		return fmt.Sprintf("[%s] ", m.name(at))
	case ranks:
		return fmt.Sprintf("[%d] ", at.GetRank())
	}
	return ""
}

func (m *Merger) announce(text string) {
	m.endLine()
	if m.send() == nil {
		m.note(text)
	}
}

func (m *Merger) releaseIf(due func(line []byte) bool) {
	tasks := slices.SortedFunc(maps.Keys(m.held), func(a, b task) int {
		return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(a.attempt, b.attempt), cmp.Compare(a.rank, b.rank))
	})
	for _, t := range tasks {
		if due(m.held[t]) {
			m.release(t)
		}
	}
}

func (m *Merger) release(t task) {
	m.emit(t, m.held[t])
	m.heldSize -= len(m.held[t])
	delete(m.held, t)
}

func (m *Merger) emit(t task, data []byte) {
	breaks := "\n"
	if m.terminal {
		breaks = "\n\r" // a carriage return would let a progress bar cover its prefix
	}
	for len(data) > 0 {
		if m.open != nil && *m.open != t {
			m.endLine()
		}
		if m.open == nil || m.terminal && m.last == '\r' && data[0] != '\n' {
			m.buffer = append(m.buffer, t.prefix...)
		}
		end := cmp.Or(bytes.IndexAny(data, breaks)+1, len(data))
		m.buffer = append(m.buffer, data[:end]...)
		m.open, m.last, data = &t, data[end-1], data[end:]
		if m.last == '\n' {
			m.open = nil
		}
	}
}

func (m *Merger) endLine() {
	if m.open != nil {
		m.buffer, m.open = append(m.buffer, '\n'), nil
	}
}

func (m *Merger) send() error {
	if len(m.buffer) > 0 && m.err == nil {
		_, m.err = m.out.Write(m.buffer)
	}
	m.buffer = m.buffer[:0]
	return m.err
}
