// Package sdk serves a backend, and launches one. A backend is a child process
// of the agent or the CLI that fills any of three roles: Discoverer, Inspector
// and Runner. It holds no state that matters: it may be killed and started
// again between any two calls.
package sdk

import (
	"context"

	"github.com/sched/sched/protocol/backendv1"
)

// Backend is what every backend implements. Its roles are further interfaces.
type Backend interface {
	// Describe gives the backend's name and its profiles of modelled device.
	Describe() *backendv1.DescribeResponse
}

// Discoverer finds devices.
type Discoverer interface {
	// Discover sends the whole inventory at once, and again whenever it
	// changes. It may return when nothing can change any more.
	Discover(ctx context.Context, req *backendv1.DiscoverRequest, send func(*backendv1.Inventory) error) error
}

// Meter is for a Discoverer that can tell how busy its devices are. The agent
// samples it, and adds the figures to the evidence of any backend's tasks.
type Meter interface {
	Measure(context.Context, *backendv1.MeasureRequest) (*backendv1.MeasureResponse, error)
}

// Inspector turns a plan into demands, capacity and files. It needs no device.
type Inspector interface {
	Inspect(context.Context, *backendv1.InspectRequest) (*backendv1.InspectResponse, error)
}

// FileInspector reads binaries. It is asked about the files of every backend's
// jobs, so a command gets the demands of whichever vendor's code it holds.
type FileInspector interface {
	InspectFile(context.Context, *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error)
}

// Runner runs tasks. The agent starts the command that Prepare answers with,
// as the job's user, and owns its processes, log and exit code.
type Runner interface {
	Prepare(context.Context, *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error)
	Collect(context.Context, *backendv1.CollectRequest) (*backendv1.CollectResponse, error)
}

// Worker is for a Runner whose tasks run in its own executable. Its Prepare
// answers with StartWorker, and its Collect with CollectWorker.
type Worker interface {
	// Work runs one task, in a process of the job's user. ctx ends at the stop
	// signal. What it prints is the task's log. A report returned beside an
	// error is still collected.
	Work(context.Context, *backendv1.PrepareRequest) (*backendv1.CollectResponse, error)
}

// Qualifier is for a Discoverer that can check its devices. What the checks
// measure becomes supplies, and a failed check withdraws the device.
type Qualifier interface {
	Qualify(context.Context, *backendv1.QualifyRequest) (*backendv1.QualifyResponse, error)
}

// Afflicter is for a Discoverer whose modelled devices can be made ill.
type Afflicter interface {
	Afflict(context.Context, *backendv1.AfflictRequest) (*backendv1.AfflictResponse, error)
}
