package qualify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sched/sched/plugins/internal/cuda"
	"github.com/sched/sched/plugins/internal/dl"
	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/libcuda"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/plugins/sdk/plan"
	"github.com/sched/sched/protocol/backendv1"
)

const warmUps, timedLaunches = 100, 1001

// request asks a process for one check.
type request struct {
	Check, Variant string
	Profile, UUID  string // a modelled card, or else a real one
	Card           Card
	NotDirect      string
	Limit          time.Duration
}

// event is one line of a check's answer. Each is sent as it happens, so that a crash or a hang loses nothing before it.
type event struct {
	Started    string        `json:",omitempty"`
	Ended      *Stage        `json:",omitempty"`
	Call       *rm.Call      `json:",omitempty"`
	Found      *found        `json:",omitempty"`
	WarmLaunch time.Duration `json:",omitempty"`
}

type found struct {
	UUID string
	Card Card
	// NotDirect says why the direct path does not cover the card, if it does not.
	NotDirect string
}

var (
	errSkipped = errors.New("not tried")
	errSandbox = errors.New("a sandbox such as gVisor does not pass this call on")
	errWrong   = errors.New("wrong result")
)

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Passed
	case errors.Is(err, errSkipped), errors.Is(err, dl.ErrMissing):
		return Skipped
	case errors.Is(err, errSandbox):
		return Refused
	case errors.Is(err, context.DeadlineExceeded):
		return TimedOut
	}
	return Failed
}

// Serve makes the one check that Run asks of this process.
func Serve(ctx context.Context, host inventory.Host, in io.Reader, out io.Writer) (err error) {
	var req request
	if err := json.NewDecoder(in).Decode(&req); err != nil {
		return fmt.Errorf("read the request for a check: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, req.Limit)
	defer cancel()
	encoder := json.NewEncoder(out)
	c := checker{ctx, req, func(e event) { err = cmp.Or(err, encoder.Encode(e)) }}
	var modelled []*backendv1.Found
	if req.Profile != "" {
		if modelled, err = inventory.Modelled("", []*backendv1.Modelled{{Profile: req.Profile, Count: 1}}, 0); err != nil {
			return err
		}
		if host.Driver, err = inventory.Model(modelled[0]); err != nil {
			return err
		}
	}
	switch req.Check {
	case discovery:
		c.stage("find", func(*Stage) error { return c.discover(host, modelled) })
	case string(program.CUDA):
		c.libcuda(host.CUDA)
	default:
		c.direct(host.Driver)
	}
	return err
}

type checker struct {
	ctx  context.Context
	req  request
	emit func(event)
}

// stage runs one stage, and reports whether the card is fit for the next.
func (c checker) stage(name string, run func(*Stage) error) bool {
	c.emit(event{Started: name})
	s := Stage{Name: name}
	err := run(&s)
	if s.Outcome = outcomeOf(err); err != nil {
		s.Detail = err.Error()
	}
	c.emit(event{Ended: &s})
	return err == nil || errors.Is(err, errWrong)
}

func (c checker) discover(host inventory.Host, cards []*backendv1.Found) error {
	var log strings.Builder
	if cards == nil {
		watcher := host.Watch("this host", &log)
		defer watcher.Close()
		cards = watcher.Cards()
	}
	i := slices.IndexFunc(cards, func(f *backendv1.Found) bool { return c.req.UUID == "" || f.Exposure.Uuid == c.req.UUID })
	switch {
	case len(cards) == 0:
		return errors.New(cmp.Or(strings.TrimSpace(log.String()), "this host has no NVIDIA card or driver; --devices sm90:1 checks a modelled card"))
	case i < 0:
		return fmt.Errorf("none of the %d cards has that UUID; nvidia-smi -L lists them", len(cards))
	}
	d := cards[i].Device
	f := &found{UUID: cards[i].Exposure.Uuid, Card: Card{
		Model: d.Model, Fault: d.Fault, InstructionSet: int(inventory.Supply(d, program.InstructionSet).GetAmount()),
		MemoryBytes: inventory.Supply(d, program.VideoMemory).GetAmount(), DriverVersion: inventory.Supply(d, program.DriverVersion).GetText(),
	}}
	if _, err := abi.ForVersion(f.Card.DriverVersion); err != nil {
		f.NotDirect = err.Error()
	} else if inventory.Supply(d, program.ComputeClass) == nil {
		f.NotDirect = "the direct path does not cover MIG, confidential computing, or an architecture that it has no row for"
	}
	c.emit(event{Found: f})
	return nil
}

// loader puts a program on the open card, and also returns the quickest way to launch it once and wait.
type loader func(*program.Program) (plan.Device, func() error, error)

func (c checker) direct(d driver.Driver) {
	var host *rm.Host
	var probes []probe
	if !c.stage("open", func(*Stage) (err error) {
		if c.req.NotDirect != "" {
			return fmt.Errorf("%w: %s", errSkipped, c.req.NotDirect)
		}
		if probes, err = makeProbes(c.req.Card.InstructionSet, program.Lifecycle(c.req.Check), coppeliusVocabulary); err != nil {
			return err
		}
		config := probes[0].program.Config(c.req.UUID)
		config.Trace = func(call rm.Call) { c.emit(event{Call: &call}) }
		for _, v := range rm.Variants() {
			if v.Name == c.req.Variant {
				config.Options = v.Options
			}
		}
		host, err = rm.Open(d, config)
		if refusal, ok := errors.AsType[*rm.CallError](err); ok && sandboxed(refusal.Call) {
			return fmt.Errorf("%w; %w", err, errSandbox)
		}
		return err
	}) {
		return
	}
	if c.stage("semaphore", func(*Stage) error { return host.Ping(c.ctx) }) {
		c.probe(probes, func(p *program.Program) (plan.Device, func() error, error) {
			direct, err := p.Load(host)
			return direct, func() error { _, err := direct.Run(c.ctx, 1); return err }, err
		})
	}
	c.stage("close", func(*Stage) error { return host.Close() })
}

// sandboxed recognises gVisor's answers to the two calls that only direct RM makes.
func sandboxed(call rm.Call) bool {
	return call.Detail == abi.ClassVirtual && abi.Status(call.Status) == abi.BadClass ||
		call.Name == abi.OpMapDMA.Name && syscall.Errno(call.Errno) == syscall.EINVAL
}

func (c checker) libcuda(library string) {
	var context *cuda.Context
	var probes []probe
	if !c.stage("open", func(*Stage) (err error) {
		if c.req.Profile != "" {
			return fmt.Errorf("%w: a modelled card has no libcuda", errSkipped)
		}
		if probes, err = makeProbes(c.req.Card.InstructionSet, program.CUDA, coppeliusVocabulary); err == nil {
			context, err = cuda.Open(library, c.req.UUID)
		}
		return err
	}) {
		return
	}
	if !c.probe(probes, func(p *program.Program) (plan.Device, func() error, error) {
		card, err := libcuda.Load(context, p)
		return card, card.LaunchAndWait, err
	}) {
		c.stage("warm-launch-ptx", func(*Stage) error { return c.timePTX(context) })
	}
	c.stage("close", func(*Stage) error { return context.Close() })
}

// probe runs the probes and times a launch. It reports false if it had to give up.
func (c checker) probe(probes []probe, load loader) bool {
	for _, p := range probes {
		if !c.stage(p.name, func(s *Stage) (err error) {
			s.Digest, err = p.run(c.ctx, load)
			return err
		}) {
			return false
		}
	}
	return c.stage("warm-launch", func(*Stage) error {
		_, launch, err := load(probes[0].program)
		if err != nil {
			return err
		}
		return c.time(launch)
	})
}

func (c checker) time(launch func() error) error {
	times := make([]time.Duration, warmUps+timedLaunches)
	for i := range times {
		start := time.Now()
		if err := launch(); err != nil {
			return err
		}
		times[i] = time.Since(start)
	}
	c.emit(event{WarmLaunch: slices.Sorted(slices.Values(times[warmUps:]))[timedLaunches/2]})
	return nil
}

// timePTX gets the baseline from a driver that turns down the cubins that we wrap.
func (c checker) timePTX(context *cuda.Context) error {
	module, err := context.Load(append([]byte(exitPTX), 0))
	if err != nil {
		return err
	}
	function, err := context.Function(module, "only_exit", 0)
	if err != nil {
		return err
	}
	launch := context.Prepare(function, [3]uint32{1, 1, 1}, [3]uint32{probeThreads, 1, 1}, 0, nil)
	return c.time(func() error { return context.LaunchAndWait(launch) })
}
