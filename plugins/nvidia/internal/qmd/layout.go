package qmd

// bits is an inclusive range of bits, high first as in NVIDIA's headers. The zero value is a field
// that a version lacks.
type bits struct{ high, low uint }

// scaled is a field that holds its value shifted right.
type scaled struct {
	bits
	shift uint
}

// layout is one QMD version. Addresses run on from their lower field into the upper one.
type layout struct {
	bytes int

	major, kind, group, word         bits
	globalCaching, membar, callLimit bits
	invalidateData                   bits // texture header, sampler, texture data, shader data

	grid, block         [3]bits
	registers, barriers bits
	program             scaled
	shared, local       scaled
	carveOut            [3]bits // least, target, most

	// Bank 0's fields. Later banks' flags lie flagStride bits on, and their other fields 64.
	bankValid, bankInvalidate bits
	flagStride                uint
	bankAddress, bankSize     scaled
}

var layouts = map[int]*layout{
	3: {
		bytes: 256,
		major: bits{583, 580}, group: bits{133, 128}, word: bits{1663, 1656},
		globalCaching: bits{134, 134}, membar: bits{369, 368}, callLimit: bits{378, 378}, invalidateData: bits{189, 186},
		grid:      [3]bits{{415, 384}, {431, 416}, {463, 448}},
		block:     [3]bits{{607, 592}, {623, 608}, {639, 624}},
		registers: bits{656, 648}, barriers: bits{767, 763},
		program: scaled{bits{1584, 1536}, 0}, shared: scaled{bits{561, 544}, 0}, local: scaled{bits{1623, 1600}, 0},
		carveOut:  [3]bits{{567, 562}, {662, 657}, {574, 569}},
		bankValid: bits{640, 640}, flagStride: 1, bankInvalidate: bits{1074, 1074},
		bankAddress: scaled{bits{1072, 1024}, 0}, bankSize: scaled{bits{1087, 1075}, 4},
	},
	4: {
		bytes: 384,
		major: bits{583, 580}, kind: bits{25, 23}, group: bits{21, 16}, word: bits{543, 536},
		membar: bits{1137, 1136}, callLimit: bits{568, 568}, invalidateData: bits{605, 602},
		grid:      [3]bits{{1055, 1024}, {1071, 1056}, {1103, 1088}},
		block:     [3]bits{{1167, 1152}, {1183, 1168}, {1199, 1184}},
		registers: bits{1208, 1200}, barriers: bits{1215, 1211},
		program: scaled{bits{1272, 1216}, 0}, shared: scaled{bits{601, 584}, 0}, local: scaled{bits{567, 544}, 0},
		carveOut:  [3]bits{{613, 608}, {625, 620}, {619, 614}},
		bankValid: bits{416, 416}, flagStride: 4, bankInvalidate: bits{419, 419},
		bankAddress: scaled{bits{1586, 1536}, 6}, bankSize: scaled{bits{1599, 1587}, 4},
	},
	5: {
		bytes: 384,
		major: bits{471, 468}, kind: bits{153, 151}, group: bits{149, 144}, word: bits{455, 448},
		membar: bits{625, 624}, callLimit: bits{456, 456}, invalidateData: bits{475, 472},
		grid:      [3]bits{{1279, 1248}, {1295, 1280}, {1327, 1312}},
		block:     [3]bits{{1103, 1088}, {1119, 1104}, {1127, 1120}},
		registers: bits{1136, 1128}, barriers: bits{1141, 1137},
		program: scaled{bits{1076, 1024}, 4}, shared: scaled{bits{1162, 1152}, 7}, local: scaled{bits{1215, 1200}, 4},
		carveOut:  [3]bits{{1168, 1163}, {1180, 1175}, {1174, 1169}},
		bankValid: bits{1856, 1856}, flagStride: 4, bankInvalidate: bits{1859, 1859},
		bankAddress: scaled{bits{1394, 1344}, 6}, bankSize: scaled{bits{1407, 1395}, 4},
	},
}

func (b bits) absent() bool { return b == bits{} }

func (b bits) plus(n uint) bits { return bits{b.high + n, b.low + n} }

func (b bits) limit() uint64 { return 1<<(b.high-b.low+1) - 1 }

// No field spans more than eight bytes, so one word holds it at any bit offset.

func (b bits) put(to []byte, value uint64) {
	value <<= b.low % 8
	for i := b.low / 8; i <= b.high/8; i++ {
		to[i] |= byte(value)
		value >>= 8
	}
}

func (b bits) get(from []byte) uint64 {
	var value uint64
	for i := b.low / 8; i <= b.high/8; i++ {
		value |= uint64(from[i]) << (8 * (i - b.low/8))
	}
	return value >> (b.low % 8) & b.limit()
}
