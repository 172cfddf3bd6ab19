package backends

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 30 * time.Second
	// A request may itself be what kills the backend, so it is not repeated for ever.
	tries = 5
)

// backend is one command, and whichever process runs it at the moment.
type backend struct {
	command     []string
	description *backendv1.DescribeResponse
	request     *backendv1.DiscoverRequest
	log         *slog.Logger

	mu      sync.Mutex
	process *sdk.Process // nil while none is known to live
}

func (b *backend) name() string { return b.description.GetName() }

// running gives the backend's process, started afresh if the last one died.
func (b *backend) running(ctx context.Context) (*sdk.Process, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.process == nil {
		process, err := sdk.Launch(ctx, b.command, printed{b.log})
		if err != nil {
			return nil, err
		}
		b.process = process
	}
	return b.process, nil
}

// drop ends a process, unless another has replaced it already.
func (b *backend) drop(process *sdk.Process) {
	b.mu.Lock()
	current := process != nil && b.process == process
	if current {
		b.process = nil
	}
	b.mu.Unlock()
	if current {
		process.Close()
	}
}

// call repeats f if the process dies under it. When it gives up, the error wraps sdk.ErrGone.
func (b *backend) call(ctx context.Context, f func(backendv1.BackendClient) error) error {
	for try := 0; ; try++ {
		process, err := b.running(ctx)
		if err == nil {
			// A call that we cancel looks the same, and other jobs still need the process.
			if err = f(process); !errors.Is(err, sdk.ErrGone) || ctx.Err() != nil {
				return err
			}
			b.drop(process)
		} else {
			err = fmt.Errorf("%w: %w", sdk.ErrGone, err)
		}
		if try+1 == tries || !rest(ctx, try) {
			return fmt.Errorf("backend %s: %w", b.name(), err)
		}
		b.log.Warn("starting a backend again", "error", err)
	}
}

// rest waits longer the more failures came before, and reports whether ctx outlasted that.
func rest(ctx context.Context, earlier int) bool {
	if earlier > 0 {
		select {
		case <-time.After(min(firstPause<<min(earlier, 16), longestPause)):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// printed logs what a backend prints.
type printed struct{ log *slog.Logger }

func (p printed) Write(text []byte) (int, error) {
	if line := strings.TrimSpace(string(text)); line != "" {
		p.log.Info("a backend says", "text", line)
	}
	return len(text), nil
}
