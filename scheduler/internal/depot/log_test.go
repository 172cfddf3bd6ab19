package depot

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

func wantRuns(t *testing.T, got []segment, want ...segment) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("the log holds %v, want %v", got, want)
	}
}

// wantEnds checks that one hole parts the stream's head from its tail, and that they hold least to most bytes.
func wantEnds(t *testing.T, runs []segment, size, least, most int64) {
	t.Helper()
	if len(runs) != 2 || runs[0].start != 0 || runs[1].end() != size || storedIn(runs) < least || storedIn(runs) > most {
		t.Fatalf("of %d bytes the log holds %v, want a head and a tail of %d to %d in all", size, runs, least, most)
	}
}

func TestAppendsMayOverlap(t *testing.T) {
	s, stream := single(t, Config{}), noise(1<<20, 1)
	if data, at, err := s.ReadLog(t.Context(), "job", "out", 5, 10); len(data) != 0 || at != 5 || err != nil {
		t.Fatalf("a log that does not exist reads %q at %d (%v)", data, at, err)
	}
	changed, other := s.LogChanged("job"), s.LogChanged("other")
	s.append(t, stream, 0, 100)
	<-changed
	changed = s.LogChanged("job")
	if size, err := s.AppendLog(t.Context(), "job", "out", 10, []byte("different")); size != 100 || err != nil {
		t.Fatalf("a repeat gave the size %d (%v)", size, err)
	}
	select {
	case <-changed:
		t.Fatal("woken by a repeat")
	case <-other:
		t.Fatal("woken by another space")
	default:
	}
	s.append(t, stream, 50, len(stream))
	wantRuns(t, s.runs(t, "out", stream), segment{0, 1 << 20})
	if n := len(s.files.byKey) + len(s.pushes.byKey); n != 0 {
		t.Fatalf("%d locks are kept for an idle log", n)
	}
}

func TestPeerThatFellBehindIsCaughtUp(t *testing.T) {
	a, b, c := three(t, Config{})
	stream := noise(3*pieceBytes, 1)
	c.state.Store(down)
	a.append(t, stream, 0, len(stream)-1)
	a.settle()
	c.state.Store(up)
	b.state.Store(down)
	a.append(t, stream, len(stream)-1, len(stream))
	wantRuns(t, c.runs(t, "out", stream), segment{0, 3 * pieceBytes})
}

func TestNewLeaderPullsBeforeItAppends(t *testing.T) {
	a, b, c := three(t, Config{})
	stream := noise(2*pieceBytes, 1)
	c.state.Store(down)
	a.append(t, stream, 0, len(stream)-1)
	a.settle()

	a.state.Store(down)
	b.state.Store(down)
	_, err := c.AppendLog(t.Context(), "job", "out", int64(len(stream)-1), stream[len(stream)-1:])
	wantIs(t, err, ErrNoQuorum) // and no gap

	a.state.Store(hung)
	b.state.Store(up)
	_, err = c.AppendLog(beforeAnyTimeout(t), "job", "out", int64(len(stream)-1), stream[len(stream)-1:])
	must(t, err)
	for _, s := range []*server{b, c} {
		wantRuns(t, s.runs(t, "out", stream), segment{0, 2 * pieceBytes})
	}
}

func TestBytesThatNobodyHasCountAsDropped(t *testing.T) {
	a, b, c := three(t, Config{})
	stream := noise(1000, 1)
	c.state.Store(down)
	a.append(t, stream, 0, 100)
	a.append(t, stream, 500, 600)
	a.append(t, stream, 700, 700)
	if data, at, err := b.ReadLog(t.Context(), "job", "out", 600, 10); len(data) != 0 || at != 700 || err != nil {
		t.Fatalf("a dropped end reads %q at %d (%v)", data, at, err)
	}
	a.append(t, stream, 900, 1000)
	if size, err := c.SyncLog(t.Context(), "job", "out"); size != 1000 || err != nil {
		t.Fatalf("SyncLog: %d, %v", size, err)
	}
	for _, s := range []*server{a, b, c} {
		wantRuns(t, s.runs(t, "out", stream), segment{0, 100}, segment{500, 100}, segment{900, 100})
	}
}

func TestLongLogKeepsItsHeadAndTail(t *testing.T) {
	const limit = 64 << 10
	stream := noise(10*limit, 1)
	for _, step := range []int{3001, len(stream)} {
		a, b, c := three(t, Config{LogLimit: limit})
		c.state.Store(down)
		a.append(t, stream, 0, limit)
		wantRuns(t, a.runs(t, "out", stream), segment{0, limit})
		for from := limit; from < len(stream); from += step {
			a.append(t, stream, from, min(from+step, len(stream)))
		}
		a.settle()
		must(t, c.Repair(t.Context(), keepAll))
		for _, s := range []*server{a, b, c} {
			runs := s.runs(t, "out", stream)
			wantEnds(t, runs, 10*limit, limit*3/4, limit)
			if min(runs[0].size, runs[1].size) < limit/4 {
				t.Fatalf("head and tail are lopsided: %v", runs)
			}
		}
	}
}

func TestLogsShareTheirSpace(t *testing.T) {
	const limit, logs = 256 << 10, 4
	s, stream := single(t, Config{SpaceLogLimit: limit}), noise(limit, 1)
	for from := 0; from < limit; from += 16 << 10 {
		for i := range logs {
			_, err := s.AppendLog(t.Context(), "job", fmt.Sprint(i), int64(from), stream[from:][:16<<10])
			must(t, err)
		}
		must(t, s.Collect(keepAll, 0)) // usage is counted afresh from disk
	}
	var total int64
	for i := range logs {
		runs := s.runs(t, fmt.Sprint(i), stream)
		wantEnds(t, runs, limit, limit/8, limit)
		total += storedIn(runs)
	}
	if total > limit {
		t.Fatalf("the space holds %d bytes of logs", total)
	}
	s.append(t, stream, 0, 100)
	wantRuns(t, s.runs(t, "out", stream), segment{0, 100})
}

func TestLogsYieldToTheReserve(t *testing.T) {
	const reserve, mib = 100 << 20, 1 << 20
	s, stream := single(t, Config{ReserveBytes: reserve}), noise(6*mib, 1)
	s.free.Store(reserve * 3 / 4)
	s.append(t, stream, 0, 3*mib)
	kept := s.runs(t, "out", stream)
	wantEnds(t, kept, 3*mib, 2*minSegmentBytes, 3*minSegmentBytes)

	s.free.Store(reserve / 2)
	s.append(t, stream, 3*mib, 4*mib)
	s.append(t, stream, 4*mib, 5*mib)
	if size, err := s.SyncLog(t.Context(), "job", "out"); size != 5*mib || err != nil || storedIn(s.runs(t, "out", stream)) > storedIn(kept) {
		t.Fatalf("at the floor the log has the size %d (%v), and holds %v", size, err, s.runs(t, "out", stream))
	}

	s.free.Store(2 * reserve)
	s.append(t, stream, 5*mib, 6*mib)
	runs := s.runs(t, "out", stream)
	wantRuns(t, runs[len(runs)-1:], segment{5 * mib, mib})
}

// A writer resends from what was acknowledged, to any server, while one or two at a time are down.
func TestAcknowledgedBytesSurviveChangingLeaders(t *testing.T) {
	for seed := range uint64(3) {
		random, servers := rand.New(rand.NewPCG(seed, 0)), newCluster(t, 3, Config{})
		stream, acknowledged := noise(600_000, 1), 0
		for acknowledged < len(stream) {
			order := random.Perm(3)
			away := random.IntN(3)
			for i, n := range order {
				servers[n].state.Store(map[bool]int32{true: down, false: up}[i < away])
			}
			from := max(acknowledged-random.IntN(1000), 0)
			size, err := servers[order[2]].AppendLog(t.Context(), "job", "out", int64(from), stream[from:min(from+random.IntN(30_000), len(stream))])
			if (err == nil) != (away < 2) {
				t.Fatalf("seed %d: with %d away: %v", seed, away, err)
			}
			servers[order[2]].settle()
			acknowledged = max(acknowledged, int(size))
		}
		for i, s := range servers {
			for j, other := range servers {
				other.state.Store(map[bool]int32{true: down, false: up}[j == (i+1)%3])
			}
			_, err := s.SyncLog(t.Context(), "job", "out")
			must(t, err)
			wantRuns(t, s.runs(t, "out", stream), segment{0, 600_000})
		}
	}
}

func TestReadersFollowAWriterThatDrops(t *testing.T) {
	s, stream := single(t, Config{LogLimit: 32 << 10}), noise(256<<10, 1)
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for offset := int64(0); offset < int64(len(stream)); {
				changed := s.LogChanged("job")
				data, at, err := s.ReadLog(t.Context(), "job", "out", offset, 5000)
				if err != nil || at < offset || !slices.Equal(data, stream[at:][:len(data)]) {
					t.Errorf("reading from %d gave wrong bytes at %d (%v)", offset, at, err)
					return
				}
				if offset = at + int64(len(data)); len(data) == 0 {
					<-changed
				}
			}
		})
	}
	for from := 0; from < len(stream); from += 4 << 10 {
		s.append(t, stream, from, from+4<<10)
		must(t, s.Collect(keepAll, 0))
	}
	readers.Wait()
}

// BenchmarkGiBLog writes a log of 1 GiB in appends of 1 MiB. BenchmarkGiBBlob has the baseline.
func BenchmarkGiBLog(b *testing.B) {
	const size = 1 << 30
	data := noise(1<<20, 1)
	for _, servers := range []int{1, 3} {
		b.Run(fmt.Sprint("servers=", servers), func(b *testing.B) {
			s := newCluster(b, servers, Config{})[0]
			measureMemory(b)
			b.SetBytes(size)
			for b.Loop() {
				id := logID{fmt.Sprint(rand.Int()), "out"}
				for offset := int64(0); offset < size; offset += int64(len(data)) {
					_, err := s.AppendLog(b.Context(), id.space, id.name, offset, data)
					must(b, err)
				}
				s.settle()
				if l, err := loadLog(s.logDir(id)); err != nil || l.stored() != size {
					b.Fatalf("%d bytes were kept (%v)", l.stored(), err)
				}
			}
		})
	}
}

func BenchmarkAppendLine(b *testing.B) {
	line := noise(100, 1)
	for _, servers := range []int{1, 3} {
		b.Run(fmt.Sprint("servers=", servers), func(b *testing.B) {
			s := newCluster(b, servers, Config{})[0]
			for size := int64(0); b.Loop(); {
				var err error
				size, err = s.AppendLog(b.Context(), "job", "out", size, line)
				must(b, err)
			}
		})
	}
}
