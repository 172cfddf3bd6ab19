package sass

// row describes a family of encodings.
//
// modifiers are "[label=]BITS:NAME,NAME,…", in the order in which they are written.
// "_" is the default, "(NAME)" a default with a name, and "?" no valid choice. A
// word without bits is always there. Lower-case words name commonModifiers.
//
// operands are roles, in the order in which they are written:
//
//	d        destination           u v      predicate results, at bits 81 and 84
//	a b c    sources               p q r    predicate sources, at bits 87, 77 and 68
//	i j      small numbers         m        memory: g global, s shared or local, k constant
//	t        branch target         x n      special register, convergence barrier
//
// Before the role, "-" allows negation, "~" inversion, "|" an absolute value, "h"
// a swizzle, "B" or "H" the choice of a byte or half, and "?" lets PT go unwritten.
// After it, "=KIND", "@BITS" and "/BIT" override its kind, its place and that of its
// negation, and "*N" or "*label" give its width in registers.
type row struct {
	name      string
	opcode    uint64
	shapes    string // values of opcode bits 9 to 11, which pick the kinds of b and c; empty if opcode is whole
	high      uint64 // fixed bits of the high word
	modifiers string
	operands  string
	traits    trait
}

type trait uint

const (
	single  trait = 1 << iota // immediates are float32
	double                    // immediates are the high half of a float64
	half                      // immediates are two float16, as operands i and j
	brain                     // immediates are two bfloat16
	twinned                   // the uniform datapath has it too, as "U"+name
	uniform                   // on the uniform datapath
	// An instruction in one of these queues takes a varying time, and needs scoreboards.
	viaGlobal
	viaShared
	viaConstant
	viaSpecial
	viaMath
	viaDouble
	on86
	on90
	on121

	queues  = viaGlobal | viaShared | viaConstant | viaSpecial | viaMath | viaDouble
	from90  = on90 | on121
	until90 = on86 | on90
)

// shortOffset is the last bit of an address's offset, which some forms take for their opcode.
const shortOffset = 1 << 63

var architectureTraits = map[int]trait{86: on86, 90: on90, 121: on121}

var commonModifiers = map[string]string{
	"sign":     "73:U32,(S32)",
	"ftz":      "80:_,FTZ",
	"sat":      "77:_,SAT",
	"round":    "round=78-79:(RN),RM,RP,RZ",
	"integral": "round=78-79:(RN),FLOOR,CEIL,TRUNC",
	"icompare": "compare=76-78:F,LT,EQ,LE,GT,NE,GE,T",
	"fcompare": "compare=76-79:F,LT,EQ,LE,GT,NE,GE,NUM,NAN,LTU,EQU,LEU,GTU,NEU,GEU,T",
	"combine":  "combine=74-75:AND,OR,XOR",
	"size":     "size=73-75:U8,S8,U16,S16,(32),64,128",
	"size64":   "size=73-75:U8,S8,U16,S16,(32),64",
	"evict":    "84-86:EF,_,EL,LU,EU,NA",
	"ahead":    "68-69:_,LTC64B,LTC128B,LTC256B",
	"loading":  "77-80:_,?,?,?,CONSTANT,STRONG.SM,?,STRONG.GPU,?,?,STRONG.SYS",
	"order":    "77-80:_,?,?,?,?,STRONG.SM,?,STRONG.GPU,?,?,STRONG.SYS",
	"atomic":   "op=87-90:ADD,MIN,MAX,INC,DEC,AND,OR,XOR,EXCH",
	"reduce":   "op=87-89:ADD,MIN,MAX,INC,DEC,AND,OR,XOR",
	"atom86":   "size=73-75:(U32),S32,64,F32.FTZ.RN,F16x2.RN,S64,F64.RN",
	"atom90":   "size=73-75:(U32),S32,64,S64",
	"atomreal": "size=73-76:?,?,?,?,?,?,?,?,?,F32.FTZ.RN,?,?,?,?,?,F64.RN",
	"hcombine": "combine=69-70:AND,OR,XOR",
	"nesting":  "72-73:_,RELIABLE,RECONVERGENT",
	"lanes":    "op=58-59:IDX,UP,DOWN,BFLY",
}

var table = []row{
	// Moves.
	{"MOV", 0x002, "1456", 0xf00, "", "d b", 0},
	{"MOV", 0x002, "16", 0x10f00, "64", "d*2 b*2", on121},
	{"MOV", 0x402, "", 0x10f00, "64", "d*2 b=I@24-87*2", on121},
	{"UMOV", 0x882, "", 0, "", "d b=I@32-63", uniform},
	{"UMOV", 0xc82, "", 0x8000000, "", "d b=UR@32", uniform},
	{"UMOV", 0xc82, "", 0x8010000, "64", "d*2 b=UR@32*2", uniform | on121},
	{"UMOV", 0x482, "", 0x8000000, "64", "d*2 b=I@24-87*2", uniform | on121},
	{"SEL", 0x007, "1456", 0, "", "d a b p", twinned},
	{"SEL", 0x407, "", 0, "64", "d*2 a*2 b=N@32-64*2 p", on121},
	{"SEL", 0x607, "", 0, "64", "d*2 a*2 b=R@32*2 p", on121},
	{"SEL", 0xe07, "", 0x8000000, "64", "d*2 a*2 b=UR@32*2 p", on121},
	{"USEL", 0x487, "", 0x8000000, "64", "d*2 a*2 b=N@32-64*2 p", uniform | on121},
	{"PRMT", 0x016, "1456", 0, "", "d a b c", twinned},
	{"PRMT", 0x016, "237", 0, "", "d a b c", 0},
	{"PRMT", 0x016, "1234567", 0, "72-73:?,F4E,B4E", "d a b c", 0},
	{"S2R", 0x919, "", 0, "", "d x", viaSpecial},
	{"S2UR", 0x9c3, "", 0, "", "d x", uniform | viaSpecial},
	{"CS2R", 0x805, "", 0, "size=80:32,(64)", "d*size x", 0},
	{"CS2UR", 0x8cb, "", 0, "size=80:32,(64)", "d*size x", uniform | on121},
	{"R2UR", 0x3c2, "", 0, "", "?u d=UR a", viaMath | on86},
	{"R2UR", 0x2ca, "", 0, "", "?u d=UR a", from90},
	{"P2R", 0x803, "", 0, "", "d w=PR a b=I@32-63", 0},
	{"R2P", 0x804, "", 0, "", "w=PR a b=I@32-63", 0},

	// Integers.
	{"IADD3", 0x010, "1456", 0x781e000, "", "d ?u ?v -a -b -c", twinned},
	{"IADD3", 0x010, "1456", 0x400, "X", "d ?u ?v ~a ~b ~c p q", twinned},
	{"UIADD3", 0x097, "14", 0xf81e000, "64", "d*2 ?u ?v -a*2 -b*2 -c*2", uniform | on121},
	{"IADD", 0x035, "146", 0x7800000, "size=73:(32),64", "d*size ?u -a*size -b*size", on121},
	{"IADD", 0x035, "146", 0x400, "size=73:(32),64 X", "d*size ?u ~a*size ~b*size p", on121},
	{"VIADD", 0x036, "456", 0, "", "d a -b", on90},
	{"VIADD", 0x036, "46", 0, "32", "d a -b", on121},
	{"IMAD", 0x024, "1234567", 0x78e0000, "sign", "d a b -c", twinned},
	{"IMAD", 0x024, "1234567", 0xe0400, "sign X", "d a b ~c p", twinned},
	{"IMAD", 0x025, "134567", 0x7800000, "WIDE sign", "d*2 ?u a b -c*2", twinned},
	{"IMAD", 0x025, "134567", 0x400, "WIDE sign X", "d*2 ?u a b ~c*2 p", twinned},
	{"IMAD", 0x027, "134567", 0x7800000, "HI sign", "d ?u a b -c*2", 0},
	{"LEA", 0x011, "1456", 0x78000ff, "", "d ?u -a -b i@75-79", twinned},
	{"LEA", 0x011, "1456", 0x7810000, "HI", "d ?u -a -b c i@75-79", twinned},
	{"LEA", 0x011, "2", 0x7810000, "HI", "d ?u -a b c i@75-79", twinned},
	{"LEA", 0x011, "1456", 0x4ff, "X", "d ?u ~a ~b i@75-79 p", twinned},
	{"LEA", 0x011, "1456", 0x10400, "HI X", "d ?u ~a ~b c i@75-79 p", twinned},
	{"LEA", 0x011, "2", 0x10400, "HI X", "d ?u ~a b c i@75-79 p", twinned},
	{"LEA", 0x011, "1456", 0x78102ff, "HI SX32", "d ?u -a -b i@75-79", twinned},
	{"LEA", 0x011, "1456", 0x106ff, "HI X SX32", "d ?u ~a ~b i@75-79 p", twinned},
	{"LOP3", 0x012, "1456", 0, "LUT", "?u d a b c i@72-79 p", twinned},
	{"SHF", 0x019, "1234567", 0, "76:L,R 75:_,W 73-74:S64,U64,S32,U32 80:_,HI", "d a b c", twinned},
	{"SGXT", 0x01a, "1456", 0, "sign", "d a b", twinned},
	{"BMSK", 0x01b, "1456", 0, "", "d a b", twinned},
	{"IABS", 0x013, "1456", 0, "", "d b", 0},
	{"IMNMX", 0x017, "1456", 0, "sign", "d a b p", until90},
	{"IMNMX", 0x017, "146", 0x400, "73:U64,S64", "u v d*2 a*2 b*2 p q", on121},
	{"UIMNMX", 0x085, "14", 0x8000400, "73:U64,S64", "u v d*2 a*2 b*2 p q", uniform | on121},
	{"VIMNMX", 0x048, "1456", 0x7e0000, "72-73:U32,(S32),U16x2,S16x2 76:_,RELU", "d a b p", on90},
	{"VIMNMX", 0x048, "146", 0x7e0000, "72-73:U32,S32,U16x2,S16x2 76:_,RELU", "d a b p", on121},
	{"UVIMNMX", 0x04a, "14", 0x87e0000, "72:U32,S32", "d a b p", uniform | on121},
	{"VIADDMNMX", 0x046, "1234567", 0, "72:U32,(S32)", "d a -b c p", on90},
	{"VIMNMX3", 0x00f, "1456", 0, "72:U32,(S32)", "d a b c p", on90},
	{"ISETP", 0x00c, "1456", 0x70, "icompare sign combine", "u v a b p", twinned},
	{"ISETP", 0x00c, "1456", 0x100, "icompare sign combine EX", "u v a b p r", twinned},
	{"ISETP", 0x00c, "146", 0x10070, "icompare 73:U64,S64 combine", "u v a*2 b*2 p", twinned | on121},
	{"PLOP3", 0x81c, "", 0, "LUT", "u v p q r i@64-66+72-76 j@16-23", 0},
	{"PLOP3", 0x81c, "", 0x8, "LUT", "u v p q r=UP i@64-66+72-76 j@16-23", 0},
	{"UPLOP3", 0x89c, "", 0, "LUT", "u v p q r i@64-66+72-76 j@16-23", uniform},
	{"IDP", 0x026, "156", 0, "4A first=73:U8,S8 second=74:U8,S8", "d a b c", 0},
	{"IDP", 0x026, "156", 0x1000, "2A 77:LO,HI first=73:U16,S16 second=74:U8,S8", "d a b c", 0},
	{"VABSDIFF", 0x014, "1234567", 0xe0000, "sign", "d a b c", until90},
	{"VABSDIFF4", 0x015, "1234567", 0xe0000, "U8 75:_,ACC", "d a b c", until90},
	{"POPC", 0x109, "1456", 0, "", "d ~b", viaMath},
	{"BREV", 0x101, "1456", 0, "", "d b", viaMath},
	{"FLO", 0x100, "1456", 0xe0000, "sign 74:_,SH", "d ~b", viaMath},
	{"UPOPC", 0x0bf, "1", 0x8000000, "", "d ~b", uniform},
	{"UBREV", 0x0be, "1", 0x8000000, "", "d b", uniform},
	{"UFLO", 0x0bd, "1", 0x80e0000, "sign 74:_,SH", "d ~b", uniform},

	// Floating point.
	{"FADD", 0x021, "1237", 0, "ftz round sat", "d -|a -|b", single},
	{"FMUL", 0x020, "1456", 0, "ftz scale=84-86:?,D8,D4,D2,_,M2,M4,M8 round sat", "d -|a -|b", single},
	{"FFMA", 0x023, "1234567", 0, "ftz round sat", "d -|a -|b -|c", single},
	{"FMNMX", 0x009, "1456", 0, "ftz 81:_,NAN", "d -|a -|b p", single},
	{"FSEL", 0x008, "1456", 0, "ftz", "d -|a -|b p", single},
	{"FSET", 0x00a, "1456", 0, "BF fcompare ftz combine", "d -|a -|b p", single},
	{"FSETP", 0x00b, "1456", 0, "fcompare ftz combine", "u v -|a -|b p", single},
	{"FCHK", 0x102, "1456", 0, "", "u -|a -|b", single | viaMath},
	{"MUFU", 0x108, "1456", 0, "op=74-77:COS,SIN,EX2,LG2,RCP,RSQ,?,?,SQRT,TANH", "d -|b", single | viaMath},
	{"MUFU", 0x108, "1456", 0x1800, "op=74:RCP64H,RSQ64H", "d -|b", double | viaMath},
	{"MUFU", 0x108, "1", 0x200, "op=74-77:?,?,EX2,?,?,?,?,?,?,TANH F16", "d -|Hb", viaMath | on86},
	{"MUFU", 0x108, "1", 0x100, "op=74-77:?,?,EX2,?,?,?,?,?,?,TANH F16", "d -|Hb", viaMath | from90},
	{"UFADD", 0x054, "2", 0x8000000, "ftz round sat", "d -|a b", single | uniform | on121},
	{"UFADD", 0x254, "", 0x8000000, "ftz round sat", "d -|a -|c=UR@64", single | uniform | on121},
	{"UFMUL", 0x056, "14", 0x8400000, "ftz round sat", "d -|a -|b", single | uniform | on121},
	{"UFFMA", 0x055, "124", 0x8000000, "ftz round sat", "d -|a -|b -|c", single | uniform | on121},
	{"UFSETP", 0x053, "14", 0x8000000, "fcompare ftz combine", "u v -|a -|b p", single | uniform | on121},
	{"UFSEL", 0x051, "14", 0x8000000, "ftz", "d -|a -|b p", single | uniform | on121},
	{"DADD", 0x029, "1237", 0, "round", "d*2 -|a*2 -|c*2", double | viaDouble},
	{"DMUL", 0x028, "1456", 0, "round", "d*2 -|a*2 -|b*2", double | viaDouble},
	{"DFMA", 0x02b, "1234567", 0, "round", "d*2 -|a*2 -|b*2 -|c*2", double | viaDouble},
	{"DSETP", 0x02a, "1237", 0, "compare=76-79:MIN,LT,EQ,LE,GT,NE,GE,NUM,NAN,LTU,EQU,LEU,GTU,NEU,GEU,MAX combine",
		"u v -|a*2 -|b*2 p", double | viaDouble},
	{"HADD2", 0x030, "1237", 0, "sat", "d -|ha -|hb", half},
	{"HADD2", 0x030, "137", 0x4000, "F32", "d -ha -|hb", half},
	{"HMUL2", 0x032, "1456", 0, "sat", "d -|ha -|hb", half},
	{"HFMA2", 0x031, "1234567", 0, "sat", "d -|ha -|hb -|hc", half},
	{"HFMA2", 0x031, "1234567", 0x3808000, "RELU", "d -|ha -|hb -|hc", half},
	{"HFMA2", 0x035, "1234567", 0, "MMA sat", "d -|a -|b -|c", half | until90},
	{"HFMA2", 0x035, "1234567", 0x3808000, "MMA RELU", "d -|a -|b -|c", half | until90},
	{"HMNMX2", 0x040, "1456", 0, "81:_,NAN", "d -|ha -|hb p", half},
	{"HSET2", 0x033, "1237", 0, "71:_,BF fcompare hcombine", "d -|ha -|hb p", half},
	{"HSETP2", 0x034, "1237", 0, "fcompare hcombine", "u v -|ha -|hb p", half},
	{"HADD2", 0x030, "1237", 0x200000, "BF16_V2", "d -|ha -|hb", brain | from90},
	{"HMUL2", 0x032, "1456", 0x200000, "BF16_V2", "d -|ha -|hb", brain | from90},
	{"HFMA2", 0x031, "1234567", 0x200000, "BF16_V2", "d -|ha -|hb -|hc", brain},
	{"HFMA2", 0x031, "1234567", 0x3a08000, "BF16_V2 RELU", "d -|ha -|hb -|hc", brain},
	{"HFMA2", 0x035, "1234567", 0x200000, "MMA BF16_V2", "d -|a -|b -|c", brain | on90},
	{"HMNMX2", 0x040, "1456", 0x200000, "BF16_V2 81:_,NAN", "d -|ha -|hb p", brain},

	// Conversions.
	{"I2F", 0x106, "1456", 0x200000, "75-76:?,F16,(F32) from=74:U32,(S32) round", "d b", viaMath},
	{"I2F", 0x106, "156", 0x100000, "75-76:?,F16,(F32) from=74:U16,S16 round", "d Hb", viaMath},
	{"I2F", 0x106, "156", 0, "75-76:?,F16,(F32) from=74:U8,S8 round", "d Bb", viaMath},
	{"I2F", 0x112, "1456", 0, "75-76:?,F16,(F32) from=74+84-85:?,?,?,?,?,?,U64,S64 round", "d b*2", viaMath},
	{"I2F", 0x112, "1456", 0x1800, "F64 from=74+84-85:?,?,?,?,U32,(S32),U64,S64 round", "d*2 b*from", viaMath},
	{"I2F", 0x112, "156", 0x101800, "F64 from=74:U16,S16 round", "d*2 Hb", viaMath},
	{"I2F", 0x112, "156", 0x1800, "F64 from=74:U8,S8 round", "d*2 Bb", viaMath},
	{"I2FP", 0x045, "1456", 0x201000, "F32 from=74:U32,S32 round=78-79:(RN),?,?,RZ", "d b", 0},
	{"UI2F", 0x05a, "14", 0x8201000, "from=74:U32,(S32) round", "d b", uniform | on121},
	{"UI2F", 0x05a, "1", 0x8101000, "from=74:U16,S16 round", "d Hb", uniform | on121},
	{"UI2F", 0x05a, "1", 0x8001000, "from=74:U8,S8 round", "d Bb", uniform | on121},
	{"UI2FP", 0x05e, "14", 0x8201000, "F32 from=74:U32,S32 round=78-79:(RN),?,?,RZ", "d b", uniform | on121},
	{"F2I", 0x105, "1456", 0x200000, "ftz to=72+75-76:U8,S8,U16,S16,U32,(S32) integral 77:_,NTZ", "d -|b", single | viaMath},
	{"F2I", 0x105, "1", 0x100000, "to=72+75-76:U8,S8,U16,S16,U32,(S32) F16 integral 77:_,NTZ", "d -|Hb", viaMath},
	{"F2I", 0x111, "1", 0x100000, "to=72+75-76:?,?,?,?,?,?,U64,S64 F16 integral 77:_,NTZ", "d*2 -|Hb", viaMath},
	{"F2IP", 0x243, "", 0x400, "to=76:U8,S8 F32 round=78-79:(RN),?,?,TRUNC NTZ", "d a b=R@32 c=R@64", 0},
	{"F2I", 0x111, "1456", 0x200000, "ftz to=72+75-76:?,?,?,?,?,?,U64,S64 integral 77:_,NTZ", "d*2 -|b", single | viaMath},
	{"F2I", 0x111, "1456", 0x300000, "to=72+75-76:?,?,?,?,U32,(S32),U64,S64 F64 integral", "d*to -|b*2", double | viaMath},
	{"F2F", 0x110, "1456", 0x201800, "ftz F64 F32", "d*2 -|b", single | viaMath},
	{"F2F", 0x110, "1456", 0x301000, "ftz F32 F64 round", "d -|b*2", double | viaMath},
	{"F2F", 0x104, "1456", 0x200000, "75-77:?,F16,?,?,BF16 F32 round", "d -|b", single | viaMath},
	{"F2F", 0x110, "1456", 0x300800, "F16 F64 round", "d -|b*2", double | viaMath},
	{"FRND", 0x107, "1456", 0x201000, "ftz integral", "d -|b", single | viaMath},
	{"FRND", 0x107, "1", 0x100800, "F16 integral", "d -|Hb", viaMath},
	{"FRND", 0x113, "1456", 0x301800, "F64 integral", "d*2 -|b*2", double | viaMath},
	{"F2FP", 0x03e, "1456", 0xff, "76:(F16),BF16 PACK_AB round=79-80:(RN),?,?,RZ", "d a b", single | on86},
	{"F2FP", 0x03e, "1456", 0xff, "76:F16,BF16 F32 PACK_AB round=79-80:(RN),?,?,RZ", "d a b", single | from90},

	// Memory. The first of each pair takes no descriptor.
	{"LDG", 0x381, "", 0xe0100, "E evict ahead size loading", "d*size m=g", viaGlobal},
	{"LDG", 0x981, "", 0xc0e1100, "E evict ahead size loading", "d*size m=g@32", viaGlobal},
	{"STG", 0x386, "", 0x100, "E evict size order", "m=g b=R@32*size", viaGlobal},
	{"STG", 0x986, "", 0xc001100, "E evict size order", "m=g@64 b=R@32*size", viaGlobal},
	{"LD", 0x980, "", 0xc001100, "E evict size order", "d*size m=g@32", viaGlobal},
	{"ST", 0x985, "", 0xc001100, "E evict size order", "m=g@64 b=R@32*size", viaGlobal},
	{"LDS", 0x984, "", 0, "size", "d*size m=s", viaShared},
	{"LDS", 0x984, "", 0x8000000, "size", "d*size m=s@32", viaShared},
	{"STS", 0x388, "", 0, "size", "m=s b=R@32*size", viaShared},
	{"STS", 0x988, "", 0x8000000, "size", "m=s@64 b=R@32*size", viaShared},
	{"LDL", 0x983, "", 0, "evict size", "d*size m=s", viaGlobal},
	{"LDL", 0x983, "", 0x8000000, "evict size", "d*size m=s@32", viaGlobal},
	{"STL", 0x387, "", 0, "evict size", "m=s b=R@32*size", viaGlobal},
	{"STL", 0x987, "", 0x8000000, "evict size", "m=s@64 b=R@32*size", viaGlobal},
	{"LDC", 0xb82, "", 0, "size64", "d*size m=k@38-53", viaConstant},
	{"ULDC", 0xab9, "", 0, "size64", "d*size m=C@38-53", uniform | until90},
	{"LDCU", 0x7ac, "", 0x8000000, "size", "d*size m=k@37-53", uniform | viaConstant | on121},
	{"ATOMG", 0x9a8, "", 0x81001c0, "E atomic atom86 order", "u d*size m=g@64 b=R@32*size", viaGlobal | on86},
	{"ATOMG", 0x9a8, "", 0x81001c0, "E atomic atom90 order", "u d*size m=g@64 b=R@32*size", viaGlobal | on90},
	{"ATOMG", 0x9a3, "", 0x81001c0, "E op=87:ADD atomreal order", "u d*size m=g@64 b=R@32*size", viaGlobal | on90},
	{"ATOMG", shortOffset | 0x9a8, "", 0x8101100, "E atomic atom90 order", "u d*size m=g@64 b=R@32*size", viaGlobal | on121},
	{"ATOMG", shortOffset | 0x9a3, "", 0xc100100, "E op=87:ADD atomreal order", "u d*size m=g@64 b=R@32*size", viaGlobal | on121},
	{"ATOM", 0x98a, "", 0x81001c0, "E atomic atom86 order", "u d*size m=g@64 b=R@32*size", viaGlobal | on86},
	{"ATOM", 0x98a, "", 0x81001c0, "E atomic atom90 order", "u d*size m=g@64 b=R@32*size", viaGlobal | on90},
	{"ATOM", shortOffset | 0x98a, "", 0x8101100, "E atomic atom90 order", "u d*size m=g@64 b=R@32*size", viaGlobal | on121},
	{"ATOM", 0x38b, "", 0x100100, "E CAS size=73-74:(U32),?,64 order", "u d*size m=g b=R@32*size c=R@64*size", viaGlobal},
	{"ATOM", 0x9a2, "", 0x81001c0, "E op=87:ADD F16x2.RN order", "u d m=g@64 b=R@32", viaGlobal | on90},
	{"QSPC", 0x3aa, "", 0x100, "E 73-74:G,L,S", "u d m=g", viaGlobal | until90},
	{"ATOMG", 0x3a9, "", 0x100100, "E CAS size=73-74:(U32),?,64 order", "u d*size m=g b=R@32*size c=R@64*size", viaGlobal},
	{"RED", 0x98e, "", 0xc100180, "E reduce atom86 order", "m=g@64 b=R@32*size", viaGlobal | on86},
	{"REDG", 0x98e, "", 0xc100180, "E reduce atom90 order", "m=g@64 b=R@32*size", viaGlobal | on90},
	{"REDG", 0x9a6, "", 0xc100180, "E op=87:ADD atomreal order", "m=g@64 b=R@32*size", viaGlobal | on90},
	{"REDG", 0x98e, "", 0xc120100, "E reduce atom90 order", "m=g@64 b=R@32*size", viaGlobal | on121},
	{"REDG", 0x9a6, "", 0xc120100, "E op=87:ADD atomreal order", "m=g@64 b=R@32*size", viaGlobal | on121},
	{"ATOMS", 0x38c, "", 0, "atomic size=73-74:(U32),S32", "d m=s b=R@32", viaShared},
	{"ATOMS", 0x38c, "", 0x4000400, "EXCH 64", "d*2 m=s b=R@32*2", viaShared},
	{"ATOMS", 0x98c, "", 0x8000000, "atomic size=73-74:(U32),S32", "d m=s@64 b=R@32", viaShared},
	{"ATOMS", 0x98c, "", 0xc000400, "EXCH 64", "d*2 m=s@64 b=R@32*2", viaShared},
	{"ATOMS", 0xf8c, "", 0xd000000, "POPC.INC.32", "d m=s@64", viaShared | on86},
	{"ATOMS", 0xf8c, "", 0xd800000, "POPC.INC.32", "d m=s@64", viaShared | from90},
	{"ATOMS", 0x58d, "", 0x1800000, "CAST.SPIN size=73-74:(U32),?,64", "u m=s b=R@32*size c=R@64*size", viaShared | on121},
	{"ATOMS", 0x38d, "", 0, "87-88:CAS,?,?,CAST.SPIN size=73-74:(U32),?,64", "d*size m=s b=R@32*size c=R@64*size", viaShared},
	{"MEMBAR", 0x992, "", 0, "79-80:SC,ALL 76-78:CTA,SM,GPU,SYS", "", 0},
	{"CCTL", 0xff00098f, "", 0x2000000, "IVALL", "", 0},
	{"ERRBAR", 0x9ab, "", 0, "", "", 0},
	{"CGAERRBAR", 0x5ab, "", 0, "", "", from90},

	// Across a warp or a block.
	{"SHFL", 0x389, "", 0, "lanes", "u d a b=R@32 c=R@64", viaShared},
	{"SHFL", 0x589, "", 0, "lanes", "u d a b=R@32 c=I@40-52", viaShared},
	{"SHFL", 0x989, "", 0, "lanes", "u d a b=I@53-57 c=R@64", viaShared},
	{"SHFL", 0xf89, "", 0, "lanes", "u d a b=I@53-57 c=I@40-52", viaShared},
	{"VOTE", 0x806, "", 0, "op=72-73:ALL,ANY,EQ", "?d u p", 0},
	{"VOTEU", 0x886, "", 0, "op=72-73:ALL,ANY,EQ", "?d=UR u=UP p", 0},
	{"MATCH", 0x3a1, "", 0xe8000, "ANY size=73:_,U64", "d a*size", viaShared},
	{"MATCH", 0x3a1, "", 0, "ALL size=73:_,U64", "?u d a*size", viaShared},
	{"REDUX", 0x3c4, "", 0, "op=78-80:(AND),OR,XOR,SUM,MIN,MAX 73:(U32),S32", "d=UR a", viaShared},
	{"BAR", 0xb1d, "", 0, "SYNC 80:_,DEFER_BLOCKING", "i@54-57", 0},
	{"BAR", 0xb1d, "", 0x4000, "RED op=74-75:POPC,AND,OR 80:_,DEFER_BLOCKING", "i@54-57 p", 0},
	{"B2R", 0x31c, "", 0x4000, "RESULT", "d ?u", viaShared},

	// Control flow.
	{"NOP", 0x918, "", 0, "", "", 0},
	{"EXIT", 0x94d, "", 0, "", "?p", 0},
	{"BRA", 0x947, "", 0, "", "?p t", 0},
	{"BRA", 0x947, "", 0, "32-33:?,U,DIV,CONV", "?p t", 0},
	{"BRA", 0x947, "", 0x8000000, "32-33:?,?,DIV,CONV", "?p ~a=UR/30 t", until90},
	{"BRA", 0x947, "", 0x8000000, "32-33:?,?,DIV,CONV", "?p a=UR t", on121},
	{"BRX", 0x949, "", 0, "", "?p a*2 i=N", 0},
	{"BRXU", 0x958, "", 0x8000000, "", "?p a=UR*2 i=N", 0},
	{"BRA", 0x100000547, "", 0x8000000, "U", "?p q=UP@24 t", on121},
	{"CALL", 0x944, "", 0x400000, "REL NOINC", "?p t", 0},
	{"RET", 0x950, "", 0x400000, "REL NODEC", "?p a*2 t", 0},
	{"BSSY", 0x945, "", 0, "", "?p n t@34-63", until90},
	{"BSSY", 0x945, "", 0, "nesting", "?p n t@34-63", on121},
	{"BSYNC", 0x941, "", 0, "", "?p n", until90},
	{"BSYNC", 0x941, "", 0, "nesting", "?p n", on121},
	{"BREAK", 0x942, "", 0, "", "?p n", until90},
	{"BREAK", 0x942, "", 0, "72:_,RELIABLE", "?p n", on121},
	{"BMOV", 0x355, "", 0, "32 84:_,CLEAR", "d n@24-27", viaShared},
	{"BMOV", 0x356, "", 0, "32", "n@24-27 b=R@32", viaShared},
	{"WARPSYNC", 0x148, "1", 0, "86:_,EXCLUSIVE", "?p b", on86},
	{"WARPSYNC", 0x148, "4", 0, "", "?p b", on86},
	{"WARPSYNC", 0x948, "", 0, "ALL", "?p", from90},
	{"WARPSYNC", 0x348, "", 0, "85:_,EXCLUSIVE", "?p a", from90},
	{"WARPSYNC", 0x348, "", 0x400000, "COLLECTIVE", "?p a t", from90},
	{"ENDCOLLECTIVE", 0x91b, "", 0, "", "?p", from90},
	{"YIELD", 0x946, "", 0, "", "?p", 0},
	{"NANOSLEEP", 0x15d, "14", 0, "", "?p b", 0},
	{"DEPBAR", 0x80000000091a, "", 0, "LE", "i=SB@44-46 j@38-43", 0},
	{"BPT", 0x95c, "", 0x300000, "TRAP", "?i@34-36", 0},
}

// unlisted names opcodes, by their low nine bits, that the table has no row for.
var unlisted = map[uint64]string{
	0x03c: "HMMA", 0x037: "IMMA", 0x03f: "DMMA", 0x03b: "LDSM", 0x1ae: "LDGSTS", 0x1af: "LDGDEPBAR", 0x143: "CALL.ABS",
	0x14e: "LEPC", 0x1aa: "QSPC", 0x160: "TEX", 0x161: "TEX", 0x166: "TLD", 0x167: "TLD", 0x038: "I2I", 0x039: "I2IP",
	0x1f0: "HGMMA", 0x014: "VABSDIFF", 0x015: "VABSDIFF4",
}
