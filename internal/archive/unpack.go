package archive

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Unpack writes an archive's entries into folder, which it makes if need be.
// Each file replaces an older one atomically. Nothing is written outside
// folder, whether by name or through a link, and no more than the archive holds.
func Unpack(r io.Reader, folder string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	u := unpacker{place: func(name string) (string, string, bool) { return folder, name, true }, wrote: func(string) {}}
	return u.run(r)
}

// Extract is Unpack with a place for each entry: the path rel, which cannot
// leave folder. It skips an entry for which place reports false. It returns
// the paths of the files and links that it wrote, also beside an error.
func Extract(r io.Reader, place func(name string) (folder, rel string, ok bool)) (written []string, err error) {
	u := unpacker{place: place, wrote: func(path string) { written = append(written, path) }}
	err = u.run(r)
	return written, err
}

type unpacker struct {
	place func(name string) (folder, rel string, ok bool)
	wrote func(path string)

	root   *os.Root // of the latest entry
	links  []link
	buffer []byte
}

type link struct{ folder, rel, target string }

func (u *unpacker) run(r io.Reader) error {
	defer u.closeRoot()
	u.buffer = make([]byte, bufferBytes)
	limited := &io.LimitedReader{R: bufio.NewReaderSize(r, bufferBytes), N: MaxBytes + 1}
	err := u.entries(limited)
	if err == nil {
		// A reader that checks a digest gives its verdict at the end.
		_, err = io.Copy(io.Discard, limited)
	}
	switch {
	case limited.N == 0:
		return errTooLarge
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the archive is cut short: %w", err)
	case err != nil:
		return err
	}
	// Links come last, so that no entry of this archive is written through one.
	for _, l := range u.links {
		if err := u.replace(l.folder, l.rel, func(temporary string) error { return u.root.Symlink(l.target, temporary) }); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) entries(limited *io.LimitedReader) error {
	in := tar.NewReader(limited)
	for count := 0; ; count++ {
		before := limited.N
		h, err := in.Next()
		switch {
		case errors.Is(err, io.EOF) && before-limited.N < trailerBytes:
			return io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, tar.ErrHeader):
			return errors.New("the archive is damaged, or is not a tar file")
		case err != nil:
			return err
		case count == maxEntries:
			return errTooMany
		case h.Size >= limited.N:
			return errTooLarge
		}
		if err := u.entry(h, in); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, in); err != nil {
			return err
		}
	}
}

func (u *unpacker) entry(h *tar.Header, content io.Reader) error {
	name := path.Clean(h.Name)
	if name == "." && h.Typeflag == tar.TypeDir {
		return nil
	}
	if err := checkEntry(name, h); err != nil {
		return fmt.Errorf("the archive is refused: %w", err)
	}
	folder, rel, ok := u.place(name)
	switch {
	case !ok:
		return nil
	case h.Typeflag == tar.TypeDir:
		return u.makeFolder(folder, rel)
	case h.Typeflag == tar.TypeSymlink:
		u.links = append(u.links, link{folder, rel, h.Linkname})
		return u.makeFolder(folder, filepath.Dir(rel))
	}
	mode := fs.FileMode(0o644)
	if h.Mode&0o100 != 0 {
		mode = 0o755
	}
	return u.replace(folder, rel, func(temporary string) error {
		file, err := u.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		// Hiding ReadFrom keeps the copy in our one buffer.
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer)
		return errors.Join(err, file.Close())
	})
}

func checkEntry(name string, h *tar.Header) error {
	if err := checkName(name); err != nil {
		return err
	}
	for record := range h.PAXRecords {
		if strings.HasPrefix(record, "GNU.sparse.") {
			return fmt.Errorf("%q is a sparse file, which would grow past the archive's size", name)
		}
	}
	if h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeDir && h.Typeflag != tar.TypeSymlink {
		return fmt.Errorf("%q is not a plain file, a folder or a symbolic link", name)
	}
	if len(h.Linkname) > maxNameBytes {
		return fmt.Errorf("%q links to a path longer than %d bytes", name, maxNameBytes)
	}
	return nil
}

// makeFolder makes rel beneath folder, and leaves u.root open on folder.
func (u *unpacker) makeFolder(folder, rel string) (err error) {
	if u.root == nil || u.root.Name() != folder {
		u.closeRoot()
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
		if u.root, err = os.OpenRoot(folder); err != nil {
			return err
		}
	}
	if err := u.root.MkdirAll(rel, 0o755); err != nil {
		return fmt.Errorf("cannot make the folder %s: %w", filepath.Join(folder, rel), err)
	}
	return nil
}

// replace has create make a temporary file beside rel, and renames it into place.
func (u *unpacker) replace(folder, rel string, create func(temporary string) error) error {
	if err := u.makeFolder(folder, filepath.Dir(rel)); err != nil {
		return err
	}
	temporary := filepath.Join(filepath.Dir(rel), ".sched-"+rand.Text())
	err := create(temporary)
	if err == nil {
		err = u.root.Rename(temporary, rel)
	}
	if err != nil {
		_ = u.root.Remove(temporary) // it may never have been made
		if info, statErr := u.root.Lstat(rel); statErr == nil && info.IsDir() {
			err = errors.New("a folder of that name is in the way")
		}
		return fmt.Errorf("cannot write %s: %w", filepath.Join(folder, rel), err)
	}
	u.wrote(filepath.Join(folder, rel))
	return nil
}

func (u *unpacker) closeRoot() {
	if u.root != nil {
		u.root.Close()
		u.root = nil
	}
}
