package nvml

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sched/sched/plugins/internal/dl"
)

const (
	textBytes  = 96
	maxNVLinks = 36
	maxCPUs    = 4096

	remoteIsSwitch      = 2
	p2pOverNVLink       = 2
	computeProhibited   = 2
	fieldRecoveryAction = 230
)

// Host is what NVML reports at one moment.
type Host struct {
	DriverVersion string
	Confidential  bool   // confidential computing is on
	Cards         []Card // in PCI order
	// Unreadable has an error for each card that is counted but does not answer.
	Unreadable []error
}

// Card is one physical card.
type Card struct {
	UUID, Name  string
	PCI         string
	Minor       uint32 // of /dev/nvidia<minor>
	SM          int
	MemoryBytes uint64 // zero for a part that shares the host's memory
	NearCPUs    []uint32
	Links       []Link
	// A card in MIG mode runs work only through its instances.
	MIG       bool
	Instances []Instance
	// Problem says why the card should take no work. It is empty for a healthy one.
	Problem string

	handle handle
}

// Instance is a MIG compute instance.
type Instance struct {
	UUID, Name                   string
	MemoryBytes                  uint64
	GPUInstance, ComputeInstance uint32
}

// Link is the way to another card.
type Link struct {
	Peer    string // a UUID
	NVLinks int    // usable ones, direct or through switches
	// Ancestor is the nearest thing that both hang from: 0 a board, 10 one PCIe
	// switch, 20 several, 30 a host bridge, 40 a NUMA node, 50 the system.
	Ancestor uint32
}

type pciInfo struct {
	_                   [16]byte
	domain, bus, device uint32
	_                   [2]uint32
	_                   [32]byte
}

func (p pciInfo) String() string { return fmt.Sprintf("%08x:%02x:%02x", p.domain, p.bus, p.device) }

// Survey reads every card that this process may open, and starts to watch it.
func (s *Session) Survey() (Host, error) {
	var version [textBytes]byte
	var count uint32
	if err := cmp.Or(s.call("nvmlSystemGetDriverVersion", &version, textBytes), s.call("nvmlDeviceGetCount_v2", &count)); err != nil {
		return Host{}, err
	}
	var confidential struct{ environment, enabled, devTools uint32 }
	host := Host{DriverVersion: dl.Text(version[:])}
	host.Confidential = s.has("nvmlSystemGetConfComputeState", &confidential) && confidential.enabled != 0
	for index := range count {
		card, err := s.card(index)
		switch {
		case err == nil:
			host.Cards = append(host.Cards, card)
			s.watch(card.handle, card.UUID)
		case !errors.Is(err, noPermission) && !errors.Is(err, blocked): // a container's view counts others' cards too
			host.Unreadable = append(host.Unreadable, fmt.Errorf("card %d: %w", index, err))
		}
	}
	slices.SortFunc(host.Cards, func(a, b Card) int { return cmp.Compare(a.PCI, b.PCI) })
	s.link(host.Cards)
	return host, nil
}

func (s *Session) card(index uint32) (c Card, err error) {
	if err := s.call("nvmlDeviceGetHandleByIndex_v2", index, &c.handle); err != nil {
		return c, err
	}
	var major, minor int32
	if c.UUID, c.Name, c.MemoryBytes, err = s.identify(c.handle); err != nil {
		return c, err
	}
	if err := s.call("nvmlDeviceGetCudaComputeCapability", c.handle, &major, &minor); err != nil {
		return c, err
	}
	c.SM = int(10*major + minor)
	// WSL has neither device nodes nor bus addresses.
	if !s.has("nvmlDeviceGetMinorNumber", c.handle, &c.Minor) {
		c.Minor = index
	}
	var pci pciInfo
	if s.has("nvmlDeviceGetPciInfo_v3", c.handle, &pci) {
		c.PCI = pci.String()
	}
	var cpus [maxCPUs / 64]uint64
	if s.has("nvmlDeviceGetCpuAffinity", c.handle, len(cpus), &cpus) {
		for cpu := range uint32(maxCPUs) {
			if cpus[cpu/64]>>(cpu%64)&1 != 0 {
				c.NearCPUs = append(c.NearCPUs, cpu)
			}
		}
	}
	var mig, pending uint32
	if c.MIG = s.has("nvmlDeviceGetMigMode", c.handle, &mig, &pending) && mig != 0; c.MIG {
		c.Instances = s.instances(c.handle)
	}
	c.Problem = s.problem(c.handle)
	return c, nil
}

func (s *Session) identify(h handle) (uuid, name string, memoryBytes uint64, err error) {
	var uuidText, nameText [textBytes]byte
	var memory struct{ total, free, used uint64 }
	err = cmp.Or(s.call("nvmlDeviceGetUUID", h, &uuidText, textBytes), s.call("nvmlDeviceGetName", h, &nameText, textBytes))
	// Integrated parts do not answer this, nor does a card in MIG mode to most users.
	_ = s.call("nvmlDeviceGetMemoryInfo", h, &memory)
	return dl.Text(uuidText[:]), dl.Text(nameText[:]), memory.total, err
}

func (s *Session) instances(parent handle) (found []Instance) {
	var slots uint32
	_ = s.call("nvmlDeviceGetMaxMigDeviceCount", parent, &slots)
	for slot := range slots {
		var h handle
		var i Instance
		var err error
		if !s.has("nvmlDeviceGetMigDeviceHandleByIndex", parent, slot, &h) {
			continue
		}
		i.UUID, i.Name, i.MemoryBytes, err = s.identify(h)
		if err == nil && s.has("nvmlDeviceGetGpuInstanceId", h, &i.GPUInstance) && s.has("nvmlDeviceGetComputeInstanceId", h, &i.ComputeInstance) {
			found = append(found, i)
		}
	}
	return found
}

var recoveryActions = map[uint32]string{
	1: "the driver asks for a reset of the card",
	2: "the driver asks for a reboot of the node",
	3: "the driver asks for the card's peer traffic to be drained",
	4: "the driver asks for the card to be drained and reset",
}

// problem reads the faults that last until a reset, so that a restart of the agent does not forget them.
func (s *Session) problem(h handle) string {
	action := struct {
		field, scope       uint32
		timestamp, latency int64
		valueType          uint32
		status             status
		value, _           uint32
	}{field: fieldRecoveryAction}
	if s.has("nvmlDeviceGetFieldValues", h, 1, &action) && action.status == 0 && action.value != 0 {
		return cmp.Or(recoveryActions[action.value], fmt.Sprintf("the driver asks for recovery action %d", action.value))
	}
	var corrected, uncorrected, pending, failed, mode uint32
	switch err := s.call("nvmlDeviceGetRemappedRows", h, &corrected, &uncorrected, &pending, &failed); {
	case errors.Is(err, lost), errors.Is(err, resetRequired):
		return errors.Unwrap(err).Error()
	case err == nil && failed != 0:
		return "a row of memory could not be remapped; replace the card"
	}
	if s.has("nvmlDeviceGetComputeMode", h, &mode) && mode == computeProhibited {
		return "its compute mode prohibits all work; change that with nvidia-smi --compute-mode"
	}
	return ""
}

func (s *Session) link(cards []Card) {
	const throughSwitch = "switch"
	ends := make([]map[string]int, len(cards))
	for i, c := range cards {
		ends[i] = map[string]int{}
		for link := range maxNVLinks {
			var active, remoteType uint32
			var remote pciInfo
			switch {
			case !s.has("nvmlDeviceGetNvLinkState", c.handle, link, &active) || active == 0:
			case s.has("nvmlDeviceGetNvLinkRemoteDeviceType", c.handle, link, &remoteType) && remoteType == remoteIsSwitch:
				ends[i][throughSwitch]++
			case s.has("nvmlDeviceGetNvLinkRemotePciInfo_v2", c.handle, link, &remote):
				ends[i][remote.String()]++
			}
		}
	}
	for i, c := range cards {
		for j, peer := range cards {
			l := Link{Peer: peer.UUID}
			if i == j || !s.has("nvmlDeviceGetTopologyCommonAncestor", c.handle, peer.handle, &l.Ancestor) {
				continue
			}
			var unusable uint32
			if s.has("nvmlDeviceGetP2PStatus", c.handle, peer.handle, p2pOverNVLink, &unusable) && unusable == 0 {
				l.NVLinks = ends[i][peer.PCI] + min(ends[i][throughSwitch], ends[j][throughSwitch])
			}
			cards[i].Links = append(cards[i].Links, l)
		}
	}
}
