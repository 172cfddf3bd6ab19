package rm

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sched/sched/plugins/nvidia/internal/push"
)

// The CPU never maps the arena, which may be larger than BAR1. Data pass through the staging
// window, whose halves take turns: the copy engine works on one while the CPU works on the other.

// Write copies n bytes from r to an address in the arena.
func (h *Host) Write(ctx context.Context, address uint64, r io.Reader, n uint64) error {
	if err := h.checkCopy(ctx, address, n); err != nil {
		return err
	}
	settle := func() error { return nil }
	for i, done := 0, uint64(0); done < n; i++ {
		half, at := h.half(i, n-done)
		got, err := io.ReadFull(r, half)
		if err != nil {
			err = fmt.Errorf("reading the data for address %#x, after %d of %d bytes: %w", address, done+uint64(got), n, err)
		}
		if err = errors.Join(err, settle()); err != nil {
			return err
		}
		if err = h.ready(ctx); err != nil {
			return err
		}
		settle = h.startCopy(ctx, address+done, at, len(half))
		done += uint64(len(half))
	}
	return settle()
}

// Read copies n bytes from an address in the arena to w.
func (h *Host) Read(ctx context.Context, address uint64, w io.Writer, n uint64) error {
	if err := h.checkCopy(ctx, address, n); err != nil {
		return err
	}
	var arrived []byte
	for i, done := 0, uint64(0); done < n; i++ {
		half, at := h.half(i, n-done)
		settle := h.startCopy(ctx, at, address+done, len(half))
		if err := errors.Join(writeAll(w, arrived), settle()); err != nil {
			return err
		}
		if err := h.ready(ctx); err != nil {
			return err
		}
		arrived, done = half, done+uint64(len(half))
	}
	return writeAll(w, arrived)
}

func writeAll(w io.Writer, b []byte) (err error) {
	if len(b) > 0 {
		_, err = w.Write(b)
	}
	return err
}

func (h *Host) checkCopy(ctx context.Context, address, n uint64) error {
	a := h.place.Arena
	if address < a.Device || n > a.Bytes || address-a.Device > a.Bytes-n {
		return fmt.Errorf("%d bytes at %#x do not lie in the arena, %#x to %#x", n, address, a.Device, a.Device+a.Bytes)
	}
	return h.ready(ctx)
}

// half returns the part of the staging window for the i-th piece of a copy, and its device address.
func (h *Host) half(i int, left uint64) ([]byte, uint64) {
	size := h.staging.Bytes / 2
	offset := uint64(i%2) * size
	return h.staging.bytes[offset:][:min(size, left)], h.staging.Device + offset
}

// startCopy submits one copy, and returns the way to wait for it.
func (h *Host) startCopy(ctx context.Context, to, from uint64, bytes int) (settle func() error) {
	q := &h.queue
	b := q.begin()
	if !q.copyBound {
		b, q.copyBound = b.Methods(push.SubCopy, push.SetObject, h.device.Arch.CopyClass), true
	}
	q.copies++
	ticket := q.copies
	q.end(b.Copy(to, from, uint32(bytes), q.semaphores.Device+copySemaphore, ticket))
	q.submit()
	return func() error { return h.wait(ctx, copySemaphore, ticket) }
}
