// Package client calls a cluster. It finds a server that answers, repeats a
// call across a change of leader, and moves logs and files.
//
// A call fails after about 3 s if no server has ever been reached, and after
// about 15 s otherwise. GetJob with wait_for and Logs with follow never give
// up on a cluster that they have reached once.
package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/protocol/schedv1/schedv1connect"
)

// ErrOutcomeUnknown is wrapped by the error of a Submit that may have made a job all the same.
var ErrOutcomeUnknown = errors.New("the job may or may not have been submitted")

// Client is the scheduler's API. It is safe for concurrent use. Exec and
// StreamLogs make one try; every other call is repeated as needed.
type Client struct {
	schedv1connect.SchedulerClient

	// OnOutage, if set before the first call, is told when a call that never
	// gives up has been failing for some seconds.
	OnOutage func(error)

	link      *link.Link
	addresses int
	patience  patience
	reached   atomic.Bool // a server of the cluster has taken a connection
}

// New makes a client. It connects at the first call.
func New(config *Config) (*Client, error) { return newClient(config, nil) }

// Open makes a client from a config file, and keeps the file's list of servers up to date.
func Open(path string) (*Client, error) {
	config, err := LoadConfig(path)
	if err != nil {
		return nil, err
	}
	return newClient(config, func(servers []string) { rememberServers(path, config.Token, servers) })
}

func newClient(config *Config, learned func([]string)) (*Client, error) {
	invitation, err := config.invitation()
	if err != nil {
		return nil, err
	}
	token := strings.Join(strings.Fields(config.Token), "")
	c := &Client{
		link:      link.New(invitation.GetServers(), identity.Dial(invitation.GetPin(), nil), token, learned),
		addresses: len(invitation.GetServers()),
		patience:  defaultPatience,
	}
	c.SchedulerClient = schedv1connect.NewSchedulerClient(c.link, link.BaseURL,
		connect.WithInterceptors(connect.UnaryInterceptorFunc(c.retrying)))
	return c, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.link.Close() }

func (c *Client) retrying(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (resp connect.AnyResponse, err error) {
		get, _ := req.Any().(*schedv1.GetJobRequest)
		waits := get.GetWaitFor() != schedv1.JobState_JOB_STATE_UNSPECIFIED
		err = c.retry(ctx, waits, func(ctx context.Context) error {
			resp, err = next(ctx, req)
			return err
		})
		return resp, err
	}
}

// Submit makes one job at most, however often the request has to be sent.
func (c *Client) Submit(ctx context.Context, req *schedv1.SubmitRequest) (*schedv1.SubmitResponse, error) {
	if req.GetIdempotencyKey() == "" {
		req = &schedv1.SubmitRequest{Spec: req.GetSpec(), IdempotencyKey: rand.Text()}
	}
	var sent atomic.Bool
	resp, err := c.SchedulerClient.Submit(onConnection(ctx, &sent), req)
	if err != nil && sent.Load() && (link.Transient(err) || ctx.Err() != nil) {
		return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return resp, err
}

// onConnection sets flag when a request made with the returned context has a
// verified connection, and so may be heard.
func onConnection(ctx context.Context, flag *atomic.Bool) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { flag.Store(true) }})
}
