package depot

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
)

// A blob is hashed each time it is opened, except that a large one is trusted for a while if
// its file looks the same. Otherwise a hundred nodes that fetch one bundle would cost a hundred passes.
const (
	largeBlob = 16 << 20
	trustFor  = 10 * time.Minute
)

type verification struct {
	file fs.FileInfo
	at   time.Time
}

func (v verification) covers(file fs.FileInfo) bool {
	return time.Since(v.at) < trustFor && os.SameFile(v.file, file) && v.file.Size() == file.Size() && v.file.ModTime().Equal(file.ModTime())
}

func (d *Depot) noteVerified(path string, at time.Time) {
	if file, err := os.Stat(path); err == nil && file.Size() >= largeBlob {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.verified[path] = verification{file, at}
	}
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// copyChecked copies r, which must hold exactly the size bytes that digest names.
func copyChecked(ctx context.Context, w io.Writer, r io.Reader, digest string, size int64) error {
	sum := sha256.New()
	watched := &watchedReader{r, func(int) error { return context.Cause(ctx) }}
	n, err := io.Copy(io.MultiWriter(w, sum), io.LimitReader(watched, size))
	if err != nil {
		return err
	}
	if n < size {
		return fmt.Errorf("%w: it ends after %d of %d bytes", ErrDigest, n, size)
	}
	if extra, _ := io.ReadFull(r, make([]byte, 1)); extra > 0 {
		return fmt.Errorf("%w: it is longer than %d bytes", ErrDigest, size)
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != digest {
		return fmt.Errorf("%w: it has the SHA-256 %s, not %s", ErrDigest, got, digest)
	}
	return nil
}

// watchedReader tells onRead of each read, and fails if that does.
type watchedReader struct {
	io.Reader
	onRead func(n int) error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if stop := w.onRead(n); stop != nil {
		return n, stop
	}
	return n, err
}

// storeBlob writes a blob to this server, in place of any copy that is there.
// The quota is for the server that takes an upload: the others must hold what it accepted.
func (d *Depot) storeBlob(ctx context.Context, b blobID, size int64, r io.Reader, applyQuota bool) error {
	if size < 0 || size > maxBytes {
		return fmt.Errorf("%w: a blob cannot have %d bytes", ErrInvalid, size)
	}
	path := d.blobPath(b)
	err := d.inSpace(b.space, func(s *space) error {
		booked := max(size-fileSize(path), 0)
		used := s.blobBytes.Add(booked)
		defer s.blobBytes.Add(-booked)
		if applyQuota && booked > 0 && used > d.config.SpaceQuota {
			return fmt.Errorf("%w: %s holds %s of files, and %s more would pass its %s; send less, or wait until those of finished jobs are removed",
				ErrQuota, b.space, bytesText(used-booked), bytesText(size), bytesText(d.config.SpaceQuota))
		}
		temp := filepath.Join(d.tmpDir(), rand.Text())
		return d.files.with(ctx, temp, func() error {
			defer os.Remove(temp)
			if err := d.receive(ctx, temp, b.digest, size, r); err != nil {
				return err
			}
			return d.files.with(ctx, path, func() error { return d.install(s, temp, path, size) })
		})
	})
	if outOfRoom(err) {
		return fmt.Errorf("%w: no room for %s: %w", ErrDiskFull, bytesText(size), err)
	}
	return err
}

func (d *Depot) receive(ctx context.Context, temp, digest string, size int64, r io.Reader) error {
	owed := size
	d.promised.Add(owed)
	defer func() { d.promised.Add(-owed) }()
	free, err := d.unpromisedBytes()
	if err != nil {
		return err
	}
	if free < d.config.ReserveBytes {
		return fmt.Errorf("%w: %s is free and %s must stay so, which leaves no room for %s; free some space on the server",
			ErrDiskFull, bytesText(free+size), bytesText(d.config.ReserveBytes), bytesText(size))
	}
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	counted := &watchedReader{r, func(n int) error {
		owed -= int64(n)
		d.promised.Add(-int64(n))
		return nil
	}}
	if err = copyChecked(ctx, &steadyWriter{file: file}, counted, digest, size); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// steadyWriter syncs as it goes. One sync of a whole large blob would hold up raft's on the same disk, long enough to cost an election.
type steadyWriter struct {
	file  *os.File
	dirty int
}

func (w *steadyWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.dirty += n; err == nil && w.dirty >= largeBlob {
		w.dirty = 0
		err = w.file.Sync()
	}
	return n, err
}

func (d *Depot) unpromisedBytes() (int64, error) {
	free, err := d.freeBytes()
	return free - d.promised.Load(), err
}

func (d *Depot) install(s *space, temp, path string, size int64) error {
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	replaced := fileSize(path)
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	s.blobBytes.Add(size - replaced)
	d.noteVerified(path, time.Now())
	return syncPath(filepath.Dir(path))
}

// openIntact opens this server's copy if it matches its digest. With refresh, the blob counts as new for Collect.
func (d *Depot) openIntact(ctx context.Context, b blobID, refresh bool) (file *os.File, err error) {
	path := d.blobPath(b)
	err = d.files.with(ctx, path, func() error {
		if file, err = os.Open(path); err != nil {
			return err
		}
		at, err := d.verify(ctx, file, b)
		if err == nil && refresh {
			now := time.Now()
			err = os.Chtimes(path, now, now)
		}
		if err != nil {
			file.Close()
			return err
		}
		d.noteVerified(path, at)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

// verify returns when file was last found intact.
func (d *Depot) verify(ctx context.Context, file *os.File, b blobID) (time.Time, error) {
	info, err := file.Stat()
	if err != nil {
		return time.Time{}, err
	}
	d.mu.Lock()
	last := d.verified[file.Name()]
	d.mu.Unlock()
	if last.covers(info) {
		return last.at, nil
	}
	err = copyChecked(ctx, io.Discard, io.NewSectionReader(file, 0, info.Size()), b.digest, info.Size())
	if err != nil && ctx.Err() == nil {
		if !errors.Is(err, ErrDigest) {
			err = fmt.Errorf("%w: %w", ErrDigest, err)
		}
		err = fmt.Errorf("%s is damaged: %w", file.Name(), err)
		d.config.Logger.Error("found a damaged blob", "error", err)
	}
	return time.Now(), err
}

// lacking reports whether err says that there is no intact copy.
func lacking(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDigest) }
