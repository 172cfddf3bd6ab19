// Package archive carries files between machines as plain tar. The same
// content always gives the same bytes, so an archive can be stored by its
// digest: it keeps no times or owners, and of a mode only the executable bit.
//
// Every file is touched on the caller's goroutine, which may be locked to a
// thread that has a user's rights.
package archive

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// MaxBytes is the size of the largest archive.
const MaxBytes = 8 << 30

const (
	maxEntries   = 1_000_000
	maxNameBytes = 4095
	maxDepth     = 128
)

var (
	errTooLarge = fmt.Errorf("the files take more than the limit of %d GiB", MaxBytes>>30)
	errTooMany  = fmt.Errorf("there are more than the limit of %d files", maxEntries)
)

// Entry is a file, folder or symbolic link as it was when it was listed.
type Entry struct {
	Source  string // on this machine
	Name    string // in the archive
	Size    int64  // 0 for a folder or a link
	Mode    fs.FileMode
	ModTime time.Time // not packed; it tells whether the file has changed
	Link    string    // what a link points to
}

// File lists the regular file at source, through any links, to be packed as name.
func File(source, name string) (Entry, error) {
	name = path.Clean(name)
	if err := checkName(name); err != nil {
		return Entry{}, err
	}
	info, err := os.Stat(source)
	if err != nil {
		return Entry{}, err
	}
	if !info.Mode().IsRegular() {
		return Entry{}, fmt.Errorf("%s is not a regular file", source)
	}
	if source, err = filepath.EvalSymlinks(source); err != nil {
		return Entry{}, err
	}
	return newEntry(source, name, info)
}

func newEntry(source, name string, info fs.FileInfo) (e Entry, err error) {
	e = Entry{Source: source, Name: name, Mode: info.Mode(), ModTime: info.ModTime()}
	if e.Mode.IsRegular() {
		e.Size = info.Size()
	} else if e.Mode&fs.ModeSymlink != 0 {
		e.Link, err = os.Readlink(source)
	}
	return e, err
}

func checkName(name string) error {
	switch {
	case len(name) > maxNameBytes || strings.Count(name, "/") >= maxDepth:
		return fmt.Errorf("%.80q is longer than %d bytes or deeper than %d folders", name, maxNameBytes, maxDepth)
	case !filepath.IsLocal(name) || path.Clean(name) == ".":
		return fmt.Errorf("%q is not a name inside the folder", name)
	}
	return nil
}

func (e Entry) header() *tar.Header {
	// GNU's form, unlike PAX, takes long names that are not UTF-8.
	h := &tar.Header{Format: tar.FormatGNU, Name: e.Name, Mode: 0o755, ModTime: time.Unix(0, 0)}
	switch {
	case e.Mode.IsDir():
		h.Typeflag, h.Name = tar.TypeDir, e.Name+"/"
	case e.Mode&fs.ModeSymlink != 0:
		h.Typeflag, h.Linkname = tar.TypeSymlink, e.Link
	default:
		h.Typeflag, h.Size = tar.TypeReg, e.Size
		if e.Mode&0o100 == 0 {
			h.Mode = 0o644
		}
	}
	return h
}

// ordered sorts entries by name, and keeps the first of each. A link gives way
// to entries beneath it, which were named outright and need a real folder.
func ordered(entries []Entry) []Entry {
	byName := func(e Entry, name string) int { return strings.Compare(e.Name, name) }
	sorted := slices.Clone(entries)
	slices.SortStableFunc(sorted, func(a, b Entry) int { return byName(a, b.Name) })
	sorted = slices.CompactFunc(sorted, func(a, b Entry) bool { return a.Name == b.Name })
	for i, e := range sorted {
		if e.Mode&fs.ModeSymlink == 0 {
			continue
		}
		next, _ := slices.BinarySearchFunc(sorted, e.Name+"/", byName)
		if next < len(sorted) && strings.HasPrefix(sorted[next].Name, e.Name+"/") {
			sorted[i].Mode, sorted[i].Link = fs.ModeDir|0o755, ""
		}
	}
	return sorted
}
