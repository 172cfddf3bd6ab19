package client

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sched/sched/internal/link"
)

var content = bytes.Repeat([]byte("0123456789abcdef"), 1<<17)

func writeContent(w io.Writer) error {
	_, err := w.Write(content)
	return err
}

func breakOff(w http.ResponseWriter) {
	_, _ = w.Write(content[:len(content)/3])
	w.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func TestUploadIsRepeatedUntilStoredAndThenSkipped(t *testing.T) {
	var puts atomic.Int32
	var stored atomic.Bool
	c := newCluster(t)
	client := c.client(c.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodHead && !stored.Load():
			w.WriteHeader(http.StatusNotFound)
		case r.Method == http.MethodPut && puts.Add(1) == 1:
			panic(http.ErrAbortHandler)
		case r.Method == http.MethodPut:
			stored.Store(bytes.Equal(must(io.ReadAll(r.Body)), content))
		}
	})))
	for range 2 {
		if blob, err := client.UploadBundle(t.Context(), writeContent); err != nil || blob.GetSize() != uint64(len(content)) {
			t.Fatalf("got %v, %v", blob, err)
		}
	}
	if !stored.Load() || puts.Load() != 2 {
		t.Errorf("stored: %v, after %d tries", stored.Load(), puts.Load())
	}
}

func TestDownloadWritesEachByteOnceAndChecksThem(t *testing.T) {
	var gets atomic.Int32
	c := newCluster(t)
	client := c.client(c.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if gets.Add(1) < 3 {
			breakOff(w)
		}
		_ = writeContent(w)
	})))
	var got bytes.Buffer
	blob := must(link.Measure(writeContent))
	if err := client.Download(t.Context(), 17, blob, &got); err != nil || !bytes.Equal(got.Bytes(), content) {
		t.Errorf("got %d of %d bytes, and %v", got.Len(), len(content), err)
	}
	blob.Digest = strings.Repeat("0", 64)
	if err := client.Download(t.Context(), 17, blob, io.Discard); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a wrong digest gives %v", err)
	}
}

func TestBackupThatBreaksOffIsAnError(t *testing.T) {
	c := newCluster(t)
	client := c.client(c.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { breakOff(w) })))
	var got bytes.Buffer
	if err := client.Backup(t.Context(), &got); err == nil || got.Len() > len(content)/3 {
		t.Errorf("got %d bytes, and %v", got.Len(), err)
	}
}
