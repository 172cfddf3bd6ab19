package rm

import (
	"errors"
	"fmt"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

// Host is one card, open for one plan. It is not for concurrent use: stop a call by its context.
// Each call returns with the card idle. A fault, or a context that ends while the card works,
// closes the Host.
type Host struct {
	options Options
	place   arena.Certificate
	client  *client
	device  *device
	space   space
	queue   queue

	staging, program, qmds, overflow memory
	programRoom                      programRoom
	localPerThread                   uint64
	prepared                         *Sequence

	// Close unwinds these in order, so that the channel has stopped before any memory goes.
	undoChannel, undoLocal, undoBase undo
	closed                           bool
}

// Open takes a card, lays the plan out in its address space and makes a channel. It submits no
// work. The arena starts as zeros. On failure nothing stays held.
func Open(d driver.Driver, c Config) (*Host, error) {
	h := &Host{options: c.Options}
	if err := h.open(d, c); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Host) open(d driver.Driver, c Config) (err error) {
	if h.place, err = c.Plan.Certify(); err != nil {
		return err
	}
	h.programRoom = newProgramRoom(h.place.Program)
	if c.UUID != "" {
		uuid, err := abi.ParseUUID(c.UUID)
		if err != nil {
			return err
		}
		c.UUID = uuid.String()
	}
	u := &h.undoBase
	if h.client, err = connect(u, d, h.place.Scratch, c.Trace); err != nil {
		return err
	}
	if h.device, err = h.client.choose(u, c.UUID); err != nil {
		return err
	}
	if h.device.Unusable != nil {
		return fmt.Errorf("the card at %s cannot be used: %w", abi.CardNode(h.device.Minor), h.device.Unusable)
	}
	if err = h.mapDoorbell(u); err != nil {
		return err
	}
	openSpace := openUVMSpace
	if c.Lifecycle == DirectRM {
		openSpace = openDirectSpace
	}
	if h.space, err = openSpace(u, h.client, h.device); err != nil {
		return err
	}

	q := &h.queue
	for _, r := range []struct {
		into   *memory
		region arena.Region
		kind   memoryKind
	}{
		{&q.ring, h.place.Ring, contiguousVideo},
		{&q.notifier, h.place.Notifier, uncachedSystem},
		{&h.staging, h.place.Staging, ownPages},
		{&h.program, h.place.Program, smallVideo},
		{&h.qmds, h.place.QMD, smallVideo},
		{&q.push, h.place.Push, smallVideo},
		{&q.semaphores, h.place.Semaphore, ownPages},
		{new(memory), h.place.Arena, bulkVideo},
	} {
		if *r.into, err = h.provide(u, r.region, r.kind); err != nil {
			return err
		}
	}
	q.driver, q.entries = d, c.Plan.RingEntries()
	return h.openChannel(&h.undoChannel)
}

func (h *Host) mapDoorbell(u *undo) error {
	class := h.device.Arch.UsermodeClass
	var params abi.Message
	if h.options.BAR1Doorbell && class >= abi.ClassHopperUsermode {
		params = h.client.params(abi.UsermodeParams, abi.Values{"bBar1Mapping": 1})
	}
	usermode, err := h.client.alloc(u, h.device.subdevice, class, params)
	if err != nil {
		return err
	}
	registers, err := h.mapToHost(u, usermode, h.place.Registers, false)
	if err == nil {
		h.queue.doorbell = driver.Word(registers, abi.Doorbell)
	}
	return err
}

func (h *Host) openChannel(u *undo) error {
	c, a, q := h.client, h.device.Arch, &h.queue
	userd := uint64(q.entries) * 8
	clear(q.ring.bytes[userd:])
	clear(q.notifier.bytes)
	q.put = driver.Word(q.ring.bytes, int(userd)+abi.GPPut)
	q.notice = c.branch.Layout(abi.Notification).At(q.notifier.bytes)
	q.verdict = driver.Word(q.notice.Field("info16")[:4], 0)

	group, err := c.alloc(u, h.device.object, abi.ClassGroup, c.params(abi.GroupParams, abi.Values{"engineType": abi.EngineGraphics}))
	if err != nil {
		return err
	}
	share, err := c.alloc(u, group, abi.ClassShare, c.params(abi.ShareParams, abi.Values{"hVASpace": h.space.object(), "flags": abi.ShareAsync}))
	if err != nil {
		return err
	}
	// The context share names the address space. Naming it here too is refused.
	channel, err := c.alloc(u, group, a.ChannelClass, c.params(abi.ChannelParams, abi.Values{
		"hObjectError": q.notifier.object, "hObjectBuffer": q.ring.object, "hContextShare": share,
		"gpFifoOffset": q.ring.Device, "gpFifoEntries": uint64(q.entries),
		"hUserdMemory": q.ring.object, "userdOffset": userd,
	}))
	if err != nil {
		return err
	}
	for _, class := range []uint32{a.ComputeClass, a.CopyClass} {
		if _, err = c.alloc(u, channel, class, abi.Message{}); err != nil {
			return err
		}
	}
	token, err := c.control(channel, abi.GetToken, nil)
	if err != nil {
		return err
	}
	q.token = uint32(token.Get("workSubmitToken"))
	if err = h.space.admit(u, channel, h.place.Context); err != nil {
		return err
	}
	if _, err = c.control(group, abi.SetSchedule, abi.Values{"bEnable": 1}); err != nil {
		return err
	}
	u.push(func() error {
		_, err := c.control(group, abi.SetSchedule, nil)
		return err
	})
	return nil
}

// Card describes the open card.
func (h *Host) Card() Card { return h.device.Card }

// Close stops the channel and frees everything. It is safe to call twice.
func (h *Host) Close() error {
	h.closed = true
	return errors.Join(h.undoChannel.unwind(), h.undoLocal.unwind(), h.undoBase.unwind())
}
