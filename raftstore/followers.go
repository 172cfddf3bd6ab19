package raftstore

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// follower is what the leader has learnt of another server in one term. Raft keeps the like to itself.
type follower struct {
	term      uint64
	confirmed time.Time // when the newest call that it accepted was sent
	caughtUp  bool      // its last answer showed it to hold all that was committed when the call was sent
	away      bool      // the last heartbeat did not reach it
	full      bool      // its last answer showed that it has no room for entries
}

type followers struct {
	changed broadcast
	mu      sync.Mutex
	byName  map[string]follower
}

func (fs *followers) get(name string, term uint64) follower {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byName[name]; f.term == term {
		return f
	}
	return follower{}
}

func (fs *followers) update(name string, term uint64, change func(*follower)) {
	defer fs.changed.send()
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byName[name]
	if term < f.term {
		return
	}
	if term > f.term {
		f = follower{term: term}
	}
	change(&f)
	fs.byName[name] = f
}

func (fs *followers) forget(name string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.byName, name)
}

// fullFollowers names the full disks that keep this leader from committing. Those
// servers still answer its heartbeats, so raft would wait for them for ever.
func (s *Store) fullFollowers() error {
	r := s.currentReign()
	if r == nil {
		return nil
	}
	voters := s.voters()
	known := func(name string) follower { return s.transport.followers.get(name, r.term) }
	full := slices.DeleteFunc(slices.Clone(voters), func(name string) bool { return !known(name).full })
	if len(full) == 0 || majority(voters, func(name string) bool { return !known(name).full && !known(name).away }) {
		return nil
	}
	return fmt.Errorf("no majority can write, because of the disk on %s: %w; free some space", strings.Join(full, " and "), syscall.ENOSPC)
}
