package scheduler

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/api"
	"github.com/sched/sched/scheduler/internal/depot"
	"github.com/sched/sched/scheduler/internal/state"
)

// A backup is a tar archive: the manifest, the state, the depot's entries, and
// the end mark, which holds the SHA-256 of every byte before it.
const (
	backupVersion = 1
	manifestEntry = "sched-backup.json"
	stateEntry    = "state"
	endEntry      = "end"

	maxManifestBytes = 1 << 20
	// The server records its true address when it first leads.
	provisionalAddress = "127.0.0.1:0"
)

type manifest struct {
	Version       int       `json:"version"`
	TakenAt       time.Time `json:"taken_at"`
	CACertificate []byte    `json:"ca_certificate"`
	CAKey         []byte    `json:"ca_key"`
}

// writeBackup runs beside the cluster's work. The state comes first, so that every file that it names is older.
func (s *server) writeBackup(ctx context.Context, w io.Writer) error {
	snapshot, stored := s.state.Snapshot(), s.remembered()
	measured, err := link.Measure(snapshot)
	if err != nil {
		return err
	}
	text, err := json.Marshal(manifest{backupVersion, time.Now().UTC(), stored.CACertificate, stored.CAKey})
	if err != nil {
		return err
	}
	sum := sha256.New()
	archive := tar.NewWriter(io.MultiWriter(w, sum))
	entry := func(name string, size int64, write func(io.Writer) error) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600}); err != nil {
			return err
		}
		return write(archive)
	}
	if err := s.depot.Repair(ctx, api.Referenced(s.state)); err != nil {
		return err
	}
	if err := entry(manifestEntry, int64(len(text)), func(w io.Writer) error { _, err := w.Write(text); return err }); err != nil {
		return err
	}
	if err := entry(stateEntry, int64(measured.GetSize()), snapshot); err != nil {
		return err
	}
	if err := s.depot.Export(ctx, archive); err != nil {
		return err
	}
	return errors.Join(entry(endEntry, sha256.Size, func(w io.Writer) error { _, err := w.Write(sum.Sum(nil)); return err }), archive.Close())
}

// Restore makes, in a new or empty folder, the only server of a cluster from a backup.
// name is by default the host's. After an error the folder is as it was.
func Restore(data, name string, backup io.Reader) (err error) {
	s, err := newStored(name)
	if err != nil {
		return err
	}
	if entries, _ := os.ReadDir(data); len(entries) > 0 { // lockFolder reports one that cannot be used
		return fmt.Errorf("%s is not empty; restore into a new folder", data)
	}
	unlock, err := lockFolder(data)
	if err != nil {
		return err
	}
	defer unlock()
	defer func() {
		if err != nil {
			for _, made := range []string{raftFolder, depotFolder, lockFile} {
				err = errors.Join(err, os.RemoveAll(filepath.Join(data, made)))
			}
		}
	}()
	restored := state.New()
	m, err := readBackup(backup, restored, filepath.Join(data, depotFolder))
	if err != nil {
		return err
	}
	s.CACertificate, s.CAKey, s.AdminSecret, s.Member = m.CACertificate, m.CAKey, identity.NewSecret(), true
	restored.BeginEpoch(time.Now(), "restored from the backup of "+m.TakenAt.Format(time.RFC3339), firstAdmin(s.AdminSecret))
	var snapshot bytes.Buffer
	if err := restored.Snapshot()(&snapshot); err != nil {
		return err
	}
	if err := raftstore.Seed(filepath.Join(data, raftFolder), s.Name, provisionalAddress, appliedIndex(restored), &snapshot); err != nil {
		return err
	}
	return s.save(data)
}

func readBackup(backup io.Reader, into *state.State, depotDir string) (*manifest, error) {
	m, sum := &manifest{}, sha256.New()
	archive := tar.NewReader(io.TeeReader(backup, sum))
	if first, err := archive.Next(); err != nil || first.Name != manifestEntry || json.NewDecoder(io.LimitReader(archive, maxManifestBytes)).Decode(m) != nil {
		return nil, errors.New("this is not a backup that sched cluster backup wrote; if it is compressed, unpack it first")
	}
	if m.Version != backupVersion {
		return nil, fmt.Errorf("the backup has version %d, and this sched reads version %d; upgrade sched", m.Version, backupVersion)
	}
	if _, err := identity.LoadAuthority(m.CACertificate, m.CAKey); err != nil {
		return nil, fmt.Errorf("the backup's keys are damaged: %w", err)
	}
	var snapshot bytes.Buffer
	for {
		header, err := archive.Next()
		switch {
		case err != nil:
			return nil, fmt.Errorf("the backup is damaged or cut short: %w", err)
		case header.Name == endEntry:
			got := sum.Sum(nil)
			if want, err := io.ReadAll(io.LimitReader(archive, sha256.Size)); err != nil || !bytes.Equal(got, want) {
				return nil, errors.New("the backup is damaged or cut short: it does not match its checksum")
			}
			return m, into.Restore(&snapshot)
		case header.Name == stateEntry:
			_, err = io.Copy(&snapshot, archive)
		case strings.HasPrefix(header.Name, depot.ArchivePrefix):
			err = depot.Import(depotDir, header, archive)
		default:
			err = errors.New("it does not belong there")
		}
		if err != nil {
			return nil, fmt.Errorf("the backup's entry %.200q: %w", header.Name, err)
		}
	}
}

// Recover makes the stopped server in data the only one of its cluster, after
// a majority is gone for good. What only the others held is lost.
func Recover(data string) error {
	s, err := loadStored(data)
	if err != nil {
		return fmt.Errorf("%s holds no server to recover: %w", data, err)
	}
	unlock, err := lockFolder(data)
	if err != nil {
		return err
	}
	defer unlock()
	s.AdminSecret, s.Peers, s.Member = identity.NewSecret(), nil, true
	if err := raftstore.Recover(filepath.Join(data, raftFolder), s.Name, provisionalAddress, recovering{state.New(), s.AdminSecret}); err != nil {
		return err
	}
	return s.save(data)
}

// recovering begins a new epoch in the one snapshot that recovery takes.
type recovering struct {
	*state.State
	adminSecret []byte
}

func (r recovering) Snapshot() func(io.Writer) error {
	r.BeginEpoch(time.Now(), "recovered from one server", firstAdmin(r.adminSecret))
	return r.State.Snapshot()
}
