package sdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sched/sched/protocol/backendv1"
)

const startTimeout = 30 * time.Second

// ErrGone is wrapped by the error of a call that failed because the backend's
// process died, and not because the backend turned the request down.
var ErrGone = errors.New("the backend's process is gone")

// Process is a running backend. Its calls fail with the backend's own message.
type Process struct {
	backendv1.BackendClient
	Description *backendv1.DescribeResponse

	client   *plugin.Client
	lifeline *os.File
	sockets  string
}

// Launch starts a backend, which exits on Close or when the caller dies. What
// it prints goes to log. ctx bounds only the start.
func Launch(ctx context.Context, command []string, log io.Writer) (launched *Process, err error) {
	if len(command) == 0 {
		return nil, errors.New("start backend: the command is empty")
	}
	starting, abort := context.WithCancel(context.Background())
	keep := context.AfterFunc(ctx, abort)
	cmd := exec.CommandContext(starting, command[0], command[1:]...)
	p := &Process{}
	defer func() {
		if !keep() {
			err = ctx.Err()
		}
		if err == nil {
			return
		}
		p.Close()
		if state := cmd.ProcessState; ctx.Err() == nil && state != nil && state.ExitCode() > 0 {
			err = fmt.Errorf("it ended with exit code %d before it served", state.ExitCode())
		}
		launched, err = nil, fmt.Errorf("start backend %q: %w", command, err)
	}()
	// go-plugin's socket has no authentication, so it lies in a private folder.
	if p.sockets, err = os.MkdirTemp("", "sched-backend-"); err != nil {
		return nil, err
	}
	childEnd, ownEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	p.lifeline = ownEnd

	cmd.ExtraFiles = []*os.File{childEnd}
	cmd.Env = append(os.Environ(), lifelineVariable+"=3", workerVariable+"=", plugin.EnvUnixSocketDir+"="+p.sockets)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is the launcher's business
	p.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{"backend": &adapter{}},
		Cmd:              cmd,
		SkipHostEnv:      true,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		StartTimeout:     startTimeout,
		Logger:           hclog.NewNullLogger(),
		Stderr:           log,
		SyncStdout:       log,
		SyncStderr:       log,
		GRPCDialOptions:  []grpc.DialOption{grpc.WithUnaryInterceptor(plainCall), grpc.WithStreamInterceptor(openPlainStream)},
	})
	connection, err := p.client.Client()
	if err != nil {
		return nil, err
	}
	dispensed, err := connection.Dispense("backend")
	if err != nil {
		return nil, err
	}
	p.BackendClient = dispensed.(backendv1.BackendClient)
	p.Description, err = p.Describe(ctx, &backendv1.DescribeRequest{})
	return p, err
}

// Close ends the backend's process.
func (p *Process) Close() {
	if p.lifeline != nil {
		p.lifeline.Close()
	}
	if p.client != nil {
		p.client.Kill()
	}
	os.RemoveAll(p.sockets)
}

func plainCall(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return plain(ctx, invoke(ctx, method, req, reply, cc, opts...))
}

func openPlainStream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, cc, method, opts...)
	if method != backendv1.Backend_Discover_FullMethodName {
		return stream, err // go-plugin's own, which reads the codes
	}
	if err != nil {
		return nil, plain(ctx, err)
	}
	return plainStream{stream, ctx}, nil
}

type plainStream struct {
	grpc.ClientStream
	caller context.Context
}

func (s plainStream) RecvMsg(m any) error { return plain(s.caller, s.ClientStream.RecvMsg(m)) }

func plain(ctx context.Context, err error) error {
	switch {
	case err == nil, errors.Is(err, io.EOF):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return callError{status.Convert(err)}
}

// callError reads as the backend's own message, without gRPC's wrapping.
type callError struct{ status *status.Status }

func (e callError) GRPCStatus() *status.Status { return e.status }

func (e callError) Is(target error) bool {
	return target == ErrGone && (e.status.Code() == codes.Unavailable || e.status.Code() == codes.Canceled)
}

func (e callError) Error() string {
	if errors.Is(e, ErrGone) {
		return fmt.Sprintf("%v: %s", ErrGone, e.status.Message())
	}
	return e.status.Message()
}
