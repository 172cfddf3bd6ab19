package push

import (
	"encoding/binary"
	"slices"
	"testing"
)

func TestWords(t *testing.T) {
	var empty Buffer
	for name, c := range map[string]struct {
		got  Buffer
		want []uint32
	}{
		"bind": {empty.BindCompute(0xC7C0, 0x7294<<32, 0x7293<<32),
			[]uint32{0x20012000, 0xC7C0, 0x200220A8, 0x7294, 0, 0x200221EC, 0x7293, 0}},
		"local":      {empty.SetLocalMemory(4<<32, 0x8000), []uint32{0x200221E4, 4, 0, 0x200320B9, 0, 0x8000, 0xFF}},
		"invalidate": {empty.Invalidate(), []uint32{0x200125A6, 0x1011, 0x200120A6, 0}},
		"launch":     {empty.Launch(0x8_0300_0100, InvalidateCopySchedule), []uint32{0x200120AD, 0x8030001, 0x200120B0, 3, 0x20012044, 0}},
		"release":    {empty.Release(0x8_0500_0010, 7<<32|6), []uint32{0x20050017, 0x5000010, 8, 6, 7, 0x03100001}},
		"copy": {empty.Copy(9<<32|1, 8<<32|2, 100, 8<<32|32, 5),
			[]uint32{0x20048100, 8, 2, 9, 1, 0x20018106, 100, 0x20038090, 8, 32, 5, 0x200180C0, 0x18E}},
	} {
		if want, _ := binary.Append(nil, binary.LittleEndian, c.want); !slices.Equal(c.got, want) {
			t.Errorf("%s is %x, want %x", name, c.got, want)
		}
	}
}

func TestWalk(t *testing.T) {
	b := Buffer(nil).Methods(SubCopy, CopyFrom, 10, 11).Methods(SubCompute, WaitForIdle, 12)
	var got [][3]uint32
	note := func(subchannel, method, data uint32) error {
		got = append(got, [3]uint32{subchannel, method, data})
		return nil
	}
	if err := b.Walk(note); err != nil || !slices.Equal(got, [][3]uint32{{4, 0x400, 10}, {4, 0x404, 11}, {1, 0x110, 12}}) {
		t.Errorf("got %x, %v", got, err)
	}
	if b[:8].Walk(note) == nil || b[4:].Walk(note) == nil {
		t.Error("a cut segment was accepted")
	}
}

func TestEntry(t *testing.T) {
	e := EntryFor(0xFF_0400_1000, 24)
	if e != 0x18FF_0400_1000 || e.Address() != 0xFF_0400_1000 || e.Bytes() != 24 {
		t.Errorf("entry %#x has %d bytes at %#x", uint64(e), e.Bytes(), e.Address())
	}
}
