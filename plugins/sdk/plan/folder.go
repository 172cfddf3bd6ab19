package plan

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const rankMark = "{rank}"

// folder is where a plan's paths start. No path or link leads out of a confined one.
type folder struct {
	path     string
	confined bool
}

// readPath returns this rank's path, and adds its value to a list. The path is empty if it was left out.
func (p *Plan) readPath(v *Value, list *[]*Value) (string, error) {
	if v == nil {
		return "", nil
	}
	if v.text == "" {
		return "", v.mustBe("a path, in quotes if it has {rank} in it")
	}
	*list = append(*list, v)
	path := forRank(v.text, p.rank)
	if p.folder.confined && !filepath.IsLocal(path) {
		return "", v.Errorf("%s lies outside the task's folder", path)
	}
	return path, nil
}

func forRank(path string, rank uint32) string {
	return strings.ReplaceAll(path, rankMark, strconv.FormatUint(uint64(rank), 10))
}

// resolve gives a path as the submitter's machine knows it.
func (f folder) resolve(path string) string {
	if path = expandHome(path); filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(f.path, path)
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}

func (f folder) open(path string) (_ *os.File, size int64, err error) {
	open, name := os.OpenFile, f.resolve(path)
	if f.confined {
		root, err := os.OpenRoot(cmp.Or(f.path, "."))
		if err != nil {
			return nil, 0, err
		}
		defer root.Close()
		open, name = root.OpenFile, path
	}
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, missingError{path, name}
	} else if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a plain file", path)
	}
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}

type missingError struct{ path, resolved string }

func (e missingError) Unwrap() error { return fs.ErrNotExist }

func (e missingError) Error() string {
	if e.path == e.resolved {
		return e.path + ": no such file"
	}
	return fmt.Sprintf("%s: no such file (paths start at the job file's folder, so this is %s)", e.path, e.resolved)
}

// replace writes a file whole or not at all. A durable one also survives a loss of power.
func (f folder) replace(path string, durable bool, write func(io.Writer) error) (err error) {
	root, err := os.OpenRoot(cmp.Or(f.path, "."))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	// Attempts may overlap on shared storage, so each writer has its own partial file.
	partial := filepath.Join(filepath.Dir(path), partialPrefix(path)+rand.Text())
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	if err = write(buffered); err == nil {
		err = buffered.Flush()
	}
	if err == nil && durable {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = root.Rename(partial, path)
	}
	if err != nil {
		_ = root.Remove(partial)
	}
	if err != nil || !durable {
		return err
	}
	parent, err := root.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

func partialPrefix(path string) string { return fmt.Sprintf(".%.100s.partial-", filepath.Base(path)) }
