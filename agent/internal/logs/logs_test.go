package logs

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/wire"
)

// server keeps one log as the real ones do: what it has stays, and a gap is filled with zeros.
type server struct {
	mu       sync.Mutex
	log      []byte
	received int
	fail     func() error
	grew     chan struct{}
}

func (s *server) AppendLog(_ context.Context, req *wire.AppendLogRequest) (*wire.AppendLogResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fail != nil {
		if err := s.fail(); err != nil {
			return nil, err
		}
	}
	if s.received += len(req.GetData()); len(req.GetData()) == 0 || len(req.GetData()) > chunkBytes {
		panic("the chunk is empty or too large")
	}
	s.log = append(s.log, make([]byte, max(int(req.GetOffset())-len(s.log), 0))...)
	s.log = append(s.log, req.GetData()[min(len(s.log)-int(req.GetOffset()), len(req.GetData())):]...)
	if s.grew != nil {
		s.grew <- struct{}{}
	}
	return &wire.AppendLogResponse{Size: uint64(len(s.log))}, nil
}

func logOf(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func shipWhole(t *testing.T, s *server, path string, backlog int64) error {
	shipper, complete := NewShipper(s), make(chan struct{})
	defer shipper.Close()
	shipper.backlog = backlog
	close(complete)
	return shipper.Ship(t.Context(), nil, 0, path, complete)
}

func TestShipsThroughFailuresAndRestarts(t *testing.T) {
	content := noise(5*chunkBytes + 100)
	path, calls := logOf(t, content), 0
	s := &server{fail: func() error {
		if calls++; calls%2 == 0 {
			return connect.NewError(connect.CodeUnavailable, errors.New("no quorum"))
		}
		return nil
	}}
	tail := string(End(path))
	for range 2 {
		if err := shipWhole(t, s, path, maxBacklog); err != nil || !bytes.Equal(s.log, content) {
			t.Fatalf("the server has %d of %d bytes: %v", len(s.log), len(content), err)
		}
	}
	if again := s.received - len(content); again > chunkBytes || string(End(path)) != tail {
		t.Errorf("%d bytes were sent twice; the tail is %q", again, string(End(path)))
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil || stat.Blocks*512 > 2*chunkBytes {
		t.Errorf("the log still takes %d bytes of disk (%v)", stat.Blocks*512, err)
	}
}

func TestFollowsTheLog(t *testing.T) {
	for _, inotify := range []bool{true, false} {
		s, path := &server{grew: make(chan struct{}, 1)}, logOf(t, nil)
		shipper, complete, ended := NewShipper(s), make(chan struct{}), make(chan error)
		if !inotify {
			shipper.Close()
		}
		go func() { ended <- shipper.Ship(t.Context(), nil, 0, path, complete) }()
		for _, line := range []string{"a", "b", "c"} {
			if err := Note(path, line); err != nil {
				t.Fatal(err)
			}
			<-s.grew
		}
		close(complete)
		if err := <-ended; err != nil || string(s.log) != "sched: a\nsched: b\nsched: c\n" {
			t.Errorf("with inotify %t: %q, %v", inotify, s.log, err)
		}
		shipper.Close()
	}
}

func TestBacklogDropsTheOldest(t *testing.T) {
	s, content := &server{}, noise(3000)
	if err := shipWhole(t, s, logOf(t, content), 1000); err != nil || s.received != 1000 || !bytes.Equal(s.log[2000:], content[2000:]) {
		t.Errorf("the server got %d bytes: %v", s.received, err)
	}
}

func TestUnwantedLogIsOfferedOnce(t *testing.T) {
	calls := 0
	s := &server{fail: func() error { calls++; return connect.NewError(connect.CodeNotFound, errors.New("gone")) }}
	if err := shipWhole(t, s, logOf(t, noise(3*chunkBytes)), maxBacklog); err != nil || calls != 1 {
		t.Errorf("%d calls: %v", calls, err)
	}
}

func TestLastLines(t *testing.T) {
	long := strings.Repeat("é", lastBytes)
	for content, want := range map[string]string{
		"":                        "",
		strings.Repeat("x\n", 99): strings.Repeat("x\n", lastLines),
		"a\nb":                    "a\nb",
		long + "\nlast\n":         "last\n",
		long + "\n":               "?" + long[:lastBytes-2] + "\n",
	} {
		if got := LastLines(string(End(logOf(t, []byte(content))))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
