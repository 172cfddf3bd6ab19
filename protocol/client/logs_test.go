package client

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/protocol/schedv1"
)

// The server breaks off often, and resumes at or before the place that it is told.
func TestLogsHaveNoGapOrRepeat(t *testing.T) {
	want := []string{strings.Repeat("rank zero\n", 90), strings.Repeat("\xff\r1", 200), ""}
	var mu sync.Mutex
	random, calls := rand.New(rand.NewPCG(1, 2)), 0
	c := newCluster(t)
	client := c.client(c.serve(api{logs: func(req *schedv1.StreamLogsRequest, send func(*schedv1.StreamLogsResponse) error) error {
		mu.Lock()
		defer mu.Unlock()
		calls++
		offsets := make([]int, len(want))
		for _, at := range req.GetResume() {
			offsets[at.GetRank()] = max(0, int(at.GetOffset())-random.IntN(20))
		}
		for rank, log := range want {
			for offset, complete := offsets[rank], false; !complete; {
				switch random.IntN(12) {
				case 0:
					panic(http.ErrAbortHandler)
				case 1:
					return errNoLeader
				}
				end := min(len(log), offset+random.IntN(60))
				complete = end == len(log)
				at := &schedv1.LogPosition{Attempt: 1, Rank: uint32(rank), Offset: uint64(offset)}
				if err := send(&schedv1.StreamLogsResponse{At: at, Data: []byte(log[offset:end]), Complete: complete}); err != nil {
					return err
				}
				offset = end
			}
		}
		return nil
	}}.handler()))

	got, ends := make([]string, len(want)), make([]int, len(want))
	err := client.Logs(t.Context(), &schedv1.StreamLogsRequest{Follow: true}, func(chunk LogChunk) error {
		got[chunk.GetAt().GetRank()] += string(chunk.GetData()) + strings.Repeat("?", int(chunk.Dropped))
		if chunk.GetComplete() {
			ends[chunk.GetAt().GetRank()]++
		}
		return nil
	})
	if diff := cmp.Diff(want, got) + cmp.Diff([]int{1, 1, 1}, ends); err != nil || diff != "" || calls < 5 {
		t.Errorf("after %d calls: %v\n%s", calls, err, diff)
	}
}

func TestLogsCountDroppedBytesAndStopAtTheReceiversError(t *testing.T) {
	c := newCluster(t)
	client := c.client(c.serve(api{logs: func(_ *schedv1.StreamLogsRequest, send func(*schedv1.StreamLogsResponse) error) error {
		for offset := uint64(0); ; offset += 100 {
			if err := send(&schedv1.StreamLogsResponse{At: &schedv1.LogPosition{Offset: offset}, Data: []byte("0123456789")}); err != nil {
				return err
			}
		}
	}}.handler()))
	var dropped []uint64
	err := client.Logs(t.Context(), &schedv1.StreamLogsRequest{Follow: true}, func(chunk LogChunk) error {
		if dropped = append(dropped, chunk.Dropped); len(dropped) == 3 {
			return errNoLeader // it looks like a reason to try again
		}
		return nil
	})
	if diff := cmp.Diff([]uint64{0, 90, 90}, dropped); !errors.Is(err, errNoLeader) || diff != "" {
		t.Errorf("got %v\n%s", err, diff)
	}
}
