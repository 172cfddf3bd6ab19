package raftstore

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"
)

// A snapshot file holds the machine's bytes, raft's description of them in JSON,
// the length of that description, and a CRC-32C of all that came before.
const (
	snapshotSuffix = ".snapshot"
	footerSize     = 8
	snapshotBuffer = 256 << 10
)

// snapshots keeps the newest snapshot. Raft's own file store does not checksum the description,
// passes over a damaged snapshot in silence, and leaves partial ones behind on a full disk.
type snapshots struct {
	dir        string
	latest     atomic.Pointer[raft.SnapshotMeta]
	publishing sync.Mutex
	onDamage   func(error) // told when raft asks for a snapshot that has rotted
}

func openSnapshots(dir string) (*snapshots, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	s := &snapshots{dir: dir}
	s.latest.Store(new(raft.SnapshotMeta))
	newest := ""
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") { // left unfinished by a crash
			os.Remove(filepath.Join(dir, file.Name()))
		} else if strings.HasSuffix(file.Name(), snapshotSuffix) {
			newest = file.Name()
		}
	}
	if newest != "" {
		meta, state, err := s.read(newest)
		if err != nil {
			return nil, err
		}
		state.Close()
		s.latest.Store(meta)
	}
	return s, nil
}

// newest describes the newest snapshot. Its Index is 0 if there is none.
func (s *snapshots) newest() *raft.SnapshotMeta { return s.latest.Load() }

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	if meta := s.newest(); meta.Index != 0 {
		return []*raft.SnapshotMeta{meta}, nil
	}
	return nil, nil
}

func (s *snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := s.read(id)
	if err != nil && id == s.newest().ID {
		s.onDamage(err)
	}
	return meta, state, err
}

// read checks the whole file before it returns any of it.
func (s *snapshots) read(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	file, err := os.Open(filepath.Join(s.dir, id))
	if err != nil {
		return nil, nil, err
	}
	meta, err := checkSnapshot(file)
	if err != nil {
		file.Close()
		return nil, nil, damaged(file.Name(), err)
	}
	meta.ID = id
	return meta, struct {
		io.Reader
		io.Closer
	}{bufio.NewReaderSize(io.NewSectionReader(file, 0, meta.Size), snapshotBuffer), file}, nil
}

func checkSnapshot(file *os.File) (*raft.SnapshotMeta, error) {
	end, err := file.Seek(-footerSize, io.SeekEnd)
	if err != nil {
		return nil, errors.New("it is cut short")
	}
	var footer struct{ DescriptionSize, Sum uint32 }
	if err := binary.Read(file, binary.BigEndian, &footer); err != nil {
		return nil, err
	}
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end+footerSize-crc32.Size)); err != nil {
		return nil, err
	}
	size := int64(footer.DescriptionSize)
	if sum.Sum32() != footer.Sum || size > end {
		return nil, errors.New("it fails its checksum")
	}
	meta := new(raft.SnapshotMeta)
	return meta, json.NewDecoder(io.NewSectionReader(file, end-size, size)).Decode(meta)
}

// restore loads the newest snapshot, if there is one, into machine.
func (s *snapshots) restore(machine Machine) error {
	id := s.newest().ID
	if id == "" {
		return nil
	}
	_, state, err := s.read(id)
	if err != nil {
		return err
	}
	defer state.Close()
	if err := machine.Restore(state); err != nil {
		return fmt.Errorf("cannot restore %s: %w", filepath.Join(s.dir, id), err)
	}
	return nil
}

func (s *snapshots) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	id := fmt.Sprintf("%020d%s", index, snapshotSuffix)
	file, err := renameio.NewPendingFile(filepath.Join(s.dir, id), renameio.WithTempDir(s.dir), renameio.WithPermissions(0o600))
	if err != nil {
		return nil, err
	}
	sink := &snapshotSink{
		snapshots: s,
		meta:      raft.SnapshotMeta{Version: version, ID: id, Index: index, Term: term, Configuration: members, ConfigurationIndex: membersIndex},
		file:      file,
		sum:       crc32.New(castagnoli),
	}
	sink.buffer = bufio.NewWriterSize(io.MultiWriter(file, sink.sum), snapshotBuffer)
	return sink, nil
}

// publish makes meta the newest snapshot, unless a newer one has overtaken it, and deletes those before it.
func (s *snapshots) publish(meta *raft.SnapshotMeta) error {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	if meta.Index >= s.newest().Index {
		s.latest.Store(meta)
	}
	paths, err := fs.Glob(os.DirFS(s.dir), "[0-9]*"+snapshotSuffix)
	for _, id := range paths {
		if id < meta.ID {
			err = errors.Join(err, os.Remove(filepath.Join(s.dir, id)))
		}
	}
	return err
}

type snapshotSink struct {
	snapshots *snapshots
	meta      raft.SnapshotMeta
	file      *renameio.PendingFile
	sum       hash.Hash32
	buffer    *bufio.Writer
}

func (s *snapshotSink) ID() string    { return s.meta.ID }
func (s *snapshotSink) Cancel() error { return s.file.Cleanup() }

func (s *snapshotSink) Write(p []byte) (int, error) {
	n, err := s.buffer.Write(p)
	s.meta.Size += int64(n)
	return n, err
}

func (s *snapshotSink) Close() error {
	if err := s.finish(); err != nil {
		return errors.Join(err, s.Cancel())
	}
	return s.snapshots.publish(&s.meta)
}

func (s *snapshotSink) finish() error {
	description, err := json.Marshal(s.meta)
	if err != nil {
		return err
	}
	if _, err := s.buffer.Write(binary.BigEndian.AppendUint32(description, uint32(len(description)))); err != nil {
		return err
	}
	if err := s.buffer.Flush(); err != nil {
		return err
	}
	if _, err := s.file.Write(s.sum.Sum(nil)); err != nil {
		return err
	}
	if err := s.file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return syncDir(s.snapshots.dir)
}
