package inventory

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/plugins/internal/cuda"
	"github.com/sched/sched/plugins/internal/dl"
	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/nvml"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// Host is where real cards are looked for and reached.
type Host struct {
	NVML, CUDA string // libraries
	Driver     driver.Driver
	Root       string // holds dev and proc
}

// Local is this machine.
func Local() Host { return Host{nvml.Library, cuda.Library, driver.Kernel(), "/"} }

// survey is a host's cards, however they were found.
type survey struct {
	nvml.Host
	by      string
	refused map[string]bool // UUIDs that the direct path turned down
}

// askDriver stands in for NVML with what the kernel driver itself reports: no links, and no health.
func (h Host) askDriver() (survey, error) {
	cards, err := rm.Cards(h.Driver)
	s := survey{by: "the kernel driver", refused: map[string]bool{}}
	slices.SortFunc(cards, func(a, b rm.Card) int { return cmp.Compare(a.PCI, b.PCI) })
	for _, c := range cards {
		s.DriverVersion, s.refused[c.UUID] = c.DriverVersion, c.Unusable != nil
		s.Cards = append(s.Cards, nvml.Card{
			UUID: c.UUID, Name: fmt.Sprintf("NVIDIA sm_%d", c.SM), Minor: uint32(c.Minor), SM: c.SM, MemoryBytes: c.VideoBytes, MIG: c.SM == 0,
		})
	}
	return s, err
}

// devices lists a survey's whole cards and MIG instances.
func (h Host) devices(node string, s survey, health *health) (found []*backendv1.Found) {
	_, noUVM := os.Stat(filepath.Join(h.Root, abi.UVMNode))
	_, noCUDA := dl.Open(h.CUDA)
	// With MIG anywhere on a host, CUDA's numbers no longer follow the cards.
	numbered := !slices.ContainsFunc(s.Cards, func(c nvml.Card) bool { return c.MIG })
	for number, c := range s.Cards {
		f := facts{
			sm: c.SM, memoryBytes: cmp.Or(c.MemoryBytes, hostMemory()), driverVersion: s.DriverVersion,
			direct: !c.MIG && !s.Confidential && !s.refused[c.UUID], uvm: noUVM == nil, libcuda: noCUDA == nil,
			found:   contract.Evidence{Kind: contract.Measured, Source: fmt.Sprintf("discovery by %s on %s", s.by, node)},
			limits:  contract.Evidence{Kind: contract.Architectural, Source: "CUDA's limits per compute capability"},
			classes: contract.Evidence{Kind: contract.Architectural, Source: "the driver's class list for the chip"},
		}
		add := func(uuid, name string, files ...string) *backendv1.Found {
			found = append(found, &backendv1.Found{
				Device: &schedv1.Device{Id: uuid, Backend: "nvidia", Model: name, Supplies: f.supplies(), Fault: health.fault(c), Failed: health.failed(c)},
				Exposure: &backendv1.Exposure{
					Uuid: uuid, Env: cardOrder(), Files: append([]string{abi.CardNode(int(c.Minor))}, files...), NearCpus: c.NearCPUs,
					ImageFlags: map[string]string{"apptainer": "--nv", "podman": "--device=nvidia.com/gpu=" + uuid},
				},
			})
			return found[len(found)-1]
		}
		for _, i := range c.Instances {
			f.memoryBytes = i.MemoryBytes
			add(i.UUID, i.Name, h.capabilityFiles(c.Minor, i)...)
		}
		if c.MIG {
			continue
		}
		whole := add(c.UUID, c.Name)
		if numbered {
			whole.Exposure.Number = new(uint32(number))
		}
		for _, l := range c.Links {
			if slices.ContainsFunc(s.Cards, func(peer nvml.Card) bool { return peer.UUID == l.Peer && !peer.MIG }) {
				whole.Device.Links = append(whole.Device.Links, link(l))
			}
		}
	}
	return found
}

// hostMemory is what an integrated part has in place of video memory.
func hostMemory() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return info.Totalram * uint64(info.Unit)
}

func link(l nvml.Link) *schedv1.Link {
	const farthest, leastNVLink = 50, 100
	if l.NVLinks > 0 {
		return &schedv1.Link{Peer: l.Peer, Kind: "nvlink", Strength: leastNVLink * uint32(l.NVLinks)}
	}
	kinds := map[uint32]string{0: "board", 10: "pcie-switch", 20: "pcie-switches", 30: "host-bridge", 40: "numa-node"}
	return &schedv1.Link{Peer: l.Peer, Kind: cmp.Or(kinds[l.Ancestor], "system"), Strength: 10 + farthest - min(l.Ancestor, farthest)}
}

var capabilityMinor = regexp.MustCompile(`DeviceFileMinor: (\d+)`)

// capabilityFiles are the device files that give access to a MIG instance.
func (h Host) capabilityFiles(minor uint32, i nvml.Instance) (files []string) {
	gpuInstance := filepath.Join(h.Root, fmt.Sprintf("proc/driver/nvidia/capabilities/gpu%d/mig/gi%d", minor, i.GPUInstance))
	for _, folder := range []string{gpuInstance, fmt.Sprintf("%s/ci%d", gpuInstance, i.ComputeInstance)} {
		text, _ := os.ReadFile(filepath.Join(folder, "access"))
		if match := capabilityMinor.FindSubmatch(text); match != nil {
			files = append(files, "/dev/nvidia-caps/nvidia-cap"+string(match[1]))
		}
	}
	return files
}
