package client

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/schedv1"
)

// maxResume keeps the request for a large array small. The logs left out of it
// are sent again, and what was seen of them is skipped.
const maxResume = 5000

// LogChunk is the next piece of one task's log.
type LogChunk struct {
	*schedv1.StreamLogsResponse
	// Dropped counts the bytes just before this piece that a quota discarded, or that were lost with a disk or in a restore.
	Dropped uint64
}

// Logs hands a job's logs to receive. It resumes after a lost connection, so
// that each byte, and the end of each log, arrives once.
func (c *Client) Logs(ctx context.Context, req *schedv1.StreamLogsRequest, receive func(LogChunk) error) error {
	req, seen := proto.CloneOf(req), logProgress{}
	for _, at := range req.GetResume() {
		seen.of(at).at.Offset = at.GetOffset()
	}
	var refused error // receive's own, which is never a reason to try again
	err := c.retry(ctx, req.GetFollow(), func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		req.Resume = seen.positions()
		stream, err := c.StreamLogs(ctx, req)
		if err != nil {
			return err
		}
		defer func() {
			cancel() // Close would otherwise read what is left
			stream.Close()
		}()
		for stream.Receive() {
			if chunk, fresh := seen.advance(stream.Msg()); fresh {
				if refused = receive(chunk); refused != nil {
					return nil
				}
			}
		}
		return stream.Err()
	})
	return cmp.Or(refused, err)
}

type logName struct{ index, attempt, rank uint32 }

type logState struct {
	at       *schedv1.LogPosition
	complete bool
}

type logProgress map[logName]*logState

func (p logProgress) of(at *schedv1.LogPosition) *logState {
	name := logName{at.GetArrayIndex(), at.GetAttempt(), at.GetRank()}
	if p[name] == nil {
		p[name] = &logState{at: &schedv1.LogPosition{ArrayIndex: at.ArrayIndex, Attempt: name.attempt, Rank: name.rank}}
	}
	return p[name]
}

// advance cuts from a frame what was seen before, and reports whether anything is left.
func (p logProgress) advance(frame *schedv1.StreamLogsResponse) (chunk LogChunk, fresh bool) {
	if frame.GetAt() == nil {
		return chunk, false
	}
	log := p.of(frame.At)
	chunk.StreamLogsResponse = frame
	if frame.At.Offset < log.at.Offset {
		frame.Data = frame.Data[min(log.at.Offset-frame.At.Offset, uint64(len(frame.Data))):]
		frame.At.Offset = log.at.Offset
	}
	chunk.Dropped = frame.At.Offset - log.at.Offset
	fresh = len(frame.Data) > 0 || chunk.Dropped > 0 || frame.Complete && !log.complete
	log.at.Offset = frame.At.Offset + uint64(len(frame.Data))
	log.complete = log.complete || frame.Complete
	return chunk, fresh
}

func (p logProgress) positions() []*schedv1.LogPosition {
	positions := make([]*schedv1.LogPosition, 0, len(p))
	for _, log := range p {
		positions = append(positions, proto.CloneOf(log.at))
	}
	slices.SortFunc(positions, func(a, b *schedv1.LogPosition) int { return cmp.Compare(b.Offset, a.Offset) })
	return positions[:min(len(positions), maxResume)]
}
