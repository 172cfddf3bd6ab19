package depot

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// ArchivePrefix begins the name of every entry that Export writes.
const ArchivePrefix = "depot/"

// Export writes this server's copy to archive while the server runs. Call Repair first, in case it lacks something.
// A damaged blob is fetched again, and fails the export if no peer has it.
func (d *Depot) Export(ctx context.Context, archive *tar.Writer) error {
	add := func(name string, size int64, r io.Reader) error {
		header := &tar.Header{Name: ArchivePrefix + name, Size: size, Mode: 0o600, ModTime: time.Now()}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := io.CopyN(archive, &watchedReader{r, func(int) error { return context.Cause(ctx) }}, size)
		return err
	}
	if err := add(labelName, int64(len(labelText())), bytes.NewReader(labelText())); err != nil {
		return err
	}
	return d.walk(func(b blobID) error {
		file, err := d.OpenBlob(ctx, b.space, b.digest)
		if err != nil {
			return unlessMissing(err) // collected meanwhile
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		return add(path.Join("spaces", b.space, "blobs", b.digest), info.Size(), file)
	}, func(id logID) error {
		return d.freezeLog(ctx, id, func(s segment, r io.Reader) error {
			return add(path.Join("spaces", id.space, "logs", id.name, segmentName(s.start)), s.size, r)
		})
	})
}

// freezeLog visits the segments that a log has at one moment. It opens them all first, so that a slow visit holds up no append.
func (d *Depot) freezeLog(ctx context.Context, id logID, visit func(segment, io.Reader) error) error {
	var l *logFile
	var files []*os.File
	defer func() {
		for _, file := range files {
			file.Close()
		}
	}()
	err := d.files.with(ctx, d.logDir(id), func() (err error) {
		if l, err = loadLog(d.logDir(id)); err != nil {
			return err
		}
		for _, s := range l.segments {
			file, err := os.Open(l.path(s.start))
			if err != nil {
				return err
			}
			files = append(files, file)
		}
		return nil
	})
	for i := 0; err == nil && i < len(files); i++ {
		err = visit(l.segments[i], files[i])
	}
	return err
}

// Import puts one entry that Export wrote into the depot in dir, which must not be open.
func Import(dir string, header *tar.Header, r io.Reader) error {
	if err := (layout{dir}).importEntry(header, r); err != nil {
		return fmt.Errorf("restoring %.200q: %w", header.Name, err)
	}
	return nil
}

func (l layout) importEntry(header *tar.Header, r io.Reader) error {
	foreign := fmt.Errorf("%w: a depot holds no such entry", ErrInvalid)
	name, ours := strings.CutPrefix(header.Name, ArchivePrefix)
	if !ours || header.Typeflag != tar.TypeReg {
		return foreign
	}
	parts := strings.Split(name, "/")
	switch {
	case name == labelName:
		text, err := io.ReadAll(io.LimitReader(r, 1<<10))
		if err != nil {
			return err
		}
		return checkLabel("the backup", text)
	case len(parts) == 4 && parts[0] == "spaces" && parts[2] == "blobs":
		b := blobID{parts[1], parts[3]}
		if err := b.check(); err != nil {
			return err
		}
		return l.importFile(l.blobPath(b), func(w io.Writer) error {
			return copyChecked(context.Background(), w, r, b.digest, header.Size)
		})
	case len(parts) == 5 && parts[0] == "spaces" && parts[2] == "logs":
		id := logID{parts[1], parts[3]}
		if _, ok := parseSegmentName(parts[4]); !ok || id.check() != nil {
			return foreign
		}
		return l.importFile(filepath.Join(l.logDir(id), parts[4]), func(w io.Writer) error {
			_, err := io.CopyN(w, r, header.Size)
			return err
		})
	}
	return foreign
}

func (l layout) importFile(path string, write func(io.Writer) error) error {
	if err := l.prepare(); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(l.tmpDir()), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // what stays in tmp is collected
	if err := write(file); err != nil {
		return err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}
