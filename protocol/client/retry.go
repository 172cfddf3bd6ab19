package client

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
)

// patience is how long a call may go on failing.
type patience struct {
	unreached time.Duration // while no server has ever taken a connection
	reached   time.Duration // long enough for several elections
}

var defaultPatience = patience{unreached: 2500 * time.Millisecond, reached: 14 * time.Second}

// retry calls try until it succeeds or fails for good. With forever, only a
// cluster that was never reached is given up on.
func (c *Client) retry(ctx context.Context, forever bool, try func(context.Context) error) error {
	traced := onConnection(ctx, &c.reached)
	err := try(traced)
	for link.Transient(err) && ctx.Err() == nil {
		var givenUp bool
		if givenUp, err = c.rideOut(traced, forever, err, try); givenUp {
			return err
		}
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// rideOut repeats try through one outage, which began with first. A try that
// holds for long ends the outage, so that the next one starts with short pauses.
func (c *Client) rideOut(ctx context.Context, forever bool, first error, try func(context.Context) error) (givenUp bool, err error) {
	began, recent, announced := time.Now(), failures{first}, false
	err = first
	_ = link.Retry(ctx, func() error {
		lasted := time.Since(began)
		switch reached := c.reached.Load(); {
		case !reached:
			// Every address gets its turn, however long the others took to fail.
			givenUp = len(recent) == c.addresses && (lasted > c.patience.unreached || recent.all(identity.ErrWrongCluster))
		case !forever:
			givenUp = lasted > c.patience.reached
		case lasted > c.patience.unreached && !announced && c.OnOutage != nil:
			announced = true
			c.OnOutage(recent)
		}
		if givenUp {
			err = connect.NewError(connect.CodeUnavailable, recent)
			return nil
		}
		tried := time.Now()
		if err = try(ctx); forever && time.Since(tried) > c.patience.reached {
			return nil
		}
		// The link takes the addresses in turn, so these are the latest from each.
		recent = append(slices.Clone(recent[max(0, len(recent)+1-c.addresses):]), err)
		return err
	})
	return givenUp, err
}

// failures are the latest errors from a cluster's servers.
type failures []error

func (f failures) Unwrap() []error { return f }

func (f failures) all(target error) bool {
	return !slices.ContainsFunc(f, func(err error) bool { return !errors.Is(err, target) })
}

func (f failures) Error() string {
	causes := make([]string, len(f))
	for i, err := range f {
		causes[i] = err.Error()
		if coded, ok := errors.AsType[*connect.Error](err); ok {
			causes[i] = coded.Message()
		}
	}
	slices.Sort(causes)
	return "the cluster is not available: " + strings.Join(slices.Compact(causes), "; ")
}
