package dev

import (
	"context"
	"log/slog"
	"os"
	"runtime"

	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

// Throwaway starts a cluster that can run the job, in a temporary folder that stop removes.
func Throwaway(ctx context.Context, spec *schedv1.JobSpec, backends [][]string, log *slog.Logger) (admin *client.Config, stop func(), err error) {
	c := Config{
		Listen: DefaultListen, Backends: backends, Log: log, throwaway: true,
		Nodes: int(max(1, spec.GetMinNodes(), min(spec.GetNodes(), MaxNodes))),
		CPUs:  max(runtime.NumCPU(), int(spec.GetCpuMilli()+999)/1000),
	}
	if c.Devices, err = devicesFor(ctx, spec, backends); err != nil {
		return nil, nil, err
	}
	if c.Data, err = os.MkdirTemp("", "sched-dev-"); err != nil {
		return nil, nil, err
	}
	ready, ended := make(chan *client.Config, 1), make(chan struct{})
	c.Ready = func(admin *client.Config) { ready <- admin }
	ctx, cancel := context.WithCancel(ctx)
	var failure error
	go func() {
		defer close(ended)
		failure = Run(ctx, c)
		if err := os.RemoveAll(c.Data); err != nil {
			log.Error("cannot remove the throwaway cluster's folder", "cause", err)
		}
	}()
	select {
	case admin = <-ready:
		return admin, func() { cancel(); <-ended }, nil
	case <-ended:
		if failure == nil {
			failure = ctx.Err()
		}
		cancel()
		return nil, nil, failure
	}
}
