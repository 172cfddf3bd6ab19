// Package attempt runs one node's part in one attempt of a job: it prepares, starts and watches
// the tasks, serves exec, and hands logs, outputs and checkpoints to the servers.
//
// Each attempt has a folder, which stays the agent's so that a job cannot swap what is in it:
//
//	launch           the tasks' commands, once it is prepared
//	lease            until when its tasks may run, if the job is fenced
//	tasks/STEP.RANK  what agent and shim share of one task
//	hosts            the gang's host file
//	folder           the job's working folder, unless it names its own
//	checkpoints      unless the cluster has shared storage
//	scratch.RANK     for the backend
package attempt

import (
	"context"
	"log/slog"
	"time"

	"github.com/sched/sched/agent/internal/backends"
	"github.com/sched/sched/agent/internal/blobs"
	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/journal"
	"github.com/sched/sched/agent/internal/logs"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1"
)

// Node is what the attempts of one agent share.
type Node struct {
	Name           string
	Dir            string // absolute; holds a folder for each attempt
	Inspected      string // the backends' cache of what they found in files
	Shim           []string
	Prolog, Epilog string
	Interface      string
	Users          []string // whose jobs it runs; empty for all
	CPUs           []int    // those that the agent may run on
	ImageRuntime   string
	// StopOnExit ends the tasks when the agent exits, instead of leaving them to the next one.
	StopOnExit bool
	// ExecPatience is how long an interactive job waits for its exec.
	ExecPatience time.Duration

	// Examine checks the devices of a failed attempt, and tells the cluster.
	Examine func(ctx context.Context, id *wire.AttemptID, devices []string)

	Offer    func() Offer
	Backends *backends.Pool
	Blobs    *blobs.Store
	Cgroups  *cgroup.Manager
	Fleet    wireconnect.FleetClient
	Journal  *journal.Journal
	Lease    *Lease
	Logs     *logs.Shipper
	Log      *slog.Logger
}

// Offer is what the node has at one moment.
type Offer struct {
	backends.Discovery
	Supplies []*schedv1.Supply // all of the host's
}
