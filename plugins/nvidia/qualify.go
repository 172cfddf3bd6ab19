package nvidia

import (
	"context"
	"io"

	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/qualify"
)

type (
	// QualifyOptions say which card to check, and how to start a process that calls ServeCheck.
	QualifyOptions = qualify.Options
	// Record is what Qualify found.
	Record = qualify.Record
	// Check is one part of a Record.
	Check = qualify.Check
)

// DefaultCheckLimit is how long one check may take.
const DefaultCheckLimit = qualify.DefaultLimit

// Qualify checks one of this host's cards with every lifecycle, each in a process of its own.
func Qualify(ctx context.Context, o QualifyOptions) (*Record, error) { return qualify.Run(ctx, o) }

// ServeCheck is the main function of a process that Qualify started.
func ServeCheck(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	return qualify.Serve(ctx, inventory.Local(), stdin, stdout)
}
