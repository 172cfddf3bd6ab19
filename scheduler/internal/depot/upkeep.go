package depot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const repairWorkers = 4

// Collect removes from this server the blobs and logs that keep refuses and that have not been written
// or refreshed within grace, and abandoned temporary files. An empty digest asks keep about a space's logs.
// Call it now and then: it also frees what is remembered of idle spaces.
func (d *Depot) Collect(keep func(space, digest string) bool, grace time.Duration) error {
	cutoff := time.Now().Add(-grace)
	temps, err := list(d.tmpDir())
	for _, name := range temps {
		path := filepath.Join(d.tmpDir(), name)
		err = errors.Join(err, d.files.ifFree(path, func() error { return unlessMissing(os.Remove(path)) }))
	}
	spaces, listErr := list(d.spacesDir())
	for _, name := range spaces {
		err = errors.Join(err, d.collectSpace(name, keep, cutoff))
	}
	d.forgetIdle()
	return errors.Join(err, listErr)
}

func (d *Depot) collectSpace(name string, keep func(space, digest string) bool, cutoff time.Time) error {
	keepLogs := sync.OnceValue(func() bool { return keep(name, "") })
	kept := false
	err := d.walkSpace(name, func(b blobID) error {
		if keep(name, b.digest) {
			kept = true
			return nil
		}
		return d.collectBlob(b, cutoff)
	}, func(id logID) error {
		if keepLogs() {
			kept = true
			return nil
		}
		return d.collectLog(id, cutoff)
	})
	if kept {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.spaces[name]; s == nil || s.users == 0 {
		for _, dir := range []string{d.blobsDir(name), d.logsDir(name), d.spaceDir(name)} {
			os.Remove(dir) // fails unless it is empty
		}
	}
	return err
}

func (d *Depot) collectBlob(b blobID, cutoff time.Time) error {
	path := d.blobPath(b)
	return d.inSpace(b.space, func(s *space) error {
		return d.files.ifFree(path, func() error {
			info, err := os.Stat(path)
			if err != nil || info.ModTime().After(cutoff) {
				return unlessMissing(err)
			}
			if err := os.Remove(path); err != nil {
				return err
			}
			s.blobBytes.Add(-info.Size())
			return nil
		})
	})
}

func (d *Depot) collectLog(id logID, cutoff time.Time) error {
	dir := d.logDir(id)
	return d.inSpace(id.space, func(s *space) error {
		return d.files.ifFree(dir, func() error {
			l, err := loadLog(dir)
			if err != nil {
				return err
			}
			for _, path := range []string{dir, l.path(l.last().start)} {
				if info, err := os.Stat(path); err == nil && info.ModTime().After(cutoff) {
					return nil
				}
			}
			if err := os.RemoveAll(dir); err != nil {
				return err
			}
			s.logBytes.Add(-l.stored())
			return nil
		})
	})
}

func (d *Depot) forgetIdle() {
	members := d.config.Peers()
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, s := range d.spaces {
		if s.users == 0 {
			s.wakeLocked()
			delete(d.spaces, name)
		}
	}
	maps.DeleteFunc(d.verified, func(_ string, v verification) bool { return time.Since(v.at) >= trustFor })
	maps.DeleteFunc(d.peers, func(url string, _ *peer) bool {
		return !slices.ContainsFunc(members, func(m Peer) bool { return m.URL == url })
	})
}

// Repair copies from the peers the blobs and log ends that keep wants and this server lacks.
// It does all that it can before it reports what it could not do. After nil, this server holds all that was
// acknowledged before the call and still has an intact copy: a minority may be away, and damage is only logged.
func (d *Depot) Repair(ctx context.Context, keep func(space, digest string) bool) error {
	listings := round{voter: map[*peer]bool{}, voters: 1, agreed: 1}
	failed := map[item]error{} // a later peer may make up for one
	for _, member := range d.config.Peers() {
		p := d.peer(member.URL)
		var wanted []item
		if listings.voter[p] = member.Voter; member.Voter {
			listings.voters++
		}
		err := p.inventory(ctx, func(it item) error {
			if !keep(it.Space, it.Digest) {
				return nil
			}
			lacks, err := d.lacks(ctx, it)
			if lacks {
				wanted = append(wanted, it)
			}
			return err
		})
		listings.note(answer{peer: p, err: err})
		outcomes := make([]error, len(wanted))
		var workers errgroup.Group
		workers.SetLimit(repairWorkers)
		for i, it := range wanted {
			workers.Go(func() error {
				outcomes[i] = d.copyItem(ctx, p, it)
				return nil
			})
		}
		_ = workers.Wait() // the errors are in outcomes
		for i, it := range wanted {
			if failed[it] = outcomes[i]; outcomes[i] == nil {
				delete(failed, it)
			}
		}
	}
	if !listings.won() {
		return listings.defeat()
	}
	for _, err := range failed {
		if !lacking(err) {
			return fmt.Errorf("%d blobs or logs were not copied, such as: %w", len(failed), err)
		}
		d.config.Logger.Warn("no server that answers has an intact copy of a file", "cause", err)
	}
	return nil
}

func (d *Depot) lacks(ctx context.Context, it item) (bool, error) {
	if it.Digest != "" {
		b := blobID{it.Space, it.Digest}
		if err := b.check(); err != nil {
			return false, err
		}
		_, err := os.Stat(d.blobPath(b))
		return errors.Is(err, fs.ErrNotExist), unlessMissing(err)
	}
	id := logID{it.Space, it.Log}
	if err := id.check(); err != nil {
		return false, err
	}
	size, err := d.logSize(ctx, id)
	return err == nil && size < it.Size, err
}

func (d *Depot) copyItem(ctx context.Context, from *peer, it item) error {
	if it.Digest != "" {
		return d.copyBlobFrom(ctx, from, blobID{it.Space, it.Digest})
	}
	_, err := d.pullLog(ctx, from, logID{it.Space, it.Log}, it.Size)
	return err
}
