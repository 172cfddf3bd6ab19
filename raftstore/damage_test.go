package raftstore

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var pageSize = os.Getpagesize()

// savedStore returns the folder of a stopped server that has a snapshot and entries after it.
func savedStore(t *testing.T) (dir string, entries []string) {
	c := newCluster(t, 1, never)
	for i := range 60 {
		a := c.apply(fmt.Sprintf("entry-%02d", i) + strings.Repeat(".", i*i))
		if i == 20 {
			a.compact(t)
		}
	}
	a := c.servers[0]
	must(t, a.Close())
	return a.dir, a.machine.entries()
}

func snapshotPath(t *testing.T, dir string) string {
	paths, err := filepath.Glob(filepath.Join(dir, snapshotsName, "*"+snapshotSuffix))
	must(t, err)
	return paths[0]
}

// rewrite changes a file in place, as a failing disk would.
func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	content, err := os.ReadFile(path)
	must(t, err)
	content = change(content)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	_, err = file.Write(content)
	must(t, err)
	must(t, file.Truncate(int64(len(content))))
}

func replacing(from, to string) func([]byte) []byte {
	return func(content []byte) []byte { return bytes.ReplaceAll(content, []byte(from), []byte(to)) }
}

func TestDamageIsNamed(t *testing.T) {
	saved, _ := savedStore(t)
	snapshot, err := filepath.Rel(saved, snapshotPath(t, saved))
	must(t, err)
	halved := func(content []byte) []byte { return content[:len(content)/4] }
	for name, c := range map[string]struct {
		file   string
		change func([]byte) []byte // nil deletes the file
		want   string
	}{
		"entry":                {logName, replacing("entry-40", "entry-41"), "fails its checksum"},
		"term":                 {logName, replacing(termKey, "CurrentTerN"), "fails its checksum"},
		"bucket":               {logName, replacing(entriesBucket, "lots"), "stray key"},
		"first meta page":      {logName, func(b []byte) []byte { b[64]++; return b }, "meta page 0"},
		"second meta page":     {logName, func(b []byte) []byte { b[pageSize+64]++; return b }, "meta page 1"},
		"short log":            {logName, halved, "cut short"},
		"empty log":            {logName, func([]byte) []byte { return nil }, "meta page 0"},
		"no log":               {logName, nil, "no such file"},
		"snapshot":             {snapshot, replacing("entry-10", "entry-11"), "fails its checksum"},
		"snapshot description": {snapshot, replacing(`"Term":2`, `"Term":3`), "fails its checksum"},
		"short snapshot":       {snapshot, halved, "fails its checksum"},
		"no snapshot":          {snapshot, nil, "neither in it nor in a snapshot"},
		"label":                {labelName, halved, labelName},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.CopyFS(dir, os.DirFS(saved)))
			if path := filepath.Join(dir, c.file); c.change == nil {
				must(t, os.Remove(path))
			} else {
				rewrite(t, path, c.change)
			}
			_, err := Open(emptyCluster(t, never).config("a", "a", dir), new(listMachine))
			wantError(t, err, dir, "is damaged", c.want, "restore a backup")
		})
	}
}

func TestFlippedBitIsRefusedOrHarmless(t *testing.T) {
	dir, want := savedStore(t)
	path := filepath.Join(dir, logName)
	intact, err := os.ReadFile(path)
	must(t, err)
	used := len(bytes.TrimRight(intact, "\x00"))
	random, refused := rand.New(rand.NewPCG(1, 2)), 0
	const trials = 400
	for trial := range trials {
		at := random.IntN(used)
		if trial%4 != 0 { // mostly where a page describes itself
			at = at/pageSize*pageSize + random.IntN(pageHeaderSize+3*elementSize)
		}
		rewrite(t, path, func([]byte) []byte {
			content := slices.Clone(intact)
			content[at] ^= 1 << random.IntN(8)
			return content
		})
		d, err := openDisk(dir, "a")
		if err != nil {
			wantError(t, err, "is damaged")
			refused++
			continue
		}
		machine := new(listMachine)
		must(t, d.replay(machine))
		term, err := d.log.GetUint64([]byte(termKey))
		if err != nil || term != 2 || !slices.Equal(machine.entries(), want) {
			t.Fatalf("a flip at byte %d left term %d (%v) and %d of %d entries", at, term, err, len(machine.entries()), len(want))
		}
		must(t, d.close())
	}
	if refused < trials/4 {
		t.Fatalf("only %d flips hit anything", refused)
	}
}

// Raft panics if it cannot read an entry that it is about to apply.
func TestDamageWhileRunningFailsTheStore(t *testing.T) {
	c := newCluster(t, 2, never)
	a, b := c.servers[0], c.servers[1]
	c.apply("precious")
	b.kill()
	c.link("a", "b").requests.shut()
	c.start(b, new(listMachine))
	rewrite(t, filepath.Join(b.dir, logName), replacing("precious", "precioux"))
	c.link("a", "b").requests.open()
	wantError(t, <-b.Failed(), "is damaged", "fails its checksum")
	must(t, b.Close())
	wantEntries(t, b.machine)
	wantEntries(t, a.machine, "precious")
}

func TestLeaderReplacesARottenSnapshot(t *testing.T) {
	c := newCluster(t, 1, never)
	a := c.apply("precious")
	a.compact(t)
	rewrite(t, snapshotPath(t, a.dir), replacing("precious", "precioux"))
	wantEntries(t, c.join(t.TempDir(), new(listMachine)).machine, "precious")
}
