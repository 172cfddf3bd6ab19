package agent

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/agent/internal/attempt"
	"github.com/sched/sched/agent/internal/backends"
	"github.com/sched/sched/agent/internal/care"
	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/host"
	"github.com/sched/sched/agent/internal/image"
	"github.com/sched/sched/agent/internal/uplink"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// The agents of one process share a host, and asking it starts programs.
var (
	probeHost     = sync.OnceValue(host.Probe)
	imageRuntimes = sync.OnceValue(image.Runtimes)
)

// stock is what the node has. Only what the backends find changes.
type stock struct {
	pool       *backends.Pool
	carer      *care.Carer
	host       host.Facts
	address    string
	cpus       int
	users      []string
	runtime    string // for images; "" if there is none
	supplies   []*schedv1.Supply
	unenforced []string
}

func newStock(c Config, up *uplink.Uplink, pool *backends.Pool, groups *cgroup.Manager) (s *stock, err error) {
	s = &stock{pool: pool, host: probeHost(), address: c.Advertise, users: servedUsers(c.ServeUsers)}
	s.cpus, s.unenforced = cmp.Or(c.CPUs, len(s.host.CPUs)), slices.Concat(groups.Unenforced(), s.host.Warnings)
	if s.address == "" {
		if s.address, err = up.LocalAddress(); err != nil {
			return nil, fmt.Errorf("cannot tell this node's address: %w; give it with --advertise", err)
		}
	}
	s.carer = care.New(care.Config{
		Name: up.Name, Address: s.address, Data: c.Data, Scripts: c.Checks, OnJoin: !c.NoJoinCheck, Backends: pool, Fleet: up.Fleet, Log: c.Log,
	})
	supplies := slices.Clone(s.host.Supplies)
	add := func(name, text, source string) {
		supplies = append(supplies, contract.Supply{Name: name, Amount: 1, Text: text, Evidence: contract.Evidence{Kind: contract.Measured, Source: source}})
	}
	for _, name := range pool.Runners() {
		add("backend-"+name, "installed", "it answered the agent")
	}
	if runtimes := imageRuntimes(); len(runtimes) > 0 {
		s.runtime = runtimes[0]
		add("image-runtime", s.runtime, s.runtime+" --version")
	}
	s.supplies = schedv1.FromSupplies(supplies)
	return s, nil
}

// servedUsers is empty for everyone.
func servedUsers(named []string) []string {
	switch own := account.Current(); {
	case slices.Contains(named, "*"):
		return nil
	case len(named) == 0 && own.UID != 0:
		return []string{own.Name}
	}
	return slices.Compact(slices.Sorted(slices.Values(named)))
}

func (s *stock) offer() attempt.Offer {
	found := s.pool.Discovery()
	return attempt.Offer{Discovery: found, Supplies: slices.Concat(s.supplies, found.HostSupplies)}
}

func (s *stock) inventory() *wire.Inventory {
	offer := s.offer()
	inventory := &wire.Inventory{
		Address: s.address, CpuMilli: uint32(s.cpus) * 1000, MemoryBytes: s.host.MemoryBytes, Supplies: offer.Supplies, Users: s.users,
		Qualifier: s.carer.Qualifier(), Incomplete: len(offer.Warnings) > 0,
	}
	for _, sentence := range slices.Concat(s.unenforced, offer.Warnings) {
		inventory.Unenforced = append(inventory.Unenforced, strings.ToValidUTF8(sentence, "?"))
	}
	room := wire.MaxInventoryBytes - 1024 - proto.Size(inventory)
	for i, found := range offer.Devices {
		if room -= proto.Size(found); room < 0 {
			inventory.Unenforced = append(inventory.Unenforced, fmt.Sprintf("Only %d of the %d devices are offered: no more fit in one message.", i, len(offer.Devices)))
			inventory.Incomplete = true
			break
		}
		inventory.Devices = append(inventory.Devices, found.GetDevice())
	}
	return inventory
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?$`)

// chosenAddress gives the address that the operator's flags imply, if any.
func chosenAddress(advertise, device string) (string, error) {
	if ip, err := netip.ParseAddr(advertise); advertise != "" && (err != nil && !hostName.MatchString(advertise) || ip.IsUnspecified()) {
		return "", fmt.Errorf("--advertise: other nodes cannot reach this one at %q; give an IP address or a host name, without a port", advertise)
	}
	if device == "" {
		return advertise, nil
	}
	found, err := net.InterfaceByName(device)
	if err != nil {
		return "", fmt.Errorf("this host has no network interface %q", device)
	}
	addresses, err := found.Addrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && !network.IP.IsLinkLocalUnicast() {
			advertise = cmp.Or(advertise, network.IP.String())
		}
	}
	return advertise, err
}
