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
// it prints goes to log.
func Launch(ctx context.Context, command []string, log io.Writer) (_ *Process, err error) {
	p := &Process{}
	defer func() {
		if err != nil {
			p.Close()
			err = fmt.Errorf("start backend %q: %w", command, err)
		}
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

	cmd := exec.Command(command[0], command[1:]...)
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
		GRPCDialOptions:  []grpc.DialOption{grpc.WithUnaryInterceptor(plainErrors)},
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

func plainErrors(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, cc, opts...)
	switch s := status.Convert(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case s.Code() == codes.Unavailable, s.Code() == codes.Canceled:
		return fmt.Errorf("%w: %s", ErrGone, s.Message())
	default:
		return errors.New(s.Message())
	}
}
