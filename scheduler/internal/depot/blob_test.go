package depot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func wantIs(t *testing.T, err, want error, parts ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
	wantText(t, err, parts...)
}

// beforeAnyTimeout ends sooner than any request to a hung peer does.
func beforeAnyTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), answerTimeout-time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestBlobReachesEveryServer(t *testing.T) {
	a, b, c := three(t, Config{})
	for _, size := range []int{0, 1, 3 << 20} {
		blob := a.put(t, "user-zoë & co?", noise(size, 1))
		if !b.holds(blob) && !c.holds(blob) {
			t.Fatal("acknowledged without a majority")
		}
		a.settle()
		if !b.holds(blob) || !c.holds(blob) {
			t.Fatal("the slower server was left out")
		}
		_, err := b.OpenBlob(t.Context(), "another space", blob.digest)
		wantIs(t, err, fs.ErrNotExist)
	}
}

func TestMinorityHoldsNothingUp(t *testing.T) {
	for name, state := range map[string]int32{"down": down, "hung": hung} {
		t.Run(name, func(t *testing.T) {
			a, b, c := three(t, Config{})
			c.state.Store(state)
			for i := range 2 * maxInFlight {
				ctx, data := beforeAnyTimeout(t), noise(100, byte(i))
				if has, err := a.HasBlob(ctx, "s", digestOf(data)); has || err != nil {
					t.Fatalf("HasBlob before the upload: %v, %v", has, err)
				}
				must(t, a.PutBlob(ctx, "s", digestOf(data), 100, bytes.NewReader(data)))
				_, err := a.AppendLog(ctx, "job", fmt.Sprint(i), 0, data)
				must(t, err)
				if size, err := b.SyncLog(ctx, "job", fmt.Sprint(i)); size != 100 || err != nil || !b.holds(blobID{"s", digestOf(data)}) {
					t.Fatalf("the live peer has %d bytes of the log (%v), or lacks the blob", size, err)
				}
			}
			if n := c.held.Load(); n > 4*maxInFlight { // three kinds from a, one from b
				t.Fatalf("%d requests piled up", n)
			}
		})
	}
}

func TestNoAcknowledgementWithoutAMajorityOfVoters(t *testing.T) {
	servers := newCluster(t, 4, Config{})
	a, data := servers[0], noise(10, 1)
	servers[1].state.Store(down)
	servers[2].state.Store(down)
	servers[3].nonvoter.Store(true)
	wantIs(t, a.tryPut(t, "s", data), ErrNoQuorum, "2 of 3", servers[1].url)
	_, err := a.HasBlob(t.Context(), "s", digestOf(data))
	wantIs(t, err, ErrNoQuorum)
	_, err = a.OpenBlob(t.Context(), "s", digestOf(nil))
	wantIs(t, err, ErrNoQuorum)
	_, err = a.AppendLog(t.Context(), "job", "out", 0, data)
	wantIs(t, err, ErrNoQuorum)
	size, err := a.SyncLog(t.Context(), "job", "out")
	if wantIs(t, err, ErrNoQuorum); size != 10 {
		t.Fatalf("SyncLog gave the size %d", size)
	}

	a.settle()
	servers[1].state.Store(up)
	if has, err := a.HasBlob(t.Context(), "s", digestOf(data)); !has || err != nil || !servers[1].holds(blobID{"s", digestOf(data)}) {
		t.Fatalf("HasBlob did not repair: %v, %v", has, err)
	}
	a.append(t, data, 0, 10)
	wantRuns(t, servers[1].runs(t, "out", data), segment{0, 10})
}

func TestWrongContentIsRefused(t *testing.T) {
	s, data := single(t, Config{SpaceQuota: 10}), noise(10, 1)
	for want, body := range map[string][]byte{"has the SHA-256": noise(10, 2), "ends after 9 of 10": data[:9], "longer than 10": append(data[:10:10], 0)} {
		wantIs(t, s.PutBlob(t.Context(), "s", digestOf(data), 10, bytes.NewReader(body)), ErrDigest, want)
	}
	wantIs(t, s.PutBlob(t.Context(), "s", digestOf(data), 10, iotest.ErrReader(io.ErrClosedPipe)), io.ErrClosedPipe)
	wantIs(t, s.PutBlob(t.Context(), "s", digestOf(data), -1, nil), ErrInvalid)
	if temps, _ := list(s.tmpDir()); len(temps) > 0 || s.promised.Load() != 0 {
		t.Fatalf("failed uploads left %v, and %d bytes promised", temps, s.promised.Load())
	}
	s.put(t, "s", data) // and none of the quota
}

func TestNamesCannotLeaveTheFolder(t *testing.T) {
	a, b, _ := three(t, Config{})
	ctx, digest := t.Context(), digestOf(nil)
	for _, bad := range []string{"", ".", "..", "../x", "/x", "a/b", `a\b`, "a\x00", "a\n", "\xff", strings.Repeat("x", 256)} {
		wantIs(t, a.tryPut(t, bad, nil), ErrInvalid)
		_, err := a.OpenBlob(ctx, "s", bad)
		wantIs(t, err, ErrInvalid)
		_, err = a.HasBlob(ctx, bad, digest)
		wantIs(t, err, ErrInvalid)
		for _, id := range []logID{{bad, "out"}, {"job", bad}} {
			_, err = a.AppendLog(ctx, id.space, id.name, 0, []byte("x"))
			wantIs(t, err, ErrInvalid)
			_, _, err = a.ReadLog(ctx, id.space, id.name, 0, 1)
			wantIs(t, err, ErrInvalid)
			_, err = a.SyncLog(ctx, id.space, id.name)
			wantIs(t, err, ErrInvalid)
			_, err = a.peer(b.url).putPiece(ctx, id, piece{data: []byte("x")})
			wantText(t, err, "400")
		}
		_, err = a.peer(b.url).blobSize(ctx, blobID{bad, digest})
		wantText(t, err, "400")
	}
	_, err := a.OpenBlob(ctx, "s", strings.ToUpper(digest))
	wantIs(t, err, ErrInvalid)
	for _, offset := range []int64{-1, 1<<63 - 1} {
		_, err = a.AppendLog(ctx, "job", "out", offset, []byte("x"))
		wantIs(t, err, ErrInvalid)
	}
}

func TestQuota(t *testing.T) {
	s := single(t, Config{SpaceQuota: 3000})
	first := noise(2048, 1)
	s.put(t, "s", first)
	s.put(t, "s", first)
	s.put(t, "another", first)
	must(t, s.Collect(keepAll, 0)) // usage is counted afresh from disk
	unread := iotest.ErrReader(errors.New("the body was read"))
	wantIs(t, s.PutBlob(t.Context(), "s", digestOf(nil), 1024, unread), ErrQuota, "2.0 KiB", "1.0 KiB", "2.9 KiB")
	must(t, s.Collect(keepNone, 0))

	// An upload under way counts.
	body, feed := io.Pipe()
	done := make(chan error)
	go func() { done <- s.PutBlob(t.Context(), "s", digestOf(first), 2048, body) }()
	_, err := feed.Write(first[:1])
	must(t, err)
	must(t, s.Collect(keepNone, 0))
	wantIs(t, s.tryPut(t, "s", noise(1024, 2)), ErrQuota)
	_, err = feed.Write(first[1:])
	must(t, errors.Join(err, feed.Close(), <-done))
}

func TestBlobsLeaveTheReserve(t *testing.T) {
	a, b, c := three(t, Config{ReserveBytes: 4096})
	a.free.Store(5120)
	wantIs(t, a.tryPut(t, "s", noise(2048, 1)), ErrDiskFull, "5.0 KiB is free", "4.0 KiB must stay", "2.0 KiB")
	b.free.Store(0)
	a.put(t, "s", noise(1024, 1))
	c.free.Store(0)
	wantIs(t, a.tryPut(t, "s", noise(1024, 2)), ErrDiskFull, b.url, c.url)
}

func (s *server) spoil(t *testing.T, b blobID) {
	file, err := os.OpenFile(s.blobPath(b), os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteString("rot")
	must(t, errors.Join(err, file.Close(), os.Chtimes(s.blobPath(b), time.Time{}, time.Now().Add(time.Second))))
}

func TestDamagedCopiesAreMendedOrNamed(t *testing.T) {
	for _, size := range []int{100, largeBlob} {
		a, b, c := three(t, Config{})
		data := noise(size, 1)
		blob := a.put(t, "s", data)
		a.settle()
		a.spoil(t, blob)
		b.spoil(t, blob)
		a.wantBlob(t, blob)
		c.state.Store(down)
		if has, err := a.HasBlob(t.Context(), "s", blob.digest); !has || err != nil || !b.holds(blob) {
			t.Fatalf("a damaged copy counted towards the majority: %v, %v", has, err)
		}
		a.spoil(t, blob)
		b.spoil(t, blob)
		_, err := a.OpenBlob(t.Context(), "s", blob.digest)
		wantIs(t, err, ErrDigest)
		if has, err := a.HasBlob(t.Context(), "s", blob.digest); has || err != nil {
			t.Fatalf("HasBlob with only damaged copies: %v, %v", has, err)
		}
		a.put(t, "s", data)
		b.wantBlob(t, blob)
	}
	s := single(t, Config{})
	blob := s.put(t, "s", noise(100, 1))
	s.spoil(t, blob)
	_, err := s.OpenBlob(t.Context(), "s", blob.digest)
	wantIs(t, err, ErrDigest, s.blobPath(blob), "is damaged")
}

func TestNewLeaderFetchesPastAHungOldOne(t *testing.T) {
	a, _, c := three(t, Config{})
	c.state.Store(down)
	blob := a.put(t, "s", noise(1000, 1))
	a.settle()
	a.state.Store(hung)
	file, err := c.OpenBlob(beforeAnyTimeout(t), blob.space, blob.digest)
	must(t, err)
	if file.Close(); !c.holds(blob) {
		t.Fatal("it kept no copy")
	}
}

// measureMemory reports the most that the heap and the stacks held at once, for all servers together.
func measureMemory(b *testing.B) {
	runtime.GC()
	peak := make(chan uint64)
	go func() {
		var most uint64
		for stats := new(runtime.MemStats); b.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			runtime.ReadMemStats(stats)
			most = max(most, stats.HeapInuse+stats.StackInuse)
		}
		peak <- most
	}()
	b.Cleanup(func() { b.ReportMetric(float64(<-peak)/(1<<20), "peak-MiB") })
}

// BenchmarkGiBBlob stores a blob of 1 GiB. Its baseline is one hashed and synced copy to a file.
func BenchmarkGiBBlob(b *testing.B) {
	const size = 1 << 30
	content := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	sum := sha256.New()
	_, err := io.Copy(sum, content())
	must(b, err)
	b.Run("baseline=copy", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			file, err := os.CreateTemp(b.TempDir(), "")
			must(b, err)
			_, err = io.Copy(io.MultiWriter(file, sha256.New()), content())
			must(b, errors.Join(err, file.Sync(), file.Close()))
		}
	})
	for _, servers := range []int{1, 3} {
		b.Run(fmt.Sprint("servers=", servers), func(b *testing.B) {
			s := newCluster(b, servers, Config{})[0]
			measureMemory(b)
			b.SetBytes(size)
			for b.Loop() {
				must(b, s.PutBlob(b.Context(), fmt.Sprint(rand.Int()), hex.EncodeToString(sum.Sum(nil)), size, content()))
				s.settle()
			}
		})
	}
}
