package raftstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// never is an election time-out that no test outlasts, so that whatever happens was not a timer's doing.
const never = time.Hour

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func wantEntries(t *testing.T, m *listMachine, want ...string) {
	t.Helper()
	if got := m.entries(); !slices.Equal(got, want) {
		t.Fatalf("the machine holds %q, want %q", got, want)
	}
}

func TestSoleVoterLeadsAtOnceOnAnyAddress(t *testing.T) {
	c, dir := emptyCluster(t, never), t.TempDir()
	for i, address := range []string{"here", "there", "elsewhere"} {
		s, err := Open(c.config("a", address, dir), new(listMachine))
		must(t, err)
		must(t, s.Verify(t.Context()))
		if count, err := s.Apply(t.Context(), []byte(address)); count != i+1 || err != nil {
			t.Fatalf("Apply returned %v, %v; want %d", count, err, i+1)
		}
		if got, want := s.Members(), []Member{{"a", address, true, true}}; !slices.Equal(got, want) {
			t.Fatalf("members are %v, want %v", got, want)
		}
		eventually(t, "the address is in the log", func() bool { return string(servers(s.raft)[0].Address) == address })
		must(t, s.Close())
		if _, err := s.Apply(t.Context(), nil); !errors.Is(err, ErrNotLeader) || s.Leader() != "" {
			t.Fatalf("a closed store says %v, and that %q leads", err, s.Leader())
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	c := newCluster(t, 1, never)
	a := c.servers[0]
	_, err := Open(c.config("a", "second", a.dir), new(listMachine))
	wantError(t, err, a.dir, "in use by another server")
	wantError(t, Recover(a.dir, "a", "a", new(listMachine)), "in use by another server")
	_, err = a.Apply(t.Context(), make([]byte, MaxEntryBytes+1))
	wantError(t, err, "over the limit")
	must(t, a.Close())

	_, err = Open(c.config("b", "b", a.dir), new(listMachine))
	wantError(t, err, `belongs to the server "a"`)

	hasty := c.config("a", "a", a.dir)
	hasty.ElectionTimeout = time.Millisecond
	_, err = Open(hasty, new(listMachine))
	wantError(t, err, "1ms is too short")

	must(t, os.WriteFile(filepath.Join(a.dir, labelName), []byte(`{"format":2,"server":{}}`), 0o600))
	_, err = Open(c.config("a", "a", a.dir), new(listMachine))
	wantError(t, err, "store format 2", "up to format 1")
}

func TestFollowersRefuseAndReplicate(t *testing.T) {
	c := newCluster(t, 3, never)
	leader := c.apply("x")
	for _, s := range c.except(leader) {
		_, err := s.Apply(t.Context(), []byte("refused"))
		for _, err := range []error{err, s.Verify(t.Context()), s.AddMember(t.Context(), "z", "z"), s.RemoveMember(t.Context(), "a")} {
			if !errors.Is(err, ErrNotLeader) {
				t.Fatalf("a follower says %v", err)
			}
		}
		eventually(t, "the follower has the entry", func() bool { return s.machine.has("x") && s.Leader() == leader.name })
		wantEntries(t, s.machine, "x")
	}
}

func TestUnreadableEntryStopsTheServer(t *testing.T) {
	newer := errors.New("entry format 2")
	old := func() *listMachine {
		return &listMachine{beforeApply: func(entry string) error {
			if entry == "new" {
				return newer
			}
			return nil
		}}
	}
	c := newCluster(t, 2, never)
	behind := c.join(t.TempDir(), old())
	for _, entry := range []string{"before", "new", "after"} {
		c.apply(entry)
	}
	if err := <-behind.Failed(); !errors.Is(err, newer) {
		t.Fatalf("failed with %v", err)
	}
	if _, err := behind.fsm.Snapshot(); err == nil {
		t.Fatal("it would take a snapshot past the entry")
	}
	must(t, behind.Close())
	wantEntries(t, behind.machine, "before")

	c.start(behind, new(listMachine))
	eventually(t, "the upgraded server catches up", func() bool { return behind.machine.has("after") })
	wantEntries(t, behind.machine, "before", "new", "after")

	c = emptyCluster(t, never)
	sole := c.add(t.TempDir(), old())
	if _, err := sole.Apply(t.Context(), []byte("new")); !errors.Is(err, ErrUnknown) || !errors.Is(err, newer) {
		t.Fatalf("Apply says %v", err)
	}
	must(t, sole.Close())
	if _, err := Open(c.config("a", "a", sole.dir), old()); !errors.Is(err, newer) {
		t.Fatalf("Open says %v", err)
	}
	if err := Recover(sole.dir, "a", "a", old()); !errors.Is(err, newer) {
		t.Fatalf("Recover says %v", err)
	}
}

func TestUnreadableSnapshotStopsTheServer(t *testing.T) {
	newer := errors.New("snapshot format 2")
	c := newCluster(t, 1, never)
	c.apply("x").compact(t)
	b := c.add(t.TempDir(), &listMachine{restoreErr: newer})
	must(t, c.servers[0].AddMember(t.Context(), "b", "b"))
	if err := <-b.Failed(); !errors.Is(err, newer) {
		t.Fatalf("failed with %v", err)
	}
	must(t, b.Close())
	if _, err := Open(c.config("b", "b", b.dir), &listMachine{restoreErr: newer}); !errors.Is(err, newer) {
		t.Fatalf("Open says %v", err)
	}
	c.start(b, new(listMachine))
	wantEntries(t, b.machine, "x")
}

func TestLogStaysBounded(t *testing.T) {
	c := newCluster(t, 1, never)
	a := c.servers[0]
	const size, rounds = 1 << 20, 4
	perSnapshot := minSnapshotWeight / size
	for range rounds {
		before := a.disk.snapshots.newest().Index
		for range perSnapshot {
			c.apply(strings.Repeat("x", size))
		}
		eventually(t, "a snapshot is taken", func() bool { return a.disk.snapshots.newest().Index > before })
	}
	eventually(t, "only the last round is in the log", func() bool {
		first, err := a.disk.log.FirstIndex()
		return err == nil && a.raft.LastIndex()-first < uint64(perSnapshot)
	})
	must(t, a.Close())
	if files, _ := os.ReadDir(filepath.Join(a.dir, snapshotsName)); len(files) != 1 {
		t.Fatalf("the snapshots are %v, want one", files)
	}
	c.start(a, new(listMachine))
	if got := len(a.machine.entries()); got != rounds*perSnapshot {
		t.Fatalf("%d entries came back, want %d", got, rounds*perSnapshot)
	}
}

func TestRecoverAfterALostQuorum(t *testing.T) {
	c := newCluster(t, 3, never)
	a, b, lost := c.servers[0], c.servers[1], c.servers[2]
	c.apply("in the snapshot")
	eventually(t, "b has it", func() bool { return b.machine.has("in the snapshot") })
	b.compact(t)
	c.apply("in the log")
	eventually(t, "b has it", func() bool { return b.machine.has("in the log") })
	b.kill()
	c.apply("only on the lost")
	eventually(t, "c has it", func() bool { return lost.machine.has("only on the lost") })
	a.kill()
	lost.kill()

	must(t, Recover(b.dir, "b", "b", new(listMachine)))
	c.start(b, new(listMachine))
	c.apply("afterwards")
	wantEntries(t, b.machine, "in the snapshot", "in the log", "afterwards")

	c.start(lost, new(listMachine))
	must(t, b.AddMember(t.Context(), lost.name, lost.name))
	eventually(t, "a lost server that returns follows", func() bool { return lost.machine.has("afterwards") })
	wantEntries(t, lost.machine, b.machine.entries()...)

	wantError(t, Recover(t.TempDir(), "a", "a", new(listMachine)), "no cluster to recover")
}

func TestSeed(t *testing.T) {
	var backup bytes.Buffer
	must(t, (&listMachine{list: []string{"saved"}}).Snapshot()(&backup))
	dir := t.TempDir()
	must(t, Seed(dir, "a", "old address", 500, &backup))
	wantError(t, Seed(dir, "a", "a", 500, &backup), "already holds a cluster")

	c := emptyCluster(t, never)
	a := c.add(dir, new(listMachine))
	c.apply("new")
	if a.machine.index <= 500 {
		t.Fatalf("the log continued at %d", a.machine.index)
	}
	b := c.join(t.TempDir(), new(listMachine))
	eventually(t, "b catches up", func() bool { return b.machine.has("new") })
	wantEntries(t, b.machine, "saved", "new")
}

// BenchmarkApply commits entries of 256 bytes. Its baseline is the fsync beside it.
func BenchmarkApply(b *testing.B) {
	entry := make([]byte, 256)
	b.Run("baseline=fsync", func(b *testing.B) {
		file, err := os.Create(filepath.Join(b.TempDir(), "file"))
		must(b, err)
		defer file.Close()
		for b.Loop() {
			_, err := file.Write(entry)
			must(b, errors.Join(err, file.Sync()))
		}
	})
	for _, size := range []int{1, 3} {
		for _, writers := range []int{1, 1024} {
			b.Run(fmt.Sprintf("servers=%d/writers=%d", size, writers), func(b *testing.B) {
				leader := newCluster(b, size, never).leader()
				b.ResetTimer()
				var started atomic.Int64
				var all sync.WaitGroup
				for range writers {
					all.Go(func() {
						for started.Add(1) <= int64(b.N) {
							if _, err := leader.Apply(context.Background(), entry); err != nil {
								b.Error(err)
							}
						}
					})
				}
				all.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "entries/s")
			})
		}
	}
}

func BenchmarkVerify(b *testing.B) {
	leader := newCluster(b, 3, never).leader()
	for b.Loop() {
		must(b, leader.Verify(b.Context()))
	}
}

// BenchmarkFound opens a new cluster of one, commits an entry and closes it.
func BenchmarkFound(b *testing.B) {
	for b.Loop() {
		c := emptyCluster(b, never)
		c.add(b.TempDir(), new(listMachine))
		must(b, c.apply("x").Close())
	}
}

// BenchmarkNewLeader times from stopping the leader of three to the next commit, with the default time-out.
func BenchmarkNewLeader(b *testing.B) {
	for name, stop := range map[string]func(*server){"killed": (*server).kill, "closed": func(s *server) { s.Close() }} {
		b.Run(name, func(b *testing.B) {
			c := newCluster(b, 3, defaultElectionTimeout)
			var took []time.Duration
			for b.Loop() {
				old, began := c.leader(), time.Now()
				stop(old)
				mark := fmt.Sprint(len(took))
				c.apply(mark)
				took = append(took, time.Since(began))
				c.start(old, new(listMachine))
				eventually(b, "it is back", func() bool { return old.machine.has(mark) })
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms")
		})
	}
}
