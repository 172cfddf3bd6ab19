package depot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"time"
)

// PeerPrefix is the path under which PeerHandler must be served, unstripped.
const PeerPrefix = "/peer/depot/"

const (
	peerRoutes = PeerPrefix + "v1/"
	atHeader   = "Depot-At"
	absent     = -1 // as the size of a blob
)

// item is a line of a server's inventory: a blob, or a log with its size.
type item struct {
	Space  string `json:"space"`
	Digest string `json:"digest,omitempty"`
	Log    string `json:"log,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

// PeerHandler serves this server's copy to the others. The caller must let only servers reach it.
func (d *Depot) PeerHandler() http.Handler {
	mux := http.NewServeMux()
	blob := func(method, route string, serve func(http.ResponseWriter, *http.Request, blobID) error) {
		mux.HandleFunc(method+" "+peerRoutes+route, func(w http.ResponseWriter, r *http.Request) {
			b := blobID{r.URL.Query().Get("space"), r.URL.Query().Get("digest")}
			err := b.check()
			if err == nil {
				err = serve(w, r, b)
			}
			report(w, err)
		})
	}
	log := func(method, route string, serve func(http.ResponseWriter, *http.Request, logID) error) {
		mux.HandleFunc(method+" "+peerRoutes+route, func(w http.ResponseWriter, r *http.Request) {
			id := logID{r.URL.Query().Get("space"), r.URL.Query().Get("log")}
			err := id.check()
			if err == nil {
				err = serve(w, r, id)
			}
			report(w, err)
		})
	}
	blob(http.MethodGet, "blob", d.serveBlob)
	blob(http.MethodPut, "blob", d.acceptBlob)
	blob(http.MethodGet, "blob/size", d.serveBlobSize)
	blob(http.MethodPost, "blob/refresh", d.refreshBlob)
	log(http.MethodGet, "log", d.servePiece)
	log(http.MethodPut, "log", d.acceptPiece)
	log(http.MethodGet, "log/size", d.serveLogSize)
	mux.HandleFunc(http.MethodGet+" "+peerRoutes+"inventory", d.serveInventory)
	return mux
}

func report(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch {
	case err == nil:
		return
	case errors.Is(err, ErrInvalid), errors.Is(err, ErrDigest):
		status = http.StatusBadRequest
	case errors.Is(err, fs.ErrNotExist):
		status = http.StatusNotFound
	case errors.Is(err, ErrDiskFull):
		status = http.StatusInsufficientStorage
	}
	http.Error(w, err.Error(), status)
}

// answerSize answers with size, unless there is an error to pass on.
func answerSize(w http.ResponseWriter, size int64, err error) error {
	if err == nil {
		fmt.Fprint(w, size)
	}
	return err
}

func parseOffset(text string) (int64, error) {
	offset, err := strconv.ParseInt(text, 10, 64)
	if err != nil || offset < 0 || offset > maxBytes {
		return 0, fmt.Errorf("%w: %.40q is no offset", ErrInvalid, text)
	}
	return offset, nil
}

func readPieceData(r io.Reader, size int64) ([]byte, error) {
	if size < 0 || size > pieceBytes {
		return nil, fmt.Errorf("%w: a piece of a log has %d bytes, but may have 0 to %d", ErrInvalid, size, pieceBytes)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}

// serveBlob leaves the check to the receiver, who makes it anyway.
func (d *Depot) serveBlob(w http.ResponseWriter, r *http.Request, b blobID) error {
	file, err := os.Open(d.blobPath(b))
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func (d *Depot) acceptBlob(w http.ResponseWriter, r *http.Request, b blobID) error {
	// A sender that hangs must not keep its share of the disk for ever. Not every server can set deadlines.
	control := http.NewResponseController(w)
	extend := func(int) error { _ = control.SetReadDeadline(time.Now().Add(stallTimeout)); return nil }
	_ = extend(0)
	return answerSize(w, r.ContentLength, d.storeBlob(r.Context(), b, r.ContentLength, &watchedReader{r.Body, extend}, false))
}

func (d *Depot) serveBlobSize(w http.ResponseWriter, _ *http.Request, b blobID) error {
	info, err := os.Stat(d.blobPath(b))
	if err != nil {
		return answerSize(w, absent, unlessMissing(err))
	}
	return answerSize(w, info.Size(), nil)
}

func (d *Depot) refreshBlob(w http.ResponseWriter, r *http.Request, b blobID) error {
	file, err := d.openIntact(r.Context(), b, true)
	if lacking(err) {
		return answerSize(w, absent, nil)
	} else if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	return answerSize(w, size, err)
}

func (d *Depot) servePiece(w http.ResponseWriter, r *http.Request, id logID) error {
	after, err := parseOffset(r.URL.Query().Get("after"))
	if err != nil {
		return err
	}
	p, err := d.readPiece(r.Context(), id, after, pieceBytes)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(p.data)))
	w.Header().Set(atHeader, strconv.FormatInt(p.at, 10))
	_, _ = w.Write(p.data) // the receiver notices a short body
	return nil
}

func (d *Depot) acceptPiece(w http.ResponseWriter, r *http.Request, id logID) (err error) {
	var p piece
	if p.after, err = parseOffset(r.URL.Query().Get("after")); err != nil {
		return err
	}
	if p.at, err = parseOffset(r.URL.Query().Get("at")); err != nil {
		return err
	}
	if p.data, err = readPieceData(r.Body, r.ContentLength); err != nil {
		return err
	}
	size, err := d.storePiece(r.Context(), id, p)
	return answerSize(w, size, err)
}

func (d *Depot) serveLogSize(w http.ResponseWriter, r *http.Request, id logID) error {
	size, err := d.logSize(r.Context(), id)
	return answerSize(w, size, err)
}

func (d *Depot) serveInventory(w http.ResponseWriter, r *http.Request) {
	lines := json.NewEncoder(w)
	err := d.walk(func(b blobID) error {
		return lines.Encode(item{Space: b.space, Digest: b.digest})
	}, func(id logID) error {
		size, err := d.logSize(r.Context(), id)
		if err != nil {
			return err
		}
		return lines.Encode(item{Space: id.space, Log: id.name, Size: size})
	})
	if err != nil {
		d.config.Logger.Warn("cannot list the depot for a peer", "error", err)
		panic(http.ErrAbortHandler) // so that part of the list does not pass for all of it
	}
}
