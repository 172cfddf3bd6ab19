package link

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sched/sched/protocol/schedv1"
)

// BackupPath serves a backup to admins.
const BackupPath = "/v1/backup"

// BundlePath is where a user stores the files of a job before submitting it.
func BundlePath(digest string) string { return "/v1/bundles/" + digest }

// JobBlobPath is where a job's bundle, checkpoints and outputs are read, and where its nodes store them.
func JobBlobPath(job uint64, digest string) string {
	return fmt.Sprintf("/v1/jobs/%d/blobs/%s", job, digest)
}

// answered marks an error that a server sent in answer to a plain request.
type answered struct{ error }

// errorOf reads the JSON error that servers write on every route.
func errorOf(resp *http.Response) error {
	wire := struct {
		Code    connect.Code `json:"code"`
		Message string       `json:"message"`
	}{connect.CodeUnknown, resp.Status}
	// An answer to HEAD has no body.
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound:
		wire.Code = connect.CodeNotFound
	case status == http.StatusUnauthorized:
		wire.Code = connect.CodeUnauthenticated
	case status == http.StatusForbidden:
		wire.Code = connect.CodePermissionDenied
	case unavailable(status):
		wire.Code = connect.CodeUnavailable
	}
	_ = json.NewDecoder(io.LimitReader(resp.Body, 1<<16)).Decode(&wire)
	return connect.NewError(wire.Code, answered{errors.New(wire.Message)})
}

// Measure gives the digest and size of what write produces.
func Measure(write func(io.Writer) error) (*schedv1.Blob, error) {
	hash, counter := sha256.New(), &counter{}
	err := write(io.MultiWriter(hash, counter))
	return &schedv1.Blob{Digest: hex.EncodeToString(hash.Sum(nil)), Size: counter.n}, err
}

type counter struct{ n uint64 }

func (c *counter) Write(p []byte) (int, error) {
	c.n += uint64(len(p))
	return len(p), nil
}

// Upload makes one try to store a blob at path, unless the cluster has it.
// write produces it, on the caller's goroutine.
func (l *Link) Upload(ctx context.Context, path string, blob *schedv1.Blob, write func(io.Writer) error) error {
	resp, err := l.Send(ctx, http.MethodHead, path, nil, 0)
	if err == nil {
		return resp.Body.Close()
	} else if Transient(err) {
		return err
	}
	body, pipe := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		resp, err := l.Send(ctx, http.MethodPut, path, body, int64(blob.GetSize()))
		if err == nil {
			err = resp.Body.Close()
		}
		body.Close()
		sent <- err
	}()
	exact := &bounded{pipe, blob.GetSize()}
	written := write(exact)
	if written == nil && exact.left > 0 {
		written = errChanged
	}
	pipe.CloseWithError(written)
	if err := <-sent; written == nil || errors.Is(written, io.ErrClosedPipe) {
		return err
	}
	return written
}

var errChanged = errors.New("the files changed while they were being sent")

// bounded stops content that has grown, which HTTP would report as a broken connection.
type bounded struct {
	w    io.Writer
	left uint64
}

func (b *bounded) Write(p []byte) (int, error) {
	if uint64(len(p)) > b.left {
		return 0, errChanged
	}
	b.left -= uint64(len(p))
	return b.w.Write(p)
}

// Download makes one try to copy the blob at path to w, and checks its digest.
func (l *Link) Download(ctx context.Context, path string, blob *schedv1.Blob, w io.Writer) error {
	resp, err := l.Send(ctx, http.MethodGet, path, nil, 0)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	got, err := Measure(func(hash io.Writer) error {
		_, err := io.Copy(io.MultiWriter(w, hash), interruptible{resp.Body})
		return err
	})
	if err == nil && got.GetDigest() != blob.GetDigest() {
		return fmt.Errorf("the server's copy of blob %s is damaged", blob.GetDigest())
	}
	return err
}

// interruptible tells a broken download, which is worth another try, from a failed write.
type interruptible struct{ io.Reader }

func (r interruptible) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = connect.NewError(connect.CodeUnavailable, err)
	}
	return n, err
}
