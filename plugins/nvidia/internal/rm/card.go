package rm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

// Card is what the driver reports of one card.
type Card struct {
	UUID          string
	Minor         int    // of /dev/nvidia<minor>
	PCI           string // such as 0000:01:00.0
	DriverVersion string
	SM            int        // zero under MIG, which hides it
	Arch          *arch.Arch // nil if the architecture is not supported
	// VideoBytes and FreeBytes are zero on a part that has no video memory.
	VideoBytes, FreeBytes uint64
	// Unusable says why Open would refuse this card.
	Unusable error
}

// device is a card that a client has opened.
type device struct {
	Card
	id                uint64
	uuid              abi.UUID
	node              node
	object, subdevice handle

	smVersion, warpsPerSM, smsPerTPC, tpcs uint32 // tpcs counts disabled ones too
}

// Cards lists the cards that this process may open.
func Cards(d driver.Driver) (cards []Card, err error) {
	var u undo
	defer func() { err = errors.Join(err, u.unwind()) }()
	c, err := connect(&u, d, arena.Coppelius().Place().Scratch, nil)
	if err != nil {
		return nil, err
	}
	devices, err := c.listDevices()
	if err != nil {
		return nil, err
	}
	for _, dev := range devices {
		if err := c.attach(&u, dev); hidden(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if err := c.describe(dev); err != nil {
			return nil, err
		}
		cards = append(cards, dev.Card)
	}
	return cards, nil
}

// hidden reports a card that the driver lists but that a container may not open.
func hidden(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// choose opens the card with the given UUID, or the first that opens if the UUID is empty.
func (c *client) choose(u *undo, uuid string) (*device, error) {
	devices, err := c.listDevices()
	if err != nil {
		return nil, err
	}
	var others []string
	var failures error
	for _, dev := range devices {
		var attempt undo
		err := c.attach(&attempt, dev)
		if err == nil && (uuid == "" || uuid == dev.UUID) {
			u.push(attempt.unwind)
			return dev, c.describe(dev)
		}
		if err == nil {
			others = append(others, dev.UUID)
		}
		// Another card's trouble matters only if the wanted one is not found.
		failures = errors.Join(failures, err, attempt.unwind())
	}
	if uuid == "" {
		return nil, errors.Join(fmt.Errorf("none of the driver's %d cards can be opened", len(devices)), failures)
	}
	return nil, errors.Join(fmt.Errorf("card %s is not among those that can be opened: %v", uuid, others), failures)
}

func (c *client) listDevices() ([]*device, error) {
	entry := c.branch.Layout(abi.CardInfo)
	m := c.build(c.outer, abi.CardInfo, nil)
	m.Bytes = c.outer[:abi.MaxCards*entry.Size]
	if err := c.ioctl(c.ctl, abi.OpCardInfo, m, len(m.Bytes)); err != nil {
		return nil, err
	}
	var devices []*device
	for memory := range slices.Chunk(m.Bytes, entry.Size) {
		if e := entry.At(memory); e.Get("valid") != 0 {
			devices = append(devices, &device{id: e.Get("gpu_id"), Card: Card{
				Minor: int(e.Get("minor_number")), DriverVersion: c.version,
				PCI: fmt.Sprintf("%04x:%02x:%02x.%x", e.Get("domain"), e.Get("bus"), e.Get("slot"), e.Get("function")),
			}})
		}
	}
	return devices, nil
}

// attach opens a card far enough to learn its UUID.
func (c *client) attach(u *undo, dev *device) (err error) {
	if dev.node, err = c.openCard(u, dev.Minor); err != nil {
		return err
	}
	info, err := c.control(c.root, abi.GetIDInfo, abi.Values{"gpuId": dev.id})
	if err != nil {
		return err
	}
	params := c.params(abi.DeviceParams, abi.Values{"deviceId": info.Get("deviceInstance"), "hClientShare": c.root})
	if dev.object, err = c.alloc(u, c.root, abi.ClassDevice, params); err != nil {
		return err
	}
	if dev.subdevice, err = c.alloc(u, dev.object, abi.ClassSubdevice, c.params(abi.SubdeviceParams, nil)); err != nil {
		return err
	}
	gid, err := c.control(dev.subdevice, abi.GetGIDInfo, abi.Values{"flags": abi.GIDBinary, "length": uint64(len(dev.uuid))})
	if err != nil {
		return err
	}
	copy(dev.uuid[:], gid.Field("data"))
	dev.UUID = dev.uuid.String()
	return nil
}

// describe learns what a card is, and whether the direct path can use it.
func (c *client) describe(dev *device) error {
	// The probes for MIG and confidential computing only put a name to a refusal that would come
	// later anyway, so a driver may decline them.
	mig, err := c.queryInline(dev, abi.GetGPUInfo, "gpuInfoList", abi.GPUMIGMode)
	if err != nil && statusOf(err) == abi.OK {
		return err
	}
	if err == nil && (mig[0] == abi.MIGEnabled || mig[0] == abi.MIGDisablePending) {
		dev.Unusable = errors.New("MIG is on, which the direct path does not support; use the cuda lifecycle")
		return nil
	}

	indexes := []uint32{abi.GRSMVersion, abi.GRWarpsPerSM, abi.GRSMsPerTPC, abi.GRTPCsPerGPC, abi.GRGPCs}
	params := c.params(abi.GRInfo, abi.Values{"grInfoListSize": uint64(len(indexes)), "grInfoList": driver.Address(c.list)})
	gr, err := c.query(dev, abi.GetGRInfo, params, c.list, indexes)
	if err != nil {
		return err
	}
	dev.smVersion, dev.warpsPerSM, dev.smsPerTPC, dev.tpcs = gr[0], gr[1], gr[2], gr[3]*gr[4]
	dev.SM = arch.InstructionSetOf(arch.QMDWordOf(dev.smVersion))
	if dev.Arch, dev.Unusable = arch.BySMVersion(dev.smVersion); dev.Arch != nil {
		dev.SM = dev.Arch.SM
	}

	if dev.Arch == nil || !dev.Arch.Integrated {
		fb, err := c.queryInline(dev, abi.GetFBInfo, "fbInfoList", abi.FBHeapKiB, abi.FBFreeKiB)
		if err != nil {
			return err
		}
		dev.VideoBytes, dev.FreeBytes = uint64(fb[0])<<10, uint64(fb[1])<<10
	}
	if dev.Unusable != nil {
		return nil
	}
	if err := c.checkClasses(dev); err != nil {
		return err
	}
	return c.checkConfidential(dev)
}

// queryInline reads an info list that lies within its control's own struct.
func (c *client) queryInline(dev *device, command abi.Command, list string, indexes ...uint32) ([]uint32, error) {
	params := c.params(command.Struct, abi.Values{list + "Size": uint64(len(indexes))})
	return c.query(dev, command, params, params.Field(list), indexes)
}

func (c *client) query(dev *device, command abi.Command, params abi.Message, pairs []byte, indexes []uint32) ([]uint32, error) {
	for i, index := range indexes {
		binary.LittleEndian.PutUint64(pairs[8*i:], uint64(index))
	}
	if err := c.controlWith(dev.subdevice, command, params); err != nil {
		return nil, err
	}
	values := make([]uint32, len(indexes))
	for i := range values {
		values[i] = binary.LittleEndian.Uint32(pairs[8*i+4:])
	}
	return values, nil
}

func (c *client) checkClasses(dev *device) error {
	m, err := c.control(dev.object, abi.GetClassList, nil)
	if err != nil {
		return err
	}
	count := min(m.Get("numClasses"), uint64(len(c.list)/4))
	if _, err = c.control(dev.object, abi.GetClassList, abi.Values{"numClasses": count, "classList": driver.Address(c.list)}); err != nil {
		return err
	}
	offered := make([]uint32, count)
	for i := range offered {
		offered[i] = binary.LittleEndian.Uint32(c.list[4*i:])
	}
	a := dev.Arch
	for _, class := range []uint32{a.CopyClass, a.UsermodeClass, a.ChannelClass, a.ComputeClass} {
		if !slices.Contains(offered, class) {
			dev.Unusable = fmt.Errorf("compute-class: it does not offer class %#x, which %s needs; use the cuda lifecycle", class, a)
		}
	}
	return nil
}

// checkConfidential asks whether the card encrypts its channels.
func (c *client) checkConfidential(dev *device) (err error) {
	var u undo
	defer func() { err = errors.Join(err, u.unwind()) }()
	var m abi.Message
	object, err := c.alloc(&u, c.root, abi.ClassConfidential, c.params(abi.ConfidentialParams, abi.Values{"hClient": c.root}))
	if err == nil {
		m, err = c.control(object, abi.GetCapabilities, nil)
	}
	if statusOf(err) != abi.OK {
		return nil
	}
	if err == nil && m.Get("ccFeature") != 0 {
		dev.Unusable = errors.New("confidential computing is on, which the direct path does not support; use the cuda lifecycle")
	}
	return err
}
