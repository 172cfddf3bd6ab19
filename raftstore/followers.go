package raftstore

import (
	"sync"
	"time"
)

// follower is what the leader has learnt of another server in one term. Raft keeps the like to itself.
type follower struct {
	term      uint64
	confirmed time.Time // when the newest call that it accepted was sent
	caughtUp  bool      // its last answer showed it to hold all that was committed when the call was sent
	away      bool      // the last heartbeat did not reach it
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
