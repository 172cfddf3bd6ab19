// Package agent makes a host a node of a cluster: it tells the scheduler what the host has, and
// runs what the scheduler assigns to it. docs/agents.md is the operator's manual.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/sched/sched/agent/internal/attempt"
	"github.com/sched/sched/agent/internal/backends"
	"github.com/sched/sched/agent/internal/blobs"
	"github.com/sched/sched/agent/internal/care"
	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/journal"
	"github.com/sched/sched/agent/internal/logs"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/agent/internal/uplink"
	"github.com/sched/sched/internal/identity"
)

const (
	cacheBytes = 16 << 30
	maxCPUs    = 1 << 16
	// A killed agent's lock may outlast it for a moment.
	lockPatience = time.Second
)

// Config describes one node. Data and Shim are required.
type Config struct {
	// Data is the node's own folder, which is made if need be.
	Data string
	// Join is an agent's token. It is needed the first time only.
	Join string
	// Name defaults to the one that the node joined with, or else to the host's.
	Name string
	// Advertise is where other ranks reach this node. It defaults to the address of Interface,
	// or else to the one on the route to the servers.
	Advertise string
	// CPUs is how many the node offers; 0 for all.
	CPUs int
	// Devices lists modelled cards as PROFILE:COUNT between commas. It is "none" for no cards,
	// and empty for the host's own.
	Devices string
	// Backends holds the command of each backend.
	Backends [][]string
	// Shim is a command that reaches ShimMain with the arguments that are added to it.
	Shim []string
	// ServeUsers are the only users whose jobs the node runs; "*" is everyone. By default a root
	// agent serves everyone, each as their own account, and any other agent serves its own user.
	// An agent that is not root runs every job as itself.
	ServeUsers []string
	// Prolog and Epilog are programs that run before and after each attempt.
	Prolog, Epilog string
	// Checks are programs that each qualification of the host runs.
	Checks []string
	// NoJoinCheck leaves a host or device that is new or has changed unchecked, until something else calls for it.
	NoJoinCheck bool
	// Interface is the network interface for traffic between ranks.
	Interface string
	// StopTasksOnExit ends running tasks when Run returns. Otherwise the next Run finds them again.
	StopTasksOnExit bool
	// Log may be nil.
	Log *slog.Logger
	// Ready, if set, is called once, when the cluster holds the node's inventory.
	Ready func()

	execPatience time.Duration // how long an interactive job waits for its exec
}

// ShimMain is the main function of the process that each task runs under. It returns the exit code.
func ShimMain(args []string) int { return shim.Main(args) }

// Run is the agent. It returns nil when ctx ends. Several may run in one process.
func Run(ctx context.Context, config Config) error {
	err := run(ctx, config)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func run(ctx context.Context, c Config) error {
	if err := c.complete(); err != nil {
		return err
	}
	unlock, err := claimFolder(ctx, c.Data)
	if err != nil {
		return err
	}
	defer unlock()
	// What can fail on this host alone comes first, so that a mistake leaves no node in the cluster.
	book, entries, err := journal.Open(filepath.Join(c.Data, "journal.db"))
	if err != nil {
		return err
	}
	defer book.Close()
	pool, err := backends.Start(ctx, c.Backends, c.Devices, c.Log)
	if err != nil {
		return err
	}
	defer pool.Close()
	up, err := uplink.Open(ctx, filepath.Join(c.Data, "identity.json"), c.Join, c.Name, c.Log)
	if err != nil {
		return err
	}
	defer up.Link.Close()
	if err := pool.Discover(ctx, up.Name, c.Data); err != nil {
		return err
	}
	// Clusters on one host may have nodes of one name.
	groups := cgroup.Detect(fmt.Sprintf("%s-%x", up.Name, identity.Digest([]byte(c.Data))[:4]))
	defer groups.Close()
	stock, err := newStock(c, up, pool, groups)
	if err != nil {
		return err
	}
	store, err := blobs.Open(up.Link, filepath.Join(c.Data, "cache"), cacheBytes)
	if err != nil {
		return err
	}
	shipper := logs.NewShipper(up.Fleet)
	defer shipper.Close()

	node := &attempt.Node{
		Name: up.Name, Dir: filepath.Join(c.Data, workFolder), Shim: c.Shim, Prolog: c.Prolog, Epilog: c.Epilog, Interface: c.Interface,
		Users: stock.users, CPUs: stock.host.CPUs, ImageRuntime: stock.runtime, StopOnExit: c.StopTasksOnExit, ExecPatience: c.execPatience,
		Offer: stock.offer, Backends: pool, Blobs: store, Cgroups: groups, Fleet: up.Fleet, Journal: book,
		Inspected: filepath.Join(c.Data, "inspected"), Examine: stock.carer.Examine, Lease: attempt.NewLease(), Logs: shipper, Log: c.Log,
	}
	return newLoop(node, up, stock, c.Ready).run(ctx, entries)
}

func (c *Config) complete() (err error) {
	c.execPatience = cmp.Or(c.execPatience, time.Minute)
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	switch {
	case c.Data == "":
		return errors.New("the agent needs a data folder")
	case len(c.Shim) == 0:
		return errors.New("the agent needs the command of its shim")
	case c.CPUs < 0 || c.CPUs > maxCPUs:
		return fmt.Errorf("--cpus is %d; give a number from 1 to %d", c.CPUs, maxCPUs)
	}
	if c.Data, err = filepath.Abs(c.Data); err != nil {
		return err
	}
	if len(c.Checks) > care.MaxScripts {
		return fmt.Errorf("--check is given %d times, and the limit is %d; let one script run the others", len(c.Checks), care.MaxScripts)
	}
	programs := map[*string]string{&c.Prolog: "prolog", &c.Epilog: "epilog"}
	c.Checks = slices.DeleteFunc(slices.Clone(c.Checks), func(program string) bool { return program == "" })
	for i := range c.Checks {
		programs[&c.Checks[i]] = "check"
	}
	for program, kind := range programs {
		if *program == "" {
			continue
		}
		if *program, err = filepath.Abs(*program); err == nil {
			_, err = exec.LookPath(*program)
		}
		if err != nil {
			return fmt.Errorf("the %s cannot be run: %w", kind, err)
		}
	}
	c.Advertise, err = chosenAddress(c.Advertise, c.Interface)
	return err
}

const workFolder = "work"

// claimFolder makes the data folder, and keeps other agents out of it.
func claimFolder(ctx context.Context, data string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Join(data, workFolder), attempt.Passable); err != nil {
		return nil, fmt.Errorf("cannot make the data folder: %w", err)
	}
	// Jobs run beneath it as other accounts, whatever the umask.
	for _, dir := range []string{data, filepath.Join(data, workFolder)} {
		if info, err := os.Stat(dir); err == nil && os.Geteuid() == 0 {
			_ = os.Chmod(dir, info.Mode()|attempt.Passable) // a job that cannot get through says so
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	lock := flock.New(filepath.Join(data, "lock"))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another agent is using %s; stop it, or choose another data folder", data)
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock the data folder: %w", err)
	}
	return func() { lock.Close() }, nil
}
