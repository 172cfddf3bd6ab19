package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"syscall"

	"connectrpc.com/connect"

	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/depot"
	"github.com/sched/sched/scheduler/internal/state"
)

func errorf(code connect.Code) func(string, ...any) error {
	return func(format string, args ...any) error { return connect.NewError(code, fmt.Errorf(format, args...)) }
}

var (
	invalid         = errorf(connect.CodeInvalidArgument)
	denied          = errorf(connect.CodePermissionDenied)
	unauthenticated = errorf(connect.CodeUnauthenticated)
	unavailable     = errorf(connect.CodeUnavailable)
	notFound        = errorf(connect.CodeNotFound)
	conflict        = errorf(connect.CodeFailedPrecondition)

	errRevoked = errors.New("the token has been revoked")
	errNoRoute = errors.New("the server has no such route; it may be older than this client")
)

var codes = []struct {
	cause error
	code  connect.Code
}{
	{raftstore.ErrNotLeader, connect.CodeUnavailable},
	{raftstore.ErrUnknown, connect.CodeUnavailable},
	{depot.ErrNoQuorum, connect.CodeUnavailable},
	{context.Canceled, connect.CodeUnavailable},
	{errRevoked, connect.CodeUnauthenticated},
	{state.ErrNotFound, connect.CodeNotFound},
	{fs.ErrNotExist, connect.CodeNotFound},
	{state.ErrConflict, connect.CodeFailedPrecondition},
	{state.ErrLimit, connect.CodeResourceExhausted},
	{depot.ErrQuota, connect.CodeResourceExhausted},
	{depot.ErrDiskFull, connect.CodeResourceExhausted},
	{syscall.ENOSPC, connect.CodeResourceExhausted},
	{depot.ErrDigest, connect.CodeDataLoss},
	{depot.ErrInvalid, connect.CodeInvalidArgument},
}

// coded gives an error the code that tells a client whether to try again.
func coded(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if _, has := errors.AsType[*connect.Error](err); has {
		return err
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return connect.NewError(c.code, err)
		}
	}
	return err
}

// fail answers with an error, outside a Connect handler.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	if err = coded(r.Context(), err); connect.CodeOf(err) == connect.CodeUnavailable {
		// A stream's errors come with status 200, but only 503 sends a client to another server.
		r = &http.Request{Method: http.MethodPost, Header: http.Header{"Content-Type": {"application/json"}}}
	}
	_ = s.errors.Write(w, r, err) // fails only if the caller has gone
}

// errorCodes is a connect.Interceptor.
type errorCodes struct{}

func (errorCodes) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		resp, err := next(ctx, req)
		return resp, coded(ctx, err)
	}
}

func (errorCodes) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

func (errorCodes) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error { return coded(ctx, next(ctx, conn)) }
}
