package depot

import (
	"context"
	"sync"
)

// locks has a lock and a value for each key, but only while someone holds or wants it.
type locks[V any] struct {
	mu    sync.Mutex
	byKey map[string]*lock[V]
}

type lock[V any] struct {
	held  chan struct{}
	users int
	value V
}

// acquire waits for key until ctx ends. A free lock is taken even if it has ended.
func (ls *locks[V]) acquire(ctx context.Context, key string) (value *V, release func(), err error) {
	ls.mu.Lock()
	l := ls.byKey[key]
	if l == nil {
		if ls.byKey == nil {
			ls.byKey = map[string]*lock[V]{}
		}
		l = &lock[V]{held: make(chan struct{}, 1)}
		ls.byKey[key] = l
	}
	l.users++
	ls.mu.Unlock()
	leave := func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(ls.byKey, key)
		}
	}
	if err := occupy(ctx, l.held); err != nil {
		leave()
		return nil, nil, err
	}
	return &l.value, func() { <-l.held; leave() }, nil
}

// with runs work while it holds key.
func (ls *locks[V]) with(ctx context.Context, key string, work func() error) error {
	_, release, err := ls.acquire(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	return work()
}

// ifFree runs work unless key is held.
func (ls *locks[V]) ifFree(key string, work func() error) error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_, release, busy := ls.acquire(ended, key)
	if busy != nil {
		return nil
	}
	defer release()
	return work()
}

// occupy takes one of slots, and prefers that to noticing the end of ctx.
func occupy(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
