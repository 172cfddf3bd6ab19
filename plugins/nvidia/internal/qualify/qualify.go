package qualify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
)

const (
	discovery = "discovery"
	// DefaultLimit is how long one check may take.
	DefaultLimit = 30 * time.Second
	// teardownTime is how long a check that has run out of time gets to free the card, and then to die.
	teardownTime = 3 * time.Second
)

// Options say what to check.
type Options struct {
	// Command starts a process that calls Serve.
	Command []string
	// Devices names a modelled card to check instead of a real one, as in "sm90:1".
	Devices string
	// Card is the UUID of the real card to check. Empty takes the first.
	Card  string
	Limit time.Duration
	// AllVariants switches each doubtful value in turn even if the defaults pass. A wrong one may fault its channel.
	AllVariants bool
	// Progress, if set, sees each check as it ends.
	Progress func(Check)
}

// Run makes every check, each in its own process, so that one failure hides no other.
// If ctx ends, it returns the record so far with that error.
func Run(ctx context.Context, o Options) (*Record, error) {
	r := &Record{Version: recordVersion, Evidence: contract.Measured}
	base := request{UUID: o.Card, Limit: cmp.Or(o.Limit, DefaultLimit)}
	if o.Devices != "" {
		profile, count, counted := strings.Cut(o.Devices, ":")
		if n, err := strconv.Atoi(count); counted && (err != nil || n != 1) || o.Card != "" {
			return nil, fmt.Errorf("the checks run on one card, real or modelled; give either --card, or --devices %s:1", profile)
		}
		if _, err := inventory.Modelled("", []*backendv1.Modelled{{Profile: profile, Count: 1}}, 0); err != nil {
			return nil, err
		}
		base.Profile, r.Evidence = profile, contract.Modelled
	}
	run := func(name, variant string) Check {
		if ctx.Err() != nil {
			return Check{}
		}
		req := base
		req.Check, req.Variant = name, variant
		c := collector{Check: Check{Name: name, Variant: variant}}
		c.end(runProcess(ctx, o.Command, req, c.take))
		if c.found != nil {
			r.Card, base.Card, base.UUID, base.NotDirect = c.found.Card, c.found.Card, c.found.UUID, c.found.NotDirect
		} else if c.Outcome == Passed || c.Outcome == Refused {
			c.Model = "agrees"
			if err := Replay(ctx, r.Card, c.Check); err != nil {
				c.Model = err.Error()
			}
		}
		if r.Checks = append(r.Checks, c.Check); o.Progress != nil {
			o.Progress(c.Check)
		}
		return c.Check
	}
	if run(discovery, "").Outcome == Passed {
		run(string(program.CUDA), "")
		uvm := run(string(program.UVM), "")
		run(string(program.DirectRM), "")
		// Time on a card may be short, and every variant may hang as well.
		if uvm.Outcome == TimedOut {
			base.Limit /= 3
		}
		// No doubtful value matters until the card is open.
		if o.AllVariants || uvm.broke() && len(uvm.Stages) > 1 {
			for _, v := range rm.Variants()[1:] {
				run(string(program.UVM), v.Name)
			}
		}
	}
	r.conclude()
	r.Qualified = r.Qualified && ctx.Err() == nil
	return r, ctx.Err()
}

// collector builds a check from its events.
type collector struct {
	Check
	found   *found
	running string
}

func (c *collector) take(e event) {
	switch {
	case e.Started != "":
		c.running = e.Started
	case e.Ended != nil:
		c.running, e.Ended.Detail = "", scrub(e.Ended.Detail)
		c.Stages = append(c.Stages, *e.Ended)
	case e.Call != nil:
		c.Trace = append(c.Trace, *e.Call)
	case e.Found != nil:
		c.found, e.Found.Card.Fault = e.Found, scrub(e.Found.Card.Fault)
	default:
		c.WarmLaunchNanoseconds = e.WarmLaunch.Nanoseconds()
	}
}

// end blames a process's failure on the stage that it was in. The check ends as its first stage that did not pass.
func (c *collector) end(err error) {
	if err != nil {
		c.take(event{Ended: &Stage{Name: cmp.Or(c.running, "process"), Outcome: outcomeOf(err), Detail: err.Error()}})
	}
	c.Outcome = Passed
	for _, s := range c.Stages {
		if c.Outcome == Passed {
			c.Outcome = s.Outcome
		}
	}
}

func runProcess(ctx context.Context, command []string, req request, take func(event)) error {
	ctx, cancel := context.WithTimeout(ctx, req.Limit+min(req.Limit, teardownTime))
	defer cancel()
	input, err := json.Marshal(req)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	events, abandoned := make(chan event), make(chan struct{})
	var exit error
	go func() {
		defer close(events)
		for decoder := json.NewDecoder(stdout); ; {
			var e event
			if decoder.Decode(&e) != nil {
				break
			}
			select {
			case events <- e:
			case <-abandoned:
			}
		}
		exit = cmd.Wait()
	}()
	// A process that hangs inside the driver cannot even be killed. The other checks go on without it.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(teardownTime, func() { close(abandoned) }) })()
	for {
		select {
		case <-abandoned:
			return fmt.Errorf("the process hangs in the driver, and could not be killed: %w", ctx.Err())
		case e, more := <-events:
			switch {
			case more:
				take(e)
			case exit == nil:
				return nil
			case errors.Is(ctx.Err(), context.DeadlineExceeded):
				return fmt.Errorf("killed, as it took more than %s: %w", req.Limit, ctx.Err())
			default:
				first, _, _ := strings.Cut(stderr.String(), "\n")
				return fmt.Errorf("the process died (%w): %.300s", exit, first)
			}
		}
	}
}
