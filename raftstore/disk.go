package raftstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"
)

// format is the version of everything in a store's folder.
const format = 1

const (
	labelName     = "format.json"
	lockName      = "lock"
	logName       = "log.db"
	snapshotsName = "snapshots"
)

// label says what a folder holds. It is written last, so its presence promises a log.
type label struct {
	Format int    `json:"format"`
	Server string `json:"server"`
}

// disk is a store's folder: locked, and checked from end to end.
type disk struct {
	dir       string
	owner     string
	lock      *flock.Flock
	log       *logFile
	snapshots *snapshots
	lastEntry uint64 // when it was opened
}

func damaged(path string, cause error) error {
	return fmt.Errorf("%s is damaged: %w; remove this server from the cluster and join it again with an empty folder, or restore a backup", path, cause)
}

// openDisk opens dir. If there is no store yet, it makes an empty one for the server called name.
func openDisk(dir, name string) (*disk, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	d := &disk{dir: dir, lock: flock.New(filepath.Join(dir, lockName))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	} else if !locked {
		return nil, fmt.Errorf("%s is in use by another server; stop that one, or choose another folder", dir)
	}
	if err := d.load(name); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *disk) load(name string) error {
	err := d.readLabel()
	fresh := errors.Is(err, fs.ErrNotExist)
	if err != nil && !fresh {
		return err
	}
	if d.snapshots, err = openSnapshots(filepath.Join(d.dir, snapshotsName)); err != nil {
		return err
	}
	if d.log, d.lastEntry, err = openLog(filepath.Join(d.dir, logName), fresh, d.snapshots.newest().Index); err != nil {
		return err
	}
	if fresh {
		return errors.Join(d.writeLabel(name), syncDir(filepath.Dir(d.dir)))
	}
	return nil
}

func (d *disk) readLabel() error {
	path := filepath.Join(d.dir, labelName)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var l label
	err = json.Unmarshal(text, &l)
	switch {
	case l.Format > format:
		return fmt.Errorf("%s has store format %d, but this program reads up to format %d; run the newer release that wrote it", d.dir, l.Format, format)
	case err != nil:
		return damaged(path, err)
	case l.Format < 1 || l.Server == "":
		return damaged(path, errors.New("it lacks the format or the server's name"))
	}
	d.owner = l.Server
	return nil
}

func (d *disk) writeLabel(name string) error {
	text, err := json.Marshal(label{Format: format, Server: name})
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(d.dir, labelName), append(text, '\n'), 0o600, renameio.WithTempDir(d.dir)); err != nil {
		return err
	}
	d.owner = name
	return syncDir(d.dir)
}

func (d *disk) empty() bool { return d.lastEntry == 0 && d.snapshots.newest().Index == 0 }

// found starts the log of a new cluster. Unlike raft.BootstrapCluster, it can be repeated after a crash half way.
func (d *disk) found(members raft.Configuration) error {
	if err := d.log.raiseTerm(1); err != nil {
		return err
	}
	return d.log.StoreLogs([]*raft.Log{{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(members)}})
}

func (d *disk) close() error {
	var err error
	if d.log != nil {
		err = d.log.bolt.Close()
	}
	return errors.Join(err, d.lock.Unlock())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
