package model

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
)

type control struct {
	abi.Command
	on     kind
	handle func(*Model, *object, abi.Message) abi.Status
}

var controls = []control{
	{abi.GetIDInfo, kindClient, (*Model).idInfo},
	{abi.GetCapabilities, kindConfidential, (*Model).capabilities},
	{abi.GetClassList, kindDevice, (*Model).classList},
	{abi.GetGIDInfo, kindSubdevice, (*Model).gidInfo},
	{abi.GetGPUInfo, kindSubdevice, (*Model).gpuInfo},
	{abi.GetGRInfo, kindSubdevice, (*Model).grInfo},
	{abi.GetFBInfo, kindSubdevice, (*Model).fbInfo},
	{abi.GetToken, kindChannel, (*Model).token},
	{abi.SetSchedule, kindGroup, (*Model).schedule},
}

func (m *Model) control(f *file, p abi.Message) abi.Status {
	c := m.clientOf(f, p.Get("hClient"))
	if c == nil {
		return abi.BadClient
	}
	o := c.objects[p.Get("hObject")]
	if o == nil {
		return abi.BadHandle
	}
	i := slices.IndexFunc(controls, func(k control) bool { return uint64(k.Number) == p.Get("cmd") && k.on == o.kind })
	if i < 0 {
		return abi.Unsupported
	}
	layout := m.branch.Layout(controls[i].Struct)
	if p.Get("paramsSize") != uint64(layout.Size) {
		return abi.BadArgument
	}
	params := m.user(p.Get("params"), uint64(layout.Size))
	if params == nil {
		return abi.BadAddress
	}
	return controls[i].handle(m, o, layout.At(params))
}

func (m *Model) idInfo(_ *object, p abi.Message) abi.Status {
	c := m.cardWhere(func(c *card) bool { return c.id == p.Get("gpuId") })
	if c == nil {
		return abi.BadArgument
	}
	p.Set("deviceInstance", c.instance())
	return abi.OK
}

// capabilities answers for the whole host, as the driver does.
func (m *Model) capabilities(_ *object, p abi.Message) abi.Status {
	if m.cardWhere(func(c *card) bool { return c.ConfidentialComputing }) != nil {
		p.Set("ccFeature", 2)
	}
	return abi.OK
}

func (m *Model) classList(o *object, p abi.Message) abi.Status {
	a := o.card.arch
	offered := append(slices.Sorted(maps.Keys(classes)), a.UsermodeClass, a.ChannelClass, a.ComputeClass, a.CopyClass)
	if address := p.Get("classList"); address != 0 {
		list := m.user(address, 4*p.Get("numClasses"))
		if len(list) < 4*len(offered) {
			return abi.BadArgument
		}
		for i, class := range offered {
			binary.LittleEndian.PutUint32(list[4*i:], class)
		}
	}
	p.Set("numClasses", uint64(len(offered)))
	return abi.OK
}

func (m *Model) gidInfo(o *object, p abi.Message) abi.Status {
	if p.Get("flags") != abi.GIDBinary {
		return abi.Unsupported
	}
	p.Set("length", uint64(copy(p.Field("data"), o.card.uuid[:])))
	return abi.OK
}

// answer fills a list of {index, value} pairs.
func answer(pairs []byte, count uint64, values map[uint32]uint32) abi.Status {
	if count == 0 || count > uint64(len(pairs)/8) {
		return abi.BadArgument
	}
	for pair := range slices.Chunk(pairs[:8*count], 8) {
		value, ok := values[binary.LittleEndian.Uint32(pair)]
		if !ok {
			return abi.BadArgument
		}
		binary.LittleEndian.PutUint32(pair[4:], value)
	}
	return abi.OK
}

func (m *Model) gpuInfo(o *object, p abi.Message) abi.Status {
	mode := uint32(abi.MIGDisabled)
	if o.card.MIG {
		mode = abi.MIGEnabled
	}
	return answer(p.Field("gpuInfoList"), p.Get("gpuInfoListSize"), map[uint32]uint32{abi.GPUMIGMode: mode})
}

const smsPerTPC = 2

// geometry gives the GPCs of a modelled card and the TPCs in each: GH100's for sm_90, else GA102's.
func (c *card) geometry() (gpcs, tpcsPerGPC uint32) {
	if c.SM == 90 {
		return 8, 9
	}
	return 7, 6
}

func (m *Model) grInfo(o *object, p abi.Message) abi.Status {
	if o.card.MIG {
		return abi.NoPermission // until the client subscribes to an instance
	}
	a, count := o.card.arch, p.Get("grInfoListSize")
	gpcs, tpcsPerGPC := o.card.geometry()
	return answer(m.user(p.Get("grInfoList"), 8*count), count, map[uint32]uint32{
		abi.GRSMVersion: a.SMVersions[0], abi.GRWarpsPerSM: a.ThreadsPerSM / 32,
		abi.GRGPCs: gpcs, abi.GRTPCsPerGPC: tpcsPerGPC, abi.GRSMsPerTPC: smsPerTPC,
	})
}

func (m *Model) fbInfo(o *object, p abi.Message) abi.Status {
	c := o.card
	return answer(p.Field("fbInfoList"), p.Get("fbInfoListSize"), map[uint32]uint32{
		abi.FBHeapKiB: uint32(c.VideoBytes >> 10), abi.FBFreeKiB: uint32((c.VideoBytes - c.videoInUse) >> 10),
	})
}

func (m *Model) token(o *object, p abi.Message) abi.Status {
	c := o.channel
	if len(c.classes) == 0 {
		return abi.BadState // an engine object is what puts a channel on a runlist
	}
	p.Set("workSubmitToken", uint64(c.token))
	c.notify(1, c.token)
	return abi.OK
}

func (m *Model) schedule(o *object, p abi.Message) abi.Status {
	channels := o.children(kindChannel)
	if slices.ContainsFunc(channels, func(c *object) bool { return c.channel.space.external && !c.channel.registered }) {
		return abi.BadState
	}
	for _, c := range channels {
		if p.Get("bEnable") != 0 {
			c.channel.start()
		} else {
			c.channel.stop()
		}
	}
	return abi.OK
}
