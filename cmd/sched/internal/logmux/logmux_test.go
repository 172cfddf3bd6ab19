package logmux

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

func piece(rank, ranks uint32, data string) client.LogChunk {
	at := &schedv1.LogPosition{Attempt: 1, Rank: rank}
	return client.LogChunk{StreamLogsResponse: &schedv1.StreamLogsResponse{At: at, Ranks: ranks, Data: []byte(data)}}
}

func with(chunk client.LogChunk, change func(*client.LogChunk)) client.LogChunk {
	change(&chunk)
	return chunk
}

func TestMerge(t *testing.T) {
	type chunks = []client.LogChunk
	var tick client.LogChunk
	complete := func(c *client.LogChunk) { c.Complete = true }
	element := func(c *client.LogChunk) { c.At.ArrayIndex = new(uint32(3)) }
	for name, c := range map[string]struct {
		terminal    bool
		rank, index *uint32
		chunks      chunks
		want        string
	}{
		"one rank is untouched": {chunks: chunks{piece(0, 1, "a\r\xff"), piece(0, 1, "\x1b[0m")}, want: "a\r\xff\x1b[0m"},
		"so is a chosen rank":   {rank: new(uint32(1)), chunks: chunks{piece(1, 2, "a")}, want: "a"},
		"lines do not mix": {
			chunks: chunks{piece(0, 2, "loss "), piece(1, 2, "x\n\ny"), tick, piece(0, 2, "0.5\n")},
			want:   "[1] x\n[1] \n[0] loss 0.5\n[1] y\n",
		},
		"a log's end ends its line": {
			chunks: chunks{with(piece(0, 2, "a"), complete), piece(1, 2, "b\n")}, want: "[0] a\n[1] b\n",
		},
		"a bar in a file is shown early and unchanged": {
			chunks: chunks{piece(0, 2, "\r1%\r2%"), tick, piece(1, 2, "b\n"), piece(0, 2, "\r3%"), tick, piece(0, 2, "\r4%\n")},
			want:   "[0] \r1%\r2%\n[1] b\n[0] \r3%\r4%\n",
		},
		"a bar on a terminal keeps its prefix": {
			terminal: true, chunks: chunks{piece(0, 2, "1%\r"), tick, piece(0, 2, "2%\r"), tick, piece(0, 2, "\n")},
			want: "[0] 1%\r[0] 2%\r\n",
		},
		"a terminal shows a prompt": {
			terminal: true, chunks: chunks{piece(0, 2, "wait"), tick, piece(1, 2, "b\n")}, want: "[0] wait\n[1] b\n",
		},
		"a whole array": {
			chunks: chunks{with(piece(0, 1, "a\n"), element), with(piece(1, 2, "b\n"), element)}, want: "[17_3] a\n[17_3:1] b\n",
		},
		"one element": {index: new(uint32(3)), chunks: chunks{with(piece(0, 1, "a\n"), element)}, want: "a\n"},
		"restarts and gaps are told in their place": {
			chunks: chunks{
				piece(0, 1, "a\n"),
				with(piece(0, 1, "b\n"), func(c *client.LogChunk) { c.At.Attempt = 2 }),
				with(piece(0, 1, "c\n"), func(c *client.LogChunk) { c.At.Attempt, c.Dropped = 2, 2048 }),
			},
			want: "a\n<job 17, attempt 2:>b\n<2 KiB of the log of job 17, rank 0, are left out here: the log passed a quota, or they were lost with a disk or in a restore>c\n",
		},
	} {
		var out strings.Builder
		request := &schedv1.StreamLogsRequest{Job: &schedv1.JobRef{Id: 17, ArrayIndex: c.index}, Rank: c.rank}
		m := New(&out, c.terminal, request, func(note string) { out.WriteString("<" + note + ">") })
		for _, chunk := range c.chunks {
			if chunk == tick {
				m.Tick()
			} else if err := m.Write(chunk); err != nil {
				t.Fatal(err)
			}
		}
		if err := m.Close(); err != nil || out.String() != c.want {
			t.Errorf("%s: got %q and %v, want %q", name, out.String(), err, c.want)
		}
	}
}

func TestEachRanksBytesCanBeRecovered(t *testing.T) {
	const ranks = 4
	random, alphabet := rand.New(rand.NewPCG(3, 4)), "ab\r\n\xff\x00[] "
	var out bytes.Buffer
	var want, got [ranks]string
	m := New(&out, false, &schedv1.StreamLogsRequest{}, nil)
	for i := range 2000 + ranks {
		rank, data := i%ranks, []byte("\n")
		if i < 2000 {
			rank, data = random.IntN(ranks), make([]byte, random.IntN(12))
			for j := range data {
				data[j] = alphabet[random.IntN(len(alphabet))]
			}
		}
		want[rank] += string(data)
		if err := m.Write(piece(uint32(rank), ranks, string(data))); err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(out.String()) {
		rank := line[1] - '0'
		got[rank] += strings.TrimPrefix(line, fmt.Sprintf("[%d] ", rank))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEndlessLinesTakeBoundedMemory(t *testing.T) {
	m, data := New(io.Discard, false, &schedv1.StreamLogsRequest{}, nil), strings.Repeat("x", 64<<10)
	for i := range uint32(1000) {
		if err := m.Write(piece(i%100, 100, data)); err != nil {
			t.Fatal(err)
		}
		held := 0
		for _, line := range m.held {
			held += len(line)
		}
		if held > maxHeld || cap(m.buffer) > 2*maxHeld {
			t.Fatalf("after %d pieces it holds %d bytes, and a buffer of %d", i, held, cap(m.buffer))
		}
	}
}

func TestArray(t *testing.T) {
	type entry struct {
		Rank   uint32
		Text   string
		Base64 []byte
	}
	for _, want := range [][]entry{{}, {{Rank: 1, Text: "a\n"}, {Base64: []byte("\xff")}}} {
		var out bytes.Buffer
		array := NewArray(&out)
		for _, e := range want {
			if err := array.Write(piece(e.Rank, 2, e.Text+string(e.Base64))); err != nil {
				t.Fatal(err)
			}
		}
		if err := array.Close(nil); err != nil {
			t.Fatal(err)
		}
		var got []entry
		if err := json.Unmarshal(out.Bytes(), &got); err != nil || !cmp.Equal(want, got) {
			t.Errorf("got %s, %v", &out, err)
		}
	}
}
