package attempt

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/image"
	"github.com/sched/sched/agent/internal/shim"
)

const (
	planFile    = "launch"
	planVersion = 1
)

// plan is the outcome of preparing. It is stored without a sync, as are the job's files, and so
// holds for one boot of the host.
type plan struct {
	Version int
	Boot    string

	Site       *site
	Tasks      []launch // by local rank
	Port       uint32   // on the first node
	Limits     cgroup.Limits
	Cgroup     string
	Runtime    string // for a job with an image
	ImageFlags []string
}

// launch is one task's command, outside any image and perhaps with portMark in it.
type launch struct {
	Command, Env   []string
	CPUs           []int
	WorkerVariable string
}

func (p *plan) save(path string) error {
	p.Version, p.Boot = planVersion, shim.BootID()
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(p); err != nil {
		return err
	}
	return os.WriteFile(path, encoded.Bytes(), 0o600)
}

func loadPlan(path string) (*plan, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p := &plan{}
	switch err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(p); {
	case err != nil:
		return nil, err
	case p.Version > planVersion:
		return nil, errors.New("a newer sched prepared it")
	case p.Boot != shim.BootID():
		return nil, errors.New("the host has restarted")
	}
	return p, nil
}

// launchOf gives a rank's launch, with the port in place.
func (a *Attempt) launchOf(rank uint32) launch {
	port := strconv.Itoa(int(cmp.Or(a.plan.Port, a.assignment().GetPort())))
	fill := func(words []string) (filled []string) {
		for _, word := range words {
			filled = append(filled, strings.ReplaceAll(word, portMark, port))
		}
		return filled
	}
	l := a.plan.Tasks[rank%a.localSize()]
	l.Command, l.Env = fill(l.Command), fill(l.Env)
	return l
}

// shimSpec puts a command in the job's place: its account, folder, limits and image.
func (a *Attempt) shimSpec(p *plan, rank uint32, l launch, terminal bool) (spec shim.Spec, err error) {
	spec = shim.Spec{
		Command: l.Command, Env: l.Env, Folder: a.site.Folder, Account: a.site.Account,
		StopSignal: unix.SignalNum(a.spec.GetStopSignal()), WarnSignal: unix.SignalNum(a.spec.GetWarnSignal()),
		Grace: a.spec.GetGrace().AsDuration(), TimeLimit: a.spec.GetTimeLimit().AsDuration(), Warn: a.spec.GetWarn().AsDuration(),
		WorkerVariable: l.WorkerVariable, Cgroup: p.Cgroup, CPUs: l.CPUs, Terminal: terminal,
	}
	if a.spec.GetFence() {
		spec.Lease = a.path(leaseFile)
	}
	if a.spec.GetImage() != "" {
		spec.Command, spec.Env, err = image.Wrap(p.Runtime, image.Request{
			Image: a.spec.GetImage(), Command: l.Command, Env: l.Env, Folder: a.site.Folder,
			Mounts: []string{a.site.Checkpoints, a.scratch(rank), a.path(hostFile)}, DeviceFlags: p.ImageFlags, Terminal: terminal,
		})
	}
	return spec, err
}
