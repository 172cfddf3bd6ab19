package link

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/sched/sched/protocol/schedv1"
)

// content is larger than what HTTP/2 sends before the server reads.
var content = strings.Repeat("0123456789abcdef", 256<<10)

func writeContent(w io.Writer) error {
	_, err := io.WriteString(w, content)
	return err
}

func measured(t *testing.T) *schedv1.Blob {
	blob, err := Measure(writeContent)
	must(t, err)
	return blob
}

func TestMeasure(t *testing.T) {
	blob, err := Measure(func(w io.Writer) error { _, err := fmt.Fprint(w, "abc"); return err })
	if err != nil || blob.GetSize() != 3 || blob.GetDigest() != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Fatalf("got %v (%v)", blob, err)
	}
}

// lacking answers a HEAD with "not found", and hands anything else to put.
func lacking(put http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodHead {
			http.NotFound(w, r)
			return
		}
		put(w, r)
	}
}

func TestUploadOutlastsAServerAndHappensOnce(t *testing.T) {
	c, blob := newCluster(t), measured(t)
	dying := c.serve(lacking(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(io.Discard, r.Body, 1000)
		panic(http.ErrAbortHandler)
	}))
	var stored atomic.Int32
	store := lacking(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil && string(body) == content && r.ContentLength == int64(len(content)) {
			stored.Add(1)
		}
	})
	l := c.link(nil, dying, c.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodHead || stored.Load() == 0 {
			store(w, r)
		}
	}))
	for range 2 {
		must(t, Retry(t.Context(), func() error { return l.Upload(t.Context(), BundlePath(blob.GetDigest()), blob, writeContent) }))
		if n := stored.Load(); n != 1 {
			t.Fatalf("stored %d times", n)
		}
	}
}

func TestUploadNamesWhoFailed(t *testing.T) {
	c, blob := newCluster(t), measured(t)
	full := c.link(nil, c.serve(lacking(says(http.StatusTooManyRequests, `{"code":"resource_exhausted","message":"over the quota"}`))))
	if err := full.Upload(t.Context(), "/", blob, writeContent); connect.CodeOf(err) != connect.CodeResourceExhausted || !strings.Contains(err.Error(), "over the quota") {
		t.Errorf("a refusal before the body was read: %v", err)
	}

	l := c.link(nil, c.serve(lacking(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })))
	if err := l.Upload(t.Context(), "/", blob, func(io.Writer) error { return syscall.EIO }); !errors.Is(err, syscall.EIO) || Transient(err) {
		t.Errorf("a file that cannot be read: %v", err)
	}
	// Another try would find the same, so these must not look like a broken connection.
	for _, changed := range []string{content[1:], content + "x", content + content} {
		err := l.Upload(t.Context(), "/", blob, func(w io.Writer) error { _, err := io.WriteString(w, changed); return err })
		if err == nil || Transient(err) || !strings.Contains(err.Error(), "changed") {
			t.Errorf("%d bytes in place of %d: %v", len(changed), len(content), err)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestDownload(t *testing.T) {
	c, blob := newCluster(t), measured(t)
	download := func(handler http.HandlerFunc, w io.Writer) error {
		return c.link(nil, c.serve(handler)).Download(t.Context(), JobBlobPath(7, blob.GetDigest()), blob, w)
	}
	var got bytes.Buffer
	if err := download(says(http.StatusOK, content), &got); err != nil || got.String() != content {
		t.Fatalf("got %d bytes (%v)", got.Len(), err)
	}
	for _, damaged := range []string{"X" + content[1:], content[1:], content + "x"} {
		if err := download(says(http.StatusOK, damaged), io.Discard); err == nil || !strings.Contains(err.Error(), "is damaged") {
			t.Errorf("a damaged copy of %d bytes: %v", len(damaged), err)
		}
	}
	cut := func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, content[:len(content)/2])
		panic(http.ErrAbortHandler)
	}
	if err := download(cut, io.Discard); !Transient(err) {
		t.Errorf("a broken connection: %v", err)
	}
	if err := download(says(http.StatusOK, content), fullDisk{}); !errors.Is(err, syscall.ENOSPC) || Transient(err) {
		t.Errorf("a full disk: %v", err)
	}
	if err := download(http.NotFound, io.Discard); connect.CodeOf(err) != connect.CodeNotFound {
		t.Errorf("a missing blob: %v", err)
	}
}
