package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/api"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	storedFile    = "server.json"
	storedVersion = 1
	lockFile      = "server.lock"
	joinPatience  = time.Minute
)

// stored is what a server remembers outside raft.
type stored struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Instance tells this folder from another of the same name.
	Instance      string `json:"instance"`
	CACertificate []byte `json:"ca_certificate"`
	CAKey         []byte `json:"ca_key"`
	// AdminSecret is set on the server that founded or restored the cluster.
	AdminSecret []byte `json:"admin_secret,omitempty"`
	// Member is set once the server has had a vote.
	Member bool `json:"member"`

	Listen    string   `json:"listen,omitempty"`
	Advertise string   `json:"advertise,omitempty"`
	NATS      []string `json:"nats,omitempty"`
	// Ports are those that port 0 came to, which are tried first at the next start.
	Ports [4]int `json:"ports"`
	// API is where the others last reached this server.
	API   string `json:"api,omitempty"`
	Peers []peer `json:"peers,omitempty"`
}

type peer struct {
	API   string `json:"api"`
	Route string `json:"route,omitempty"`
}

func peersAmong(servers []*wire.Server, own string) (peers []peer) {
	for _, s := range servers {
		if s.GetName() != own {
			peers = append(peers, peer{s.GetApi(), s.GetRoute()})
		}
	}
	return peers
}

func (s *stored) peerAddresses() (addresses []string) {
	for _, p := range s.Peers {
		addresses = append(addresses, p.API)
	}
	return addresses
}

func lockFolder(dir string) (unlock func(), err error) {
	if dir == "" {
		return nil, errors.New("a server needs a data folder; name one with --data")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder: %w", err)
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the data folder: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another server is running on %s; stop it first", dir)
	}
	return func() { lock.Close() }, nil
}

func loadStored(dir string) (*stored, error) {
	path, s := filepath.Join(dir, storedFile), &stored{}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, s)
	switch {
	case s.Version > storedVersion:
		return nil, fmt.Errorf("%s has version %d, and this sched reads up to %d; upgrade sched", path, s.Version, storedVersion)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	case s.Version < 1 || s.Name == "":
		return nil, fmt.Errorf("%s is damaged: it lacks its version or the server's name", path)
	}
	return s, nil
}

// loadAuthority is for commands that act with a server's rights, whether it runs or not.
func loadAuthority(dir string) (*stored, *identity.Authority, error) {
	s, err := loadStored(dir)
	if err != nil {
		return nil, nil, fmt.Errorf("%s holds no server: %w", dir, err)
	}
	authority, err := identity.LoadAuthority(s.CACertificate, s.CAKey)
	return s, authority, err
}

func (s *stored) save(dir string) error {
	text, err := json.MarshalIndent(s, "", "  ")
	if err == nil {
		err = renameio.WriteFile(filepath.Join(dir, storedFile), text, 0o600, renameio.WithTempDir(dir))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", filepath.Join(dir, storedFile), err)
	}
	return nil
}

// remembered gives a copy of what is stored.
func (s *server) remembered() stored {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.stored
}

// remember stores a change, if it is one. change must replace slices, and not write into them.
func (s *server) remember(change func(*stored)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.stored
	change(&next)
	before, _ := json.Marshal(s.stored) // plain fields
	if after, _ := json.Marshal(next); bytes.Equal(before, after) {
		return nil
	}
	if err := next.save(s.Data); err != nil {
		return err
	}
	s.stored = &next
	return nil
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return !errors.Is(err, fs.ErrNotExist)
}

// prepareFolder reads the server's identity, or gets it one by founding or by joining.
func prepareFolder(ctx context.Context, config Config) (*stored, error) {
	s, err := loadStored(config.Data)
	switch {
	case errors.Is(err, fs.ErrNotExist) && exists(config.Data, raftFolder):
		return nil, fmt.Errorf("%s has a raft log but no %s, which holds the cluster's keys; bring the file back, or start on an empty folder", config.Data, storedFile)
	case errors.Is(err, fs.ErrNotExist):
		return newIdentity(ctx, config)
	case err != nil:
		return nil, err
	case config.Name != "" && config.Name != s.Name:
		return nil, fmt.Errorf("%s belongs to the server %s, which cannot be renamed to %s", config.Data, s.Name, config.Name)
	case s.Member && !exists(config.Data, raftFolder):
		return nil, fmt.Errorf("%s has lost its raft log; run sched cluster remove %s and join again on an empty folder, or restore a backup", config.Data, s.Name)
	case config.Join == "":
		return s, nil
	}
	invitation, err := identity.ParseToken(config.Join)
	if err == nil && !bytes.Equal(invitation.GetPin(), identity.Digest(s.CACertificate)) {
		err = fmt.Errorf("%s belongs to another cluster than the token; join on an empty folder", config.Data)
	}
	return s, err
}

func newStored(name string) (*stored, error) {
	name = cmp.Or(name, identity.HostName())
	return &stored{Version: storedVersion, Name: name, Instance: rand.Text()}, identity.CheckName(name)
}

func newIdentity(ctx context.Context, config Config) (*stored, error) {
	s, err := newStored(config.Name)
	switch {
	case err != nil:
	case config.Join != "":
		err = s.enrol(ctx, config.Join)
	default:
		s.AdminSecret = identity.NewSecret()
		s.CACertificate, s.CAKey, err = identity.NewAuthority()
	}
	if err != nil {
		return nil, err
	}
	return s, s.save(config.Data)
}

func (s *stored) enrol(ctx context.Context, token string) error {
	invitation, err := identity.ParseToken(token)
	if err != nil {
		return err
	}
	canonical, err := identity.FormatToken(invitation)
	if err != nil {
		return err
	}
	cluster := link.New(invitation.GetServers(), identity.Dial(invitation.GetPin(), nil), canonical, nil)
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	var given *wire.Credentials
	err = link.Retry(ctx, func() (err error) {
		given, err = wireconnect.NewFleetClient(cluster, link.BaseURL).Enrol(ctx, &wire.EnrolRequest{Name: s.Name})
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot join: %w", err)
	}
	s.CACertificate, s.CAKey, s.Peers = given.GetCaCertificate(), given.GetCaKey(), peersAmong(given.GetServers(), s.Name)
	if first := given.GetServers()[0]; first.GetRoute() == "" {
		s.NATS = first.GetNats()
	}
	return nil
}

// firstAdmin is whoever runs this process.
func firstAdmin(secret []byte) *statepb.Token {
	name := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	return api.NewToken(secret, schedv1.Role_ROLE_ADMIN, name, 0)
}
