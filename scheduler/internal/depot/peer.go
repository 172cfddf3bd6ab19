package depot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	answerTimeout = 5 * time.Second  // for a question that costs the peer next to nothing
	stallTimeout  = 20 * time.Second // for a transfer that makes no progress
	slowestHash   = 20 << 20         // bytes a second at which a peer is expected to check a blob
	maxInFlight   = 32               // requests of one kind to one peer
)

// peer is the client of another server's PeerHandler.
type peer struct {
	url    string
	client *http.Client
	late   atomic.Bool // a survey ended without it, and it has not answered since
	// Slots for each kind of request, so that none waits behind a slower kind.
	questions, appends, transfers chan struct{}
}

func (d *Depot) peer(url string) *peer {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.peers[url] == nil {
		slots := func() chan struct{} { return make(chan struct{}, maxInFlight) }
		d.peers[url] = &peer{url: url, client: d.config.HTTP, questions: slots(), appends: slots(), transfers: slots()}
	}
	return d.peers[url]
}

type request struct {
	method, route string
	query         url.Values
	body          io.ReaderAt
	size          int64         // of body
	silence       time.Duration // how long nothing may move
}

func (b blobID) query() url.Values { return url.Values{"space": {b.space}, "digest": {b.digest}} }
func (id logID) query() url.Values { return url.Values{"space": {id.space}, "log": {id.name}} }

// do sends r, and has read consume a successful response.
func (p *peer) do(ctx context.Context, r request, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(r.silence, func() { cancel(fmt.Errorf("silent for %v", r.silence)) })
	defer watchdog.Stop()
	watch := func(body io.Reader) io.ReadCloser {
		return io.NopCloser(&watchedReader{body, func(int) error { watchdog.Reset(r.silence); return nil }})
	}
	req, err := http.NewRequestWithContext(ctx, r.method, strings.TrimSuffix(p.url, "/")+peerRoutes+r.route+"?"+r.query.Encode(), nil)
	if err != nil {
		return err
	}
	// Every request is idempotent. Saying so lets net/http repeat one that met a connection from before the peer restarted.
	req.Header["Idempotency-Key"] = nil
	if r.size > 0 {
		req.ContentLength = r.size
		req.GetBody = func() (io.ReadCloser, error) { return watch(io.NewSectionReader(r.body, 0, r.size)), nil }
		req.Body = watch(io.NewSectionReader(r.body, 0, r.size))
	}
	resp, err := p.client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		p.late.Store(false)
		if err = refusal(resp); err == nil {
			watched := *resp
			watched.Body = watch(resp.Body)
			err = read(&watched)
		}
	}
	if err == nil {
		return nil
	}
	if failed := new(*url.Error); errors.As(err, failed) {
		err = (*failed).Err
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%s: %w", p.url, err)
}

func refusal(resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10)) // the status alone will do
	message := strings.TrimSpace(string(text))
	if resp.StatusCode == http.StatusInsufficientStorage {
		return fmt.Errorf("%w%s", ErrDiskFull, strings.TrimPrefix(message, ErrDiskFull.Error()))
	}
	if resp.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%w: %s", fs.ErrNotExist, message)
	}
	return fmt.Errorf("%s: %s", resp.Status, message)
}

// askSize sends a request whose answer is a size.
func (p *peer) askSize(ctx context.Context, r request) (size int64, err error) {
	err = p.do(ctx, r, func(resp *http.Response) error {
		text, err := io.ReadAll(io.LimitReader(resp.Body, 32))
		if err == nil {
			size, err = strconv.ParseInt(string(text), 10, 64)
		}
		return err
	})
	return size, err
}

func (p *peer) blobSize(ctx context.Context, b blobID) (int64, error) {
	return p.askSize(ctx, request{method: http.MethodGet, route: "blob/size", query: b.query(), silence: answerTimeout})
}

func (p *peer) getBlob(ctx context.Context, b blobID, store func(size int64, r io.Reader) error) error {
	return p.do(ctx, request{method: http.MethodGet, route: "blob", query: b.query(), silence: stallTimeout}, func(resp *http.Response) error {
		return store(resp.ContentLength, resp.Body)
	})
}

// offerBlob sends file unless the peer has an intact copy. Either way, the peer's copy counts as new.
func (p *peer) offerBlob(ctx context.Context, b blobID, file *os.File) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	checking := stallTimeout + time.Duration(size/slowestHash)*time.Second
	has, err := p.askSize(ctx, request{method: http.MethodPost, route: "blob/refresh", query: b.query(), silence: checking})
	if err == nil && has == absent {
		_, err = p.askSize(ctx, request{method: http.MethodPut, route: "blob", query: b.query(), body: file, size: size, silence: stallTimeout})
	}
	return err
}

func (p *peer) logSize(ctx context.Context, id logID) (int64, error) {
	return p.askSize(ctx, request{method: http.MethodGet, route: "log/size", query: id.query(), silence: answerTimeout})
}

// putPiece returns the size of the peer's copy afterwards.
func (p *peer) putPiece(ctx context.Context, id logID, sent piece) (int64, error) {
	query := id.query()
	query.Set("after", strconv.FormatInt(sent.after, 10))
	query.Set("at", strconv.FormatInt(sent.at, 10))
	return p.askSize(ctx, request{
		method: http.MethodPut, route: "log", query: query,
		body: bytes.NewReader(sent.data), size: int64(len(sent.data)), silence: stallTimeout,
	})
}

func (p *peer) getPiece(ctx context.Context, id logID, after int64) (piece, error) {
	got, query := piece{after: after}, id.query()
	query.Set("after", strconv.FormatInt(after, 10))
	err := p.do(ctx, request{method: http.MethodGet, route: "log", query: query, silence: answerTimeout}, func(resp *http.Response) (err error) {
		if got.at, err = parseOffset(resp.Header.Get(atHeader)); err != nil {
			return err
		}
		got.data, err = readPieceData(resp.Body, resp.ContentLength)
		return err
	})
	return got, err
}

// inventory calls visit for each blob and log that the peer has.
func (p *peer) inventory(ctx context.Context, visit func(item) error) error {
	return p.do(ctx, request{method: http.MethodGet, route: "inventory", silence: stallTimeout}, func(resp *http.Response) error {
		for lines := json.NewDecoder(resp.Body); ; {
			var it item
			err := lines.Decode(&it)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				err = visit(it)
			}
			if err != nil {
				return err
			}
		}
	})
}
