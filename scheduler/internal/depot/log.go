package depot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// pieceBytes is the most of a log that one request between servers carries.
const pieceBytes = 1 << 20

func checkOffset(id logID, offset int64) error {
	if offset < 0 || offset > maxBytes {
		return fmt.Errorf("%w: a log has no offset %d", ErrInvalid, offset)
	}
	return id.check()
}

// AppendLog writes data at offset, and returns a size, at least the end of data, up to which a majority has synced the log.
// Bytes that are there already are left as they are. Bytes before offset that no server has count as dropped.
// Limits never make it fail: the middle of the log is dropped instead.
func (d *Depot) AppendLog(ctx context.Context, space, name string, offset int64, data []byte) (size int64, err error) {
	id := logID{space, name}
	if err := checkOffset(id, offset); err != nil {
		return 0, err
	}
	p := piece{after: offset, at: offset, data: data}
	if size, err = d.storePiece(ctx, id, p); err == nil && size < offset {
		if err = d.catchUp(ctx, id, offset); err == nil {
			p.after = 0
			size, err = d.storePiece(ctx, id, p)
		}
	}
	if err == nil {
		err = d.replicate(ctx, func(queued context.Context, to *peer) error { return d.pushLog(queued, to, id, offset, size) })
	}
	if err != nil {
		return 0, fmt.Errorf("appending to %s: %w", id, err)
	}
	return size, nil
}

// catchUp pulls the log up to offset, if any peer has that much. A gap is for good, so it waits for slow peers before it gives up.
func (d *Depot) catchUp(ctx context.Context, id logID, offset int64) error {
	size, err := d.syncLog(ctx, id, briefly)
	if size >= offset {
		return nil
	}
	if err == nil {
		_, err = d.syncLog(ctx, id, patiently)
	}
	return err
}

// pushLog brings a peer's copy up to size. It guesses that the peer has everything before from.
// It reads from disk, so that a slow peer ties up no memory.
func (d *Depot) pushLog(queued context.Context, to *peer, id logID, from, size int64) error {
	known, release, err := d.pushes.acquire(queued, to.url+" "+d.logDir(id))
	if err != nil {
		return err
	}
	defer release()
	if *known >= size {
		return nil
	}
	if err := occupy(queued, to.appends); err != nil {
		return err
	}
	defer func() { <-to.appends }()
	rewound := false
	for from = cmp.Or(*known, from); *known < size; from = *known {
		p, err := d.readPiece(d.alive, id, from, pieceBytes)
		if err != nil {
			return err
		}
		if len(p.data) == 0 {
			p.at = max(p.at, size) // our disk had no room to note the size
		}
		has, err := to.putPiece(d.alive, id, p)
		if err != nil {
			return err
		}
		if has < p.end() { // it is behind, which it can be once
			if rewound {
				return fmt.Errorf("%s does not keep what it is sent, and stays at %d bytes", to.url, has)
			}
			rewound = true
		}
		*known = has
	}
	return nil
}

// ReadLog returns up to max bytes from this server's copy. They begin at at, which is past offset if bytes were dropped.
// At the end of a log, and for one that does not exist yet, data is empty.
func (d *Depot) ReadLog(ctx context.Context, space, name string, offset int64, max int) (data []byte, at int64, err error) {
	id := logID{space, name}
	if err := checkOffset(id, offset); err != nil {
		return nil, 0, err
	}
	if max < 0 {
		return nil, 0, fmt.Errorf("%w: cannot read %d bytes", ErrInvalid, max)
	}
	p, err := d.readPiece(ctx, id, offset, max)
	return p.data, p.at, err
}

func (d *Depot) readPiece(ctx context.Context, id logID, offset int64, limit int) (piece, error) {
	p, dir := piece{after: offset}, d.logDir(id)
	err := d.files.with(ctx, dir, func() (err error) {
		p.data, p.at, err = readSegments(dir, offset, limit)
		return err
	})
	return p, err
}

func (d *Depot) logSize(ctx context.Context, id logID) (size int64, err error) {
	dir := d.logDir(id)
	err = d.files.with(ctx, dir, func() error {
		l, err := loadLog(dir)
		size = l.size()
		return err
	})
	return size, err
}

// SyncLog pulls what peers have beyond this server's copy, and returns the size of that copy, also with an error.
// Without an error, the copy holds every append that was acknowledged before the call.
func (d *Depot) SyncLog(ctx context.Context, space, name string) (size int64, err error) {
	id := logID{space, name}
	if err := id.check(); err != nil {
		return 0, err
	}
	if size, err = d.syncLog(ctx, id, briefly); err != nil {
		return size, fmt.Errorf("syncing %s: %w", id, err)
	}
	return size, nil
}

func (d *Depot) syncLog(ctx context.Context, id logID, wait patience) (int64, error) {
	var copies []answer
	var unheard error
	for a, err := range d.survey(ctx, wait, func(p *peer) (int64, error) { return p.logSize(d.alive, id) }) {
		if unheard = err; err == nil {
			copies = append(copies, a)
		}
	}
	size, err := d.logSize(ctx, id)
	if err != nil {
		return 0, err
	}
	slices.SortFunc(copies, func(a, b answer) int { return cmp.Compare(b.size, a.size) })
	var failure error
	for _, c := range copies {
		if c.size > size {
			pulled, err := d.pullLog(ctx, c.peer, id, c.size)
			size, failure = max(size, pulled), cmp.Or(failure, err)
		}
	}
	if failure != nil && size < copies[0].size {
		return size, failure
	}
	return size, unheard
}

// pullLog brings this server's copy up to the size that a peer has, and returns how far it came.
func (d *Depot) pullLog(ctx context.Context, from *peer, id logID, target int64) (size int64, err error) {
	// One caller pulls, and the others find the work done.
	err = d.files.with(ctx, "pull "+d.logDir(id), func() error {
		if size, err = d.logSize(ctx, id); err != nil {
			return err
		}
		for size < target {
			p, err := from.getPiece(ctx, id, size)
			if err != nil || p.end() == size { // the peer has collected it meanwhile
				return err
			}
			p.after = 0
			stored, err := d.storePiece(ctx, id, p)
			if err != nil {
				return err
			}
			size = stored
		}
		return nil
	})
	return size, err
}
