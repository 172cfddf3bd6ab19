#include "textflag.h"

// func fencedStore(at *uint32, value uint32)
TEXT ·fencedStore(SB), NOSPLIT, $0-12
	MOVD  at+0(FP), R0
	MOVWU value+8(FP), R1
	DSB   $15 // full system: the card is outside the inner shareable domain
	MOVW  R1, (R0)
	RET
