package raftstore

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// withOwnMounts reports whether the test may mount file systems. If not, it has just run the test again where it may.
func withOwnMounts(t *testing.T) bool {
	const marker = "RAFTSTORE_TEST_OWN_MOUNTS"
	if os.Getenv(marker) != "" {
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	switch {
	case cmd.Process == nil || strings.Contains(string(output), "--- SKIP"):
		t.Skipf("a small disk needs a user namespace that may mount tmpfs: %v %s", err, output)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=16m"); err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func threeOnSmallDisks(t *testing.T, election time.Duration) *cluster {
	dirs := []string{smallDisk(t), smallDisk(t), smallDisk(t)} // first, so that they are unmounted last
	c := emptyCluster(t, election)
	for _, dir := range dirs {
		c.join(dir, new(listMachine))
	}
	return c
}

// fill takes all the room on dir's disk, until free is called.
func fill(t *testing.T, dir string) (free func()) {
	path := filepath.Join(dir, "filler")
	if err := os.WriteFile(path, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return func() { must(t, os.Remove(path)) }
}

func bulky(name string) string { return fmt.Sprintf("%-24s%s", name, make([]byte, 256<<10)) }

func TestFullDiskOnASoleServer(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	dir := smallDisk(t)
	c := emptyCluster(t, testElection/4)
	a := c.add(dir, new(listMachine))
	c.apply("before")
	free := fill(t, dir)
	for range 3 { // through several elections
		term := a.raft.CurrentTerm()
		_, err := a.Apply(t.Context(), []byte(bulky("refused")))
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("Apply says %v", err)
		}
		wantError(t, err, filepath.Join(dir, logName), "free some space")
		eventually(t, "it tries again", func() bool {
			return a.raft.CurrentTerm() > term && a.readyReign() != nil || a.raft.State() == raft.Candidate && a.Obstacle() != nil
		})
	}
	if err := a.raft.Snapshot().Error(); err == nil {
		t.Fatal("a snapshot fitted")
	}
	if files, _ := os.ReadDir(filepath.Join(dir, snapshotsName)); len(files) > 0 {
		t.Fatalf("the failed snapshot left %v", files)
	}
	free()
	c.apply(bulky("after"))
	must(t, a.Close())
	c.start(a, new(listMachine))
	wantEntries(t, a.machine, "before", bulky("after")[:24])
}

// Raft panics if it cannot store a term.
func TestTermWaitsForRoom(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	dir := smallDisk(t)
	c := emptyCluster(t, never)
	a := c.add(dir, new(listMachine))
	guarded := guardedLog{logFile: a.disk.log, store: a.Store}
	for i, release := range []func(free func()){func(free func()) { free() }, func(func()) { a.kill() }} {
		free := fill(t, dir)
		a.disk.log.full.Store(nil)
		stored := make(chan bool, 1)
		go func() {
			defer close(stored)
			// A term fits into any free page, so this stands in for one on a file that has none.
			stored <- guarded.Set([]byte{'k', byte(i)}, make([]byte, 1<<20)) == nil
		}()
		eventually(t, "the write has failed", func() bool { return a.Obstacle() != nil })
		release(free)
		if ok, returned := <-stored; returned != (i == 0) || ok != returned {
			t.Fatalf("round %d: returned %v, stored %v", i, returned, ok)
		}
	}
}

func TestFullDiskOnTheLeaderOfThree(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	c := threeOnSmallDisks(t, testElection)
	full := c.leader()
	free := fill(t, full.dir)
	for i := range 5 {
		if c.apply(bulky(fmt.Sprint(i))) == full {
			t.Fatal("the server with no room committed")
		}
	}
	free()
	c.leader().kill()
	last := c.apply("needs the one that was full")
	for i := range 5 {
		if !last.machine.has(bulky(fmt.Sprint(i))[:24]) {
			t.Fatalf("entry %d is lost", i)
		}
	}
}

func TestLeaderNamesTheFollowersThatLackRoom(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	c := threeOnSmallDisks(t, never)
	a := c.leader()
	free := fill(t, c.servers[1].dir)
	c.apply(bulky("one is full"))
	eventually(t, "b has refused", func() bool { return a.transport.followers.get("b", a.raft.CurrentTerm()).full })
	must(t, a.Obstacle())

	fill(t, c.servers[2].dir)
	applied := make(chan error)
	go func() {
		_, err := a.Apply(t.Context(), []byte(bulky("both are full")+strings.Repeat("x", 2<<20)))
		applied <- err
	}()
	eventually(t, "the leader knows", func() bool { return errors.Is(a.Obstacle(), syscall.ENOSPC) })
	wantError(t, a.Obstacle(), "b and c", "free some space")
	free()
	must(t, <-applied)
	must(t, a.Obstacle())
}
