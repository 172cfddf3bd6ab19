// Package push encodes and decodes a channel's commands: the methods in a push buffer, and the
// GPFIFO entries that point at them.
package push

import (
	"encoding/binary"
	"fmt"
)

// Subchannels. The channel itself handles the methods below FirstEngineMethod on any of them.
const (
	SubHost    = 0
	SubCompute = 1
	SubCopy    = 4

	FirstEngineMethod = 0x100
)

// Methods of the channel. An address takes two methods: here low then high, in engines high then low.
const (
	SetObject        = 0x000
	SemaphoreAddress = 0x05C
	SemaphorePayload = 0x064
	SemaphoreExecute = 0x06C
)

// Methods of the compute classes.
const (
	WaitForIdle      = 0x110
	InvalidateQMDs   = 0x298
	SharedWindow     = 0x2A0
	SendQMD          = 0x2B4
	ScheduleQMD      = 0x2C0
	LocalPerTPC      = 0x2E4 // then the most SMs
	LocalMemory      = 0x790
	LocalWindow      = 0x7B0
	InvalidateCaches = 0x1698
)

// Methods of the copy classes.
const (
	CopySemaphore = 0x240
	CopyPayload   = 0x248
	CopyLaunch    = 0x300
	CopyFrom      = 0x400
	CopyTo        = 0x408
	CopyBytes     = 0x418
)

// Data words.
const (
	// Of SemaphoreExecute.
	Release     = 1
	AfterIdle   = 1 << 20
	Payload64   = 1 << 24
	Timestamped = 1 << 25

	// Of ScheduleQMD.
	InvalidateCopySchedule = 3
	PrefetchSchedule       = 9

	// AllCaches of InvalidateCaches: instruction, data and constant.
	AllCaches = 0x1011

	// Of CopyLaunch.
	CopyLinear  = 2 | 1<<7 | 1<<8 // not pipelined, with both sides in pitch layout
	CopyFlush   = 1 << 2
	CopyRelease = 1 << 3 // one word

	allSMs = 0xFF
	// rising marks a header whose data go to consecutive methods.
	rising = 1 << 29
)

// Buffer is a segment of a push buffer. Each method appends, as the built-in append does.
type Buffer []byte

// Methods sends data to consecutive methods.
func (b Buffer) Methods(subchannel, first uint32, data ...uint32) Buffer {
	b = binary.LittleEndian.AppendUint32(b, rising|uint32(len(data))<<16|subchannel<<13|first>>2)
	for _, word := range data {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	return b
}

func high(v uint64) uint32 { return uint32(v >> 32) }

// BindCompute puts the compute class on its subchannel, and places the two generic windows.
func (b Buffer) BindCompute(class uint32, sharedWindow, localWindow uint64) Buffer {
	return b.Methods(SubCompute, SetObject, class).
		Methods(SubCompute, SharedWindow, high(sharedWindow), uint32(sharedWindow)).
		Methods(SubCompute, LocalWindow, high(localWindow), uint32(localWindow))
}

// SetLocalMemory says where threads' stacks live.
func (b Buffer) SetLocalMemory(address, bytesPerTPC uint64) Buffer {
	return b.Methods(SubCompute, LocalMemory, high(address), uint32(address)).
		Methods(SubCompute, LocalPerTPC, high(bytesPerTPC), uint32(bytesPerTPC), allSMs)
}

// Invalidate makes the card forget the code, constants and QMDs that the CPU may have rewritten.
func (b Buffer) Invalidate() Buffer {
	return b.Methods(SubCompute, InvalidateCaches, AllCaches).Methods(SubCompute, InvalidateQMDs, 0)
}

// Launch runs the QMD at an address, and holds back what follows until its kernel has ended.
func (b Buffer) Launch(qmd uint64, action uint32) Buffer {
	return b.Methods(SubCompute, SendQMD, uint32(qmd>>8)).Methods(SubCompute, ScheduleQMD, action).
		Methods(SubCompute, WaitForIdle, 0)
}

// Release writes the payload and then the card's time in nanoseconds, 8 bytes each, once all earlier work has ended.
func (b Buffer) Release(address, payload uint64) Buffer {
	return b.release(address, payload, AfterIdle)
}

// Stamp writes a payload of zero and the card's time at once, without the cost of waiting for idle.
func (b Buffer) Stamp(address uint64) Buffer { return b.release(address, 0, 0) }

func (b Buffer) release(address, payload uint64, flags uint32) Buffer {
	return b.Methods(SubHost, SemaphoreAddress, uint32(address), high(address), uint32(payload), high(payload),
		Release|Payload64|Timestamped|flags)
}

// Copy moves bytes with the copy engine, which then writes a 32-bit payload to a semaphore.
func (b Buffer) Copy(to, from uint64, bytes uint32, semaphore uint64, payload uint32) Buffer {
	return b.Methods(SubCopy, CopyFrom, high(from), uint32(from), high(to), uint32(to)).
		Methods(SubCopy, CopyBytes, bytes).
		Methods(SubCopy, CopySemaphore, high(semaphore), uint32(semaphore), payload).
		Methods(SubCopy, CopyLaunch, CopyLinear|CopyFlush|CopyRelease)
}

// Walk calls visit for each method of a segment in turn, and stops at the first error.
func (b Buffer) Walk(visit func(subchannel, method, data uint32) error) error {
	for len(b) >= 4 {
		header := binary.LittleEndian.Uint32(b)
		count := int(header >> 16 & 0x1FFF)
		if header>>29 != rising>>29 || len(b) < 4+4*count {
			return fmt.Errorf("method header %#08x is of an unknown form, or runs past its segment", header)
		}
		for i := range count {
			if err := visit(header>>13&7, (header&0xFFF+uint32(i))<<2, binary.LittleEndian.Uint32(b[4+4*i:])); err != nil {
				return err
			}
		}
		b = b[4+4*count:]
	}
	return nil
}

// Entry is one entry of the GPFIFO: where a segment lies, and its length.
type Entry uint64

// EntryFor points at a segment. A certified arena plan keeps address and length within their fields.
func EntryFor(address uint64, bytes int) Entry { return Entry(address | uint64(bytes/4)<<42) }

// Address is where the segment starts.
func (e Entry) Address() uint64 { return uint64(e) & (1<<40 - 4) }

// Bytes is the segment's length.
func (e Entry) Bytes() uint64 { return uint64(e) >> 42 & (1<<21 - 1) * 4 }
