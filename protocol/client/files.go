package client

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/schedv1"
)

// UploadBundle stores a tar archive for a JobSpec's bundle, unless the cluster
// has it already. write must produce the same bytes each time: it is called
// once for the digest, and again for each try.
func (c *Client) UploadBundle(ctx context.Context, write func(io.Writer) error) (*schedv1.Blob, error) {
	blob, err := link.Measure(write)
	if err != nil {
		return nil, err
	}
	return blob, c.retry(ctx, false, func(ctx context.Context) error {
		return c.link.Upload(ctx, link.BundlePath(blob.GetDigest()), blob, write)
	})
}

// Download copies one of a job's blobs, such as an archive of its outputs, to
// w. The digest is checked at the end: after an error, distrust what w got.
func (c *Client) Download(ctx context.Context, job uint64, blob *schedv1.Blob, w io.Writer) error {
	out := &resumingWriter{w: w}
	return c.retry(ctx, false, func(ctx context.Context) error {
		out.repeated = out.written
		return c.link.Download(ctx, link.JobBlobPath(job, blob.GetDigest()), blob, out)
	})
}

// resumingWriter leaves out the bytes that an earlier try has written.
type resumingWriter struct {
	w                 io.Writer
	written, repeated int64
}

func (r *resumingWriter) Write(p []byte) (int, error) {
	skipped := int(min(r.repeated, int64(len(p))))
	r.repeated -= int64(skipped)
	n, err := r.w.Write(p[skipped:])
	r.written += int64(n)
	return skipped + n, err
}

// Backup copies a backup of the cluster, a tar archive, to w. It needs an
// admin's token. No two backups are alike, so one that breaks off is not resumed.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	var broken error
	err := c.retry(ctx, false, func(ctx context.Context) error {
		resp, err := c.link.Send(ctx, http.MethodGet, link.BackupPath, nil, 0)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		_, broken = io.Copy(w, resp.Body)
		return nil
	})
	if broken != nil {
		return fmt.Errorf("the backup broke off: %w", broken)
	}
	return err
}
