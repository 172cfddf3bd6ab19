package sdk

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sched/sched/protocol/backendv1"
)

// lifelineVariable names a descriptor that reaches its end when the launcher dies.
const lifelineVariable = "SCHED_BACKEND_LIFELINE"

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "SCHED_BACKEND",
	MagicCookieValue: "sched",
}

// Serve is the main function of a backend. It returns when the launcher lets
// it go. In a process started by StartWorker it runs the task, and exits.
func Serve(b Backend) {
	if scratch := os.Getenv(workerVariable); scratch != "" {
		if err := work(b, scratch); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	if fd, err := strconv.Atoi(os.Getenv(lifelineVariable)); err == nil {
		syscall.CloseOnExec(fd)
		go func() {
			_, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "lifeline"))
			os.Exit(0)
		}()
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{"backend": &adapter{backend: b}},
		GRPCServer:      plugin.DefaultGRPCServer,
		Logger:          hclog.NewNullLogger(),
	})
}

type adapter struct {
	plugin.NetRPCUnsupportedPlugin
	backend Backend
}

func (a *adapter) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	backendv1.RegisterBackendServer(s, server{backend: a.backend})
	return nil
}

func (a *adapter) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, c *grpc.ClientConn) (any, error) {
	return backendv1.NewBackendClient(c), nil
}

type server struct {
	backendv1.UnimplementedBackendServer
	backend Backend
}

func (s server) lacks(role string) error {
	return status.Errorf(codes.Unimplemented, "backend %s does not %s", s.backend.Describe().GetName(), role)
}

func (s server) Describe(context.Context, *backendv1.DescribeRequest) (*backendv1.DescribeResponse, error) {
	own := s.backend.Describe()
	d := &backendv1.DescribeResponse{Name: own.GetName(), Profiles: own.GetProfiles()}
	_, d.Discovers = s.backend.(Discoverer)
	_, d.Inspects = s.backend.(Inspector)
	_, d.InspectsFiles = s.backend.(FileInspector)
	_, d.Runs = s.backend.(Runner)
	return d, nil
}

func (s server) Discover(req *backendv1.DiscoverRequest, stream grpc.ServerStreamingServer[backendv1.Inventory]) error {
	d, ok := s.backend.(Discoverer)
	if !ok {
		return s.lacks("discover devices")
	}
	if err := d.Discover(stream.Context(), req, stream.Send); err != nil {
		return err
	}
	// An open stream is how the agent knows that the backend lives.
	<-stream.Context().Done()
	return nil
}

func (s server) Measure(ctx context.Context, req *backendv1.MeasureRequest) (*backendv1.MeasureResponse, error) {
	if m, ok := s.backend.(Meter); ok {
		return m.Measure(ctx, req)
	}
	return &backendv1.MeasureResponse{}, nil
}

func (s server) Inspect(ctx context.Context, req *backendv1.InspectRequest) (*backendv1.InspectResponse, error) {
	if i, ok := s.backend.(Inspector); ok {
		return i.Inspect(ctx, req)
	}
	return nil, s.lacks("inspect plans")
}

func (s server) InspectFile(ctx context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
	if i, ok := s.backend.(FileInspector); ok {
		return i.InspectFile(ctx, req)
	}
	return &backendv1.InspectFileResponse{}, nil
}

func (s server) Prepare(ctx context.Context, req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	if r, ok := s.backend.(Runner); ok {
		return r.Prepare(ctx, req)
	}
	return nil, s.lacks("run jobs")
}

func (s server) Collect(ctx context.Context, req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	if r, ok := s.backend.(Runner); ok {
		return r.Collect(ctx, req)
	}
	return nil, s.lacks("run jobs")
}

func (s server) Qualify(ctx context.Context, req *backendv1.QualifyRequest) (*backendv1.QualifyResponse, error) {
	if q, ok := s.backend.(Qualifier); ok {
		return q.Qualify(ctx, req)
	}
	return &backendv1.QualifyResponse{}, nil
}

func (s server) Afflict(ctx context.Context, req *backendv1.AfflictRequest) (*backendv1.AfflictResponse, error) {
	if a, ok := s.backend.(Afflicter); ok {
		return a.Afflict(ctx, req)
	}
	return nil, s.lacks("make devices ill")
}
