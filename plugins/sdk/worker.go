package sdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/backendv1"
)

const (
	workerVariable = "SCHED_BACKEND_WORKER"
	requestFile    = "request.pb"
	reportFile     = "report.pb"
	maxReportBytes = 1 << 20
)

// StartWorker answers Prepare with a command that runs this executable again,
// so that Serve hands req to the backend's Work.
func StartWorker(req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	// The folder is the job user's, so follow no link out of it.
	scratch, err := os.OpenRoot(req.GetScratch())
	if err != nil {
		return nil, err
	}
	defer scratch.Close()
	if err := scratch.WriteFile(requestFile, encoded, 0o644); err != nil {
		return nil, err
	}
	return &backendv1.PrepareResponse{
		Command: append([]string{self}, os.Args[1:]...),
		Env:     map[string]string{workerVariable: req.GetScratch()},
	}, nil
}

// CollectWorker answers Collect with what Work returned. A worker that was
// killed leaves an empty report.
func CollectWorker(req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	report := &backendv1.CollectResponse{}
	f, err := os.OpenFile(filepath.Join(req.GetScratch(), reportFile), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return report, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	encoded, err := io.ReadAll(io.LimitReader(f, maxReportBytes))
	if err != nil {
		return nil, err
	}
	return report, proto.Unmarshal(encoded, report)
}

func work(b Backend, scratch string) error {
	worker, ok := b.(Worker)
	if !ok {
		return fmt.Errorf("backend %s starts a worker, but has no Work method", b.Describe().GetName())
	}
	encoded, err := os.ReadFile(filepath.Join(scratch, requestFile))
	if err != nil {
		return err
	}
	req := &backendv1.PrepareRequest{}
	if err := proto.Unmarshal(encoded, req); err != nil {
		return err
	}
	stops := []os.Signal{syscall.SIGTERM, syscall.SIGINT}
	if s := unix.SignalNum(req.GetSpec().GetStopSignal()); s != 0 {
		stops = append(stops, s)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stops...)
	defer stop()

	report, failure := worker.Work(ctx, req)
	if report == nil {
		report = &backendv1.CollectResponse{}
	}
	if failure != nil {
		report.Failure = failure.Error()
	}
	if encoded, err = proto.Marshal(report); err == nil {
		err = os.WriteFile(filepath.Join(scratch, reportFile), encoded, 0o644)
	}
	return errors.Join(failure, err)
}
