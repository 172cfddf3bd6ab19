package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

const (
	blockBytes   = 512
	trailerBytes = 2 * blockBytes
	bufferBytes  = 256 << 10
)

// ErrChanged means that a file changed or vanished between listing and packing.
var ErrChanged = errors.New("changed while it was being packed")

// Size is the number of bytes that Pack writes for entries.
func Size(entries []Entry) int64 { return sizeOf(ordered(entries)) }

func sizeOf(entries []Entry) int64 {
	blocks := func(n int64) int64 { return (n + blockBytes - 1) / blockBytes * blockBytes }
	size := int64(trailerBytes)
	for _, e := range entries {
		h := e.header()
		size += blockBytes + blocks(h.Size)
		for _, name := range []string{h.Name, h.Linkname} {
			if len(name) > 100 { // it then travels, with a NUL, as a record of its own
				size += blockBytes + blocks(int64(len(name))+1)
			}
		}
	}
	return size
}

// Pack writes entries as an archive, in the order of their names. Of entries
// that share a name it takes the first.
func Pack(w io.Writer, entries []Entry) error {
	entries = ordered(entries)
	if len(entries) > maxEntries {
		return errTooMany
	}
	if sizeOf(entries) > MaxBytes {
		return errTooLarge
	}
	buffered := bufio.NewWriterSize(w, bufferBytes)
	out := tar.NewWriter(buffered)
	buffer := make([]byte, bufferBytes)
	for _, e := range entries {
		if err := checkName(e.Name); err != nil {
			return err
		}
		if err := out.WriteHeader(e.header()); err != nil {
			return fmt.Errorf("packing %s: %w", e.Source, err)
		}
		if e.Mode.IsRegular() {
			if err := packFile(out, e, buffer); err != nil {
				return err
			}
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func packFile(out io.Writer, e Entry, buffer []byte) error {
	changed := func() error { return fmt.Errorf("%s %w", e.Source, ErrChanged) }
	// A link or a pipe may have taken the file's place: neither follow nor wait.
	file, err := os.OpenFile(e.Source, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENOTDIR) {
		return changed()
	} else if err != nil {
		return err
	}
	defer file.Close()
	unchanged := func() bool {
		info, err := file.Stat()
		return err == nil && info.Mode().IsRegular() && info.Size() == e.Size && info.ModTime().Equal(e.ModTime)
	}
	if !unchanged() {
		return changed()
	}
	copied, err := io.CopyBuffer(out, io.LimitReader(file, e.Size), buffer)
	if err == nil && (copied != e.Size || !unchanged()) {
		return changed()
	}
	return err
}
