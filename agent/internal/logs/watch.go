package logs

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// watcher tells when files are written to. A user has few inotify instances, so all logs share one.
type watcher struct {
	events *os.File // nil if the kernel had none to give

	mu      sync.Mutex
	fd      int // of events; -1 without it, and after close
	waiting map[int]chan<- struct{}
}

func newWatcher() *watcher {
	w := &watcher{fd: -1, waiting: map[int]chan<- struct{}{}}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		w.fd, w.events = fd, os.NewFile(uintptr(fd), "inotify")
		go w.dispatch()
	}
	return w
}

// arm has wake signalled at the next write to path, and only then, so that a busy task causes no
// flood of events. If it reports false, the caller must poll.
func (w *watcher) arm(path string, wake chan<- struct{}) (disarm func(), ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, err := unix.InotifyAddWatch(w.fd, path, unix.IN_MODIFY|unix.IN_ONESHOT)
	if err != nil {
		return func() {}, false
	}
	w.waiting[id] = wake
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.waiting[id] != nil {
			delete(w.waiting, id)
			_, _ = unix.InotifyRmWatch(w.fd, uint32(id)) // it may just have fired
		}
	}, true
}

func (w *watcher) dispatch() {
	buffer := make([]byte, 4096)
	for {
		n, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		// Events of a watched file carry no name, so all have one size.
		for at := 0; at+unix.SizeofInotifyEvent <= n; at += unix.SizeofInotifyEvent {
			w.fire(int(int32(binary.NativeEndian.Uint32(buffer[at:]))))
		}
	}
}

func (w *watcher) fire(id int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wake := func(id int) {
		select {
		case w.waiting[id] <- struct{}{}:
		default:
		}
		delete(w.waiting, id)
	}
	if overflow := id == -1; !overflow {
		wake(id)
		return
	}
	for id := range w.waiting {
		wake(id)
	}
}

func (w *watcher) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fd = -1
	w.events.Close()
}
