package depot

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

// What a test server does with its peers' requests.
const (
	up = iota
	down
	hung
)

type server struct {
	*Depot
	url      string
	state    atomic.Int32
	nonvoter atomic.Bool
	free     atomic.Int64 // what its disk claims to have
	held     atomic.Int32 // requests whose senders still wait for it
}

// counting keeps each server's held up to date.
type counting struct {
	*http.Transport
	servers []*server
}

func (c counting) RoundTrip(r *http.Request) (*http.Response, error) {
	for _, s := range c.servers {
		if s.url == "http://"+r.URL.Host {
			s.held.Add(1)
			defer s.held.Add(-1)
		}
	}
	return c.Transport.RoundTrip(r)
}

// newCluster starts depots on loopback, each with the limits in config.
func newCluster(t testing.TB, size int, config Config) []*server {
	servers := make([]*server, size)
	for i := range servers {
		servers[i] = new(server)
	}
	root, ended := t.TempDir(), t.Context().Done()
	for _, s := range servers {
		var handler http.Handler
		web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch s.state.Load() {
			case up:
				handler.ServeHTTP(w, r)
				return
			case hung:
				<-ended
			}
			panic(http.ErrAbortHandler)
		}))
		transport := &http.Transport{MaxIdleConnsPerHost: maxInFlight}
		config.HTTP = &http.Client{Transport: counting{transport, servers}}
		config.Peers = func() (peers []Peer) {
			for _, other := range servers {
				if other != s {
					peers = append(peers, Peer{other.url, !other.nonvoter.Load()})
				}
			}
			return peers
		}
		var err error
		config.Dir, err = os.MkdirTemp(root, "")
		must(t, err)
		s.Depot, err = Open(config)
		must(t, err)
		s.free.Store(1 << 40)
		s.freeBytes = func() (int64, error) { return s.free.Load(), nil }
		handler = s.PeerHandler()
		web.Start()
		s.url = web.URL
		t.Cleanup(web.Close)
		t.Cleanup(transport.CloseIdleConnections)
	}
	t.Cleanup(func() {
		for _, s := range servers {
			must(t, s.Close())
		}
	})
	return servers
}

func three(t *testing.T, config Config) (a, b, c *server) {
	servers := newCluster(t, 3, config)
	return servers[0], servers[1], servers[2]
}

func single(t testing.TB, config Config) *server { return newCluster(t, 1, config)[0] }

// settle waits for the copying that goes on after an acknowledgement.
func (s *server) settle() { s.background.Wait() }

func noise(size int, seed byte) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (s *server) tryPut(t testing.TB, space string, data []byte) error {
	return s.PutBlob(t.Context(), space, digestOf(data), int64(len(data)), bytes.NewReader(data))
}

func (s *server) put(t *testing.T, space string, data []byte) blobID {
	t.Helper()
	must(t, s.tryPut(t, space, data))
	return blobID{space, digestOf(data)}
}

func (s *server) holds(b blobID) bool {
	data, err := os.ReadFile(s.blobPath(b))
	return err == nil && digestOf(data) == b.digest
}

func (s *server) wantBlob(t *testing.T, b blobID) {
	t.Helper()
	file, err := s.OpenBlob(t.Context(), b.space, b.digest)
	must(t, err)
	defer file.Close()
	if data, err := io.ReadAll(file); err != nil || digestOf(data) != b.digest {
		t.Fatalf("read %d wrong bytes (%v)", len(data), err)
	}
}

// append writes stream[from:to] to the log "out" of the space "job".
func (s *server) append(t *testing.T, stream []byte, from, to int) {
	t.Helper()
	if size, err := s.AppendLog(t.Context(), "job", "out", int64(from), stream[from:to]); err != nil || size < int64(to) {
		t.Fatalf("appending %d to %d: size %d, %v", from, to, size, err)
	}
}

// runs reads a whole log, checks its bytes against stream, and returns the stretches that are stored.
func (s *server) runs(t *testing.T, name string, stream []byte) (runs []segment) {
	t.Helper()
	for offset := int64(0); ; {
		data, at, err := s.ReadLog(t.Context(), "job", name, offset, 100_000)
		must(t, err)
		if len(data) == 0 {
			return runs
		}
		if at < offset || !bytes.Equal(data, stream[at:][:len(data)]) {
			t.Fatalf("reading from %d gave wrong bytes at %d", offset, at)
		}
		if at > offset || runs == nil {
			runs = append(runs, segment{start: at})
		}
		runs[len(runs)-1].size += int64(len(data))
		offset = at + int64(len(data))
	}
}

func keepAll(string, string) bool  { return true }
func keepNone(string, string) bool { return false }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}
