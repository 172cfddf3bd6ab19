// Package blobs moves a job's archives between the servers and this node, touching the job's
// files only with its account's rights.
package blobs

import (
	"context"
	"errors"
	"fmt"
	"io"

	"connectrpc.com/connect"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// Unpack writes one of a job's archives into folder. It waits for servers that are away.
func (s *Store) Unpack(ctx context.Context, job uint64, blob *schedv1.Blob, as account.Account, folder string) error {
	f, err := s.open(ctx, job, blob)
	if err != nil {
		return plain(err)
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { f.Close() })()
	return as.Do(func() error { return archive.Unpack(f, folder) })
}

// Upload stores entries as one of a job's archives. It waits for servers that are away.
func (s *Store) Upload(ctx context.Context, job uint64, as account.Account, entries []archive.Entry) (*schedv1.Blob, error) {
	if size := archive.Size(entries); size > archive.MaxBytes {
		return nil, fmt.Errorf("they take %s, and the limit is %s", jobspec.FormatBytes(uint64(size)), jobspec.FormatBytes(archive.MaxBytes))
	}
	pack := func(w io.Writer) error {
		return as.Do(func() error { return archive.Pack(cancellable{ctx, w}, entries) })
	}
	blob, err := link.Measure(pack)
	if err != nil {
		return nil, err
	}
	return blob, plain(link.Retry(ctx, func() error { return s.link.Upload(ctx, link.JobBlobPath(job, blob.GetDigest()), blob, pack) }))
}

// plain drops the RPC code from a server's answer, which the job's owner will read.
func plain(err error) error {
	if coded, ok := errors.AsType[*connect.Error](err); ok && coded.Unwrap() != nil {
		return coded.Unwrap()
	}
	return err
}

type cancellable struct {
	ctx context.Context
	w   io.Writer
}

func (c cancellable) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.w.Write(p)
}
