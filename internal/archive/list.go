package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"
)

// Select lists the paths in folder that a job ships. Beneath a path it leaves
// out .git and what .gitignore files exclude; the path itself, or what it
// matches as a pattern, is taken regardless.
func Select(folder string, paths []string) ([]Entry, error) {
	entries, missing, err := list(folder, paths, true)
	if err == nil && len(missing) > 0 {
		return nil, fmt.Errorf("%s: no such file or folder in %s", missing[0], absolute(folder))
	}
	return entries, err
}

// Match lists all that the patterns name in folder, with everything beneath
// it, and the patterns that name nothing.
func Match(folder string, patterns []string) (entries []Entry, missing []string, err error) {
	return list(folder, patterns, false)
}

type lister struct {
	folder   string // absolute
	ignoring bool
	entries  map[string]Entry
}

func list(folder string, patterns []string, ignoring bool) (entries []Entry, missing []string, err error) {
	l := lister{folder: absolute(folder), ignoring: ignoring, entries: map[string]Entry{}}
	for _, pattern := range patterns {
		names, err := l.expand(pattern)
		if err != nil {
			return nil, nil, err
		}
		if len(names) == 0 {
			missing = append(missing, pattern)
		}
		for _, name := range names {
			if err := l.take(name); err != nil {
				return nil, nil, err
			}
		}
	}
	for _, e := range l.entries {
		entries = append(entries, e)
	}
	return ordered(entries), missing, nil
}

func absolute(folder string) string {
	if abs, err := filepath.Abs(folder); err == nil {
		return abs
	}
	return folder
}

func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

// expand takes pattern for a name if that exists, and for a glob otherwise.
func (l *lister) expand(pattern string) ([]string, error) {
	name := filepath.Clean(pattern)
	if rel, err := filepath.Rel(l.folder, name); err == nil && filepath.IsAbs(name) {
		name = rel
	}
	if pattern == "" || !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q is outside the job's folder, %s", pattern, l.folder)
	}
	if _, err := os.Lstat(filepath.Join(l.folder, name)); !gone(err) {
		return []string{name}, err
	}
	names, err := doublestar.Glob(os.DirFS(l.folder), name, doublestar.WithNoFollow())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pattern, err)
	}
	return names, nil
}

// take lists a name that was asked for outright.
func (l *lister) take(name string) error {
	if _, listed := l.entries[name]; listed && !l.ignoring {
		return nil // and so is everything beneath it
	}
	source, stat := filepath.Join(l.folder, name), os.Lstat
	if name == "." {
		stat = os.Stat // the folder itself may be reached by a link
	}
	info, err := stat(source)
	if gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	var ignored rules
	if l.ignoring && !packable(info) {
		return fmt.Errorf("%s is not a file, a folder or a link, so it cannot be shipped", source)
	} else if l.ignoring && info.IsDir() {
		if ignored, err = rulesAbove(source, l.folder); err != nil {
			return err
		}
	}
	return l.walk(name, info, ignored)
}

func packable(info fs.FileInfo) bool { return info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 }

// walk skips what vanishes under it, since a running job may own the folder.
func (l *lister) walk(name string, info fs.FileInfo, ignored rules) error {
	if !packable(info) {
		return nil
	}
	source := filepath.Join(l.folder, name)
	if name != "." {
		if err := l.add(source, name, info); err != nil || !info.IsDir() {
			return err
		}
	}
	children, err := os.ReadDir(source)
	if err == nil && l.ignoring {
		ignored, err = ignored.with(source)
	}
	if err != nil && !gone(err) {
		return err
	}
	for _, child := range children {
		if l.ignoring && (child.Name() == ".git" || ignored.exclude(filepath.Join(source, child.Name()), child.IsDir())) {
			continue
		}
		info, err := child.Info()
		if err == nil {
			err = l.walk(path.Join(name, child.Name()), info, ignored)
		}
		if err != nil && !gone(err) {
			return err
		}
	}
	return nil
}

func (l *lister) add(source, name string, info fs.FileInfo) error {
	if err := checkName(name); err != nil {
		return err
	}
	e, err := newEntry(source, name, info)
	if err != nil {
		return err
	}
	if l.entries[name] = e; len(l.entries) > maxEntries {
		return fmt.Errorf("%s: %w", l.folder, errTooMany)
	}
	return nil
}
