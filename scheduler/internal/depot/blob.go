package depot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// PutBlob stores the size bytes of r, whose SHA-256 in hex must be digest, and returns once a majority has synced them.
// ErrQuota and ErrDiskFull come before r is read.
func (d *Depot) PutBlob(ctx context.Context, space, digest string, size int64, r io.Reader) error {
	b := blobID{space, digest}
	if err := b.check(); err != nil {
		return err
	}
	if err := d.storeBlob(ctx, b, size, r, true); err != nil {
		return err
	}
	return d.spreadBlob(ctx, b)
}

// HasBlob reports whether a majority has the blob intact, and copies it to them if only some do.
// The blob then counts as new for Collect.
func (d *Depot) HasBlob(ctx context.Context, space, digest string) (bool, error) {
	b := blobID{space, digest}
	file, err := d.openBlob(ctx, b, briefly, true)
	if lacking(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	file.Close()
	err = d.spreadBlob(ctx, b)
	return err == nil, err
}

// OpenBlob opens a blob, after fetching it from a peer if this server's copy is missing or damaged.
// The error is fs.ErrNotExist if there is no copy, and ErrDigest if there are only damaged ones.
func (d *Depot) OpenBlob(ctx context.Context, space, digest string) (*os.File, error) {
	return d.openBlob(ctx, blobID{space, digest}, patiently, false)
}

func (d *Depot) openBlob(ctx context.Context, b blobID, wait patience, refresh bool) (*os.File, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	file, err := d.openIntact(ctx, b, refresh)
	if !lacking(err) {
		return file, err
	}
	// One caller fetches, and the others find its copy.
	err = d.files.with(ctx, "fetch "+d.blobPath(b), func() error {
		if file, err = d.openIntact(ctx, b, refresh); !lacking(err) {
			return err
		}
		if failure := d.fetchBlob(ctx, b, wait); errors.Is(err, ErrDigest) && errors.Is(failure, fs.ErrNotExist) {
			return fmt.Errorf("%w; no other server has a copy, so send it again or delete that file", err)
		} else if failure != nil {
			return failure
		}
		file, err = d.openIntact(ctx, b, refresh)
		return err
	})
	return file, err
}

// fetchBlob copies b from the first peer that has it intact.
func (d *Depot) fetchBlob(ctx context.Context, b blobID, wait patience) error {
	var failure error
	for a, err := range d.survey(ctx, wait, func(p *peer) (int64, error) { return p.blobSize(d.alive, b) }) {
		if err != nil {
			return cmp.Or(failure, fmt.Errorf("looking for %s: %w", b, err))
		}
		if a.size != absent {
			if failure = d.copyBlobFrom(ctx, a.peer, b); failure == nil {
				return nil
			}
		}
	}
	return cmp.Or(failure, fmt.Errorf("%s: %w", b, fs.ErrNotExist))
}

func (d *Depot) copyBlobFrom(ctx context.Context, p *peer, b blobID) error {
	err := p.getBlob(ctx, b, func(size int64, r io.Reader) error { return d.storeBlob(ctx, b, size, r, false) })
	if err != nil {
		return fmt.Errorf("fetching %s: %w", b, err)
	}
	return nil
}

// spreadBlob offers this server's copy to every peer, and waits for a majority.
func (d *Depot) spreadBlob(ctx context.Context, b blobID) error {
	err := d.replicate(ctx, func(queued context.Context, p *peer) error {
		if err := occupy(queued, p.transfers); err != nil {
			return err
		}
		defer func() { <-p.transfers }()
		file, err := os.Open(d.blobPath(b))
		if err != nil {
			return err
		}
		defer file.Close()
		return p.offerBlob(d.alive, b, file)
	})
	if err != nil {
		return fmt.Errorf("copying %s: %w", b, err)
	}
	return nil
}
