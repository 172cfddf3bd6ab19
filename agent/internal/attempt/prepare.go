package attempt

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/journal"
	"github.com/sched/sched/agent/internal/port"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	// portMark stands for the first node's port on the others, which prepare before they know it.
	portMark    = "@SCHED_PORT@"
	defaultPath = "/usr/local/bin:/usr/bin:/bin"
)

// prepare does all that can fail before a task starts.
func (a *Attempt) prepare() error {
	// The disk works meanwhile.
	journalled := make(chan error, 1)
	go func() {
		journalled <- a.node.Journal.Put(journal.Entry{Order: a.order, Report: &wire.Report{Id: a.id}})
	}()
	p, err := a.makePlan()
	if err := <-journalled; err != nil {
		return broken(fmt.Errorf("cannot write the journal: %w", err))
	}
	if err != nil {
		return err
	}
	if err := p.save(a.path(planFile)); err != nil {
		return broken(err)
	}
	a.plan = p
	return nil
}

func (a *Attempt) makePlan() (_ *plan, err error) {
	offer := a.node.Offer()
	offer.Supplies = append(offer.Supplies, a.order.GetQualified()...)
	own, err := offer.cards(a.order.GetDevices())
	if err == nil {
		err = offer.admit(jobspec.Demands(a.spec), own)
	}
	if err != nil {
		return nil, unfit(err)
	}
	if a.site, err = a.findSite(); err != nil {
		return nil, err
	}
	if err := a.makeFolders(); err != nil {
		return nil, broken(err)
	}
	a.oweEpilog = true
	// First, since it may mount what the job needs.
	if err := a.runHook(a.going, "prolog", a.node.Prolog); err != nil {
		return nil, broken(err)
	}
	if err := a.fillFolders(); err != nil {
		return nil, err
	}
	if err := a.inspect(offer, own); err != nil {
		return nil, err
	}
	p := &plan{Site: a.site, Limits: cgroup.Limits{CPUMilli: a.spec.GetCpuMilli(), MemoryBytes: a.spec.GetMemoryBytes(), DenyDevices: offer.othersFiles(own)}}
	if a.spec.GetImage() != "" {
		p.Runtime, p.ImageFlags = a.node.ImageRuntime, own.imageFlags(a.node.ImageRuntime)
		if err := a.site.checkImage(p.Runtime, a.spec.GetImage()); err != nil {
			return nil, err
		}
	}
	if p.Cgroup, err = a.node.Cgroups.Create(a.id.Key().String(), p.Limits); err != nil {
		return nil, unfit(err)
	}
	if a.order.GetNodeRank() == 0 {
		if a.port, err = port.Reserve(); err != nil {
			return nil, unfit(err)
		}
		p.Port = a.port.Number
	}
	for _, rank := range a.ranks() {
		if err := a.planTask(p, offer, own, rank); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (a *Attempt) fillFolders() error {
	if err := a.checkReach(); err != nil {
		return err
	}
	unpack := func(what string, blob *schedv1.Blob, folder string) error {
		if blob == nil {
			return nil
		}
		if err := a.node.Blobs.Unpack(a.going, a.id.GetJob(), blob, a.site.Account, folder); err != nil {
			return fmt.Errorf("cannot get the job's %s: %w", what, err)
		}
		return nil
	}
	if err := unpack("files", a.spec.GetBundle(), a.site.Folder); err != nil {
		return err
	}
	if a.order.GetSharedCheckpoints() != "" {
		return a.site.makeSharedCheckpoints()
	}
	return unpack("checkpoint", a.order.GetCheckpoint(), a.site.Checkpoints)
}

// inspect derives the demands anew, so that what runs is what was admitted, whatever the submitter claimed.
func (a *Attempt) inspect(offer Offer, own cards) error {
	folder := a.site.Folder
	if !a.hasFreshFolder() && !a.site.Account.IsCurrent() {
		folder = a.scratch(a.ranks()[0]) // nothing was sent, and the backend may read more than the account
	}
	found, err := a.node.Backends.Inspect(a.going, a.spec.GetBackend(), &backendv1.InspectRequest{Spec: a.spec, Folder: folder, OnNode: true})
	if err != nil {
		return err
	}
	derived := proto.CloneOf(a.spec)
	derived.Alternatives = found.GetAlternatives()
	if err := offer.admit(jobspec.Demands(derived), own); err != nil {
		return unfit(err)
	}
	return nil
}

func (a *Attempt) planTask(p *plan, offer Offer, own cards, rank uint32) error {
	size := a.localSize()
	gang := &backendv1.Gang{
		Rank: rank, WorldSize: a.worldSize(), LocalRank: rank % size, LocalSize: size,
		NodeRank: a.order.GetNodeRank(), Addresses: a.order.GetAddresses(), Port: portMark, HostFile: a.path(hostFile),
	}
	if p.Port != 0 {
		gang.Port = strconv.Itoa(int(p.Port))
	}
	cpuMilli := a.spec.GetCpuMilli() / size
	prepared, err := a.node.Backends.Prepare(a.going, a.spec.GetBackend(), &backendv1.PrepareRequest{
		Job: a.id.GetJob(), Attempt: a.id.GetNumber(), Spec: a.spec, Gang: gang, Devices: own,
		Folder: a.site.Folder, Scratch: a.scratch(rank), Checkpoints: a.site.Checkpoints,
		Threads: max(cpuMilli/1000, 1), Interface: a.node.Interface,
	})
	if err != nil {
		return err
	}
	l := launch{
		Command: prepared.GetCommand(), WorkerVariable: prepared.GetWorkerVariable(),
		CPUs: a.cardsOf(rank, own).nearCPUs(a.node.CPUs, a.spec.GetCpuMilli()),
	}
	user := a.site.Account
	// The later value holds.
	l.Env = slices.Concat(
		[]string{"PATH=" + defaultPath, "HOME=" + user.Home, "USER=" + user.Name, "LOGNAME=" + user.Name, "SHELL=" + user.Shell},
		own.env(), assignments(prepared.GetEnv()), assignments(a.spec.GetEnv()),
		offer.visibility(own, a.spec.GetCardsByUuid(), a.node.Cgroups.FencesDevices() || p.Runtime == "podman"),
		a.identity(), []string{"SCHED_CHECKPOINT_DIR=" + a.site.Checkpoints})
	p.Tasks = append(p.Tasks, l)

	switch {
	case a.spec.GetInteractive():
		return nil
	case len(l.Command) == 0:
		return errors.New("backend " + a.spec.GetBackend() + " answered with no command")
	}
	spec, err := a.shimSpec(p, rank, l, false)
	if err != nil {
		return err
	}
	program, err := shim.LookPath(spec)
	if err != nil || len(p.Tasks) > 1 {
		return err
	}
	return a.inspectBinaries(offer, own, program)
}

// identity gives the variables that tell tasks and hooks which attempt they are in.
func (a *Attempt) identity() []string {
	env := []string{fmt.Sprint("SCHED_JOB_ID=", a.id.GetJob()), fmt.Sprint("SCHED_ATTEMPT=", a.id.GetNumber()), "SCHED_NODE=" + a.node.Name}
	if a.order.ArrayIndex != nil {
		env = append(env, fmt.Sprint("SCHED_ARRAY_INDEX=", a.order.GetArrayIndex()))
	}
	return env
}
