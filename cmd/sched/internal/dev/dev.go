// Package dev runs a whole cluster in one process, on loopback.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/agent"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler"
)

const (
	// MaxNodes bounds the agents in one process. Each starts every backend.
	MaxNodes   = 64
	nodePrefix = "node-"
	// DefaultListen takes any port, and keeps it from one start to the next.
	DefaultListen = "127.0.0.1:0"
	joinLifetime  = 3600 // seconds
)

// Config describes the cluster.
type Config struct {
	Data, Listen string
	Nodes, CPUs  int
	// Devices is each node's. Left empty, the first node has the host's cards or, if there are none, each a modelled one.
	Devices  string
	Backends [][]string
	Log      *slog.Logger
	// Ready is called once every node can take work.
	Ready func(admin *client.Config)

	throwaway bool
}

// Run serves until ctx ends, and then stops every task.
func Run(ctx context.Context, c Config) error {
	if c.Nodes < 1 || c.Nodes > MaxNodes {
		return fmt.Errorf("a cluster on one machine has from 1 to %d nodes, not %d", MaxNodes, c.Nodes)
	}
	if err := os.MkdirAll(c.Data, 0o711); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	lock := flock.New(filepath.Join(c.Data, "lock"))
	if locked, err := lock.TryLock(); err != nil || !locked {
		return errors.Join(fmt.Errorf("another sched dev is running on %s; stop it, or choose another folder with --data", c.Data), err)
	}
	defer lock.Close()
	// Scripts wait for this file.
	if err := os.Remove(filepath.Join(c.Data, scheduler.AdminFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The server outlasts the agents, so that they can tell it how their tasks ended.
	serving, stopServer := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServer()
	parts, ctx := errgroup.WithContext(ctx)
	up := make(chan struct{})
	parts.Go(func() error {
		return scheduler.Run(serving, scheduler.Config{
			Data: filepath.Join(c.Data, "server"), Name: "dev", Listen: c.Listen, Log: c.Log,
			Settings: &schedv1.Settings{AllowRoot: new(true)}, AllowModelled: true,
			Ready: func(string) { close(up) },
		})
	})
	parts.Go(func() error {
		defer stopServer()
		select {
		case <-up:
		case <-ctx.Done():
			return nil
		}
		if err := c.runNodes(ctx); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return parts.Wait()
}

func (c Config) runNodes(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	admin, err := client.LoadConfig(filepath.Join(c.Data, "server", scheduler.AdminFile))
	if err != nil {
		return err
	}
	token, err := c.enlist(ctx, admin)
	if err != nil {
		return err
	}
	first, others := c.Devices, c.Devices
	if c.Devices == "" {
		if first, others, err = defaultDevices(ctx, c.Backends); err != nil {
			return err
		}
	}
	agents, ctx := errgroup.WithContext(ctx)
	ready := make(chan struct{}, c.Nodes)
	for i := range c.Nodes {
		name, devices := nodePrefix+strconv.Itoa(i+1), others
		if i == 0 {
			devices = first
		}
		agents.Go(func() error {
			return agent.Run(ctx, agent.Config{
				Data: filepath.Join(c.Data, name), Join: token, Name: name, CPUs: c.CPUs, Devices: devices,
				Backends: c.Backends, Shim: []string{self, "shim"}, StopTasksOnExit: true,
				NoJoinCheck: c.throwaway, // its one job should not wait for checks
				Log:         c.Log.With("node", name), Ready: func() { ready <- struct{}{} },
			})
		})
	}
	agents.Go(func() error {
		for range c.Nodes {
			select {
			case <-ready:
			case <-ctx.Done():
				return nil
			}
		}
		err := admin.Save(filepath.Join(c.Data, scheduler.AdminFile))
		if err == nil {
			c.Ready(admin)
		}
		return err
	})
	return agents.Wait()
}

// enlist removes the nodes of an earlier, larger start, and makes a token for the agents.
func (c Config) enlist(ctx context.Context, admin *client.Config) (token string, err error) {
	cluster, err := client.New(admin)
	if err != nil {
		return "", err
	}
	defer cluster.Close()
	known, err := cluster.ListNodes(ctx, &schedv1.ListNodesRequest{})
	if err != nil {
		return "", err
	}
	for _, n := range known.GetNodes() {
		if number, _ := strconv.Atoi(strings.TrimPrefix(n.GetName(), nodePrefix)); number > c.Nodes && exists(filepath.Join(c.Data, n.GetName())) {
			if _, err := cluster.RemoveNode(ctx, &schedv1.RemoveNodeRequest{Name: n.GetName()}); err != nil {
				return "", err
			}
			if err := os.RemoveAll(filepath.Join(c.Data, n.GetName())); err != nil {
				return "", err
			}
		}
	}
	made, err := cluster.CreateToken(ctx, &schedv1.CreateTokenRequest{Role: schedv1.Role_ROLE_AGENT, Lifetime: &durationpb.Duration{Seconds: joinLifetime}})
	return made.GetToken(), err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
