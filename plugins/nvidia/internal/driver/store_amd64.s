#include "textflag.h"

// func fencedStore(at *uint32, value uint32)
TEXT ·fencedStore(SB), NOSPLIT, $0-12
	MOVQ at+0(FP), AX
	MOVL value+8(FP), BX
	MFENCE
	MOVL BX, (AX)
	SFENCE // a write-combined store would otherwise linger
	RET
