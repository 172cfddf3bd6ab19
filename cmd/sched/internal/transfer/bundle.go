// Package transfer ships a job's files to the cluster, and brings its outputs back.
package transfer

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

// barWorthy is the size below which a progress bar would only flicker.
const barWorthy = 4 << 20

// Upload streams entries to the cluster as a bundle. terminal, unless nil, shows a progress bar.
func Upload(ctx context.Context, cluster *client.Client, entries []archive.Entry, terminal io.Writer) (*schedv1.Blob, error) {
	size, label := archive.Size(entries), "reading files"
	blob, err := cluster.UploadBundle(ctx, func(w io.Writer) error {
		meter := newMeter(ctx, terminal, label, size)
		defer meter.close()
		label = "sending files" // the first pass only finds the digest
		return archive.Pack(io.MultiWriter(w, meter), entries)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot send the job's files: %w", err)
	}
	return blob, nil
}

// meter counts the bytes of a transfer, and breaks it off when ctx ends.
type meter struct {
	ctx context.Context
	bar *progressbar.ProgressBar // nil if none is shown
}

func newMeter(ctx context.Context, terminal io.Writer, label string, size int64) meter {
	if terminal == nil || size < barWorthy {
		return meter{ctx: ctx}
	}
	return meter{ctx, progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(terminal), progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(16),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())}
}

func (m meter) Write(p []byte) (int, error) {
	if m.bar != nil {
		_ = m.bar.Add(len(p)) // a terminal that has gone is no reason to stop
	}
	return len(p), m.ctx.Err()
}

func (m meter) close() {
	if m.bar != nil {
		_ = m.bar.Finish()
	}
}
