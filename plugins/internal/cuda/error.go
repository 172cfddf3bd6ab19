package cuda

import "fmt"

// Error is a call that the CUDA driver refused.
type Error struct {
	Function string
	Code     int32
}

const codeNotReady = 600

var causes = map[int32]string{
	1:   "invalid value",
	2:   "out of video memory",
	34:  "the library is the toolkit's stub; put the driver's libcuda.so.1 first on the search path",
	46:  "the card is busy, or its compute mode allows no further process",
	100: "no card is visible; check CUDA_VISIBLE_DEVICES",
	200: "the driver cannot read the cubin; it may come from a newer toolkit",
	209: "the code is not for this card's architecture",
	214: "uncorrectable ECC error; the card needs a reset",
	220: "uncorrectable NVLink error; the card needs a reset",
	226: "contained memory error on the card; try again",
	500: "no such kernel",
	700: "a kernel used an illegal address",
	701: "the launch needs more registers or shared memory than a block can have",
	702: "a kernel timed out",
	710: "a kernel's assertion failed",
	715: "a kernel ran an illegal instruction",
	716: "a kernel used a misaligned address",
	719: "a kernel faulted",
	802: "the system is not ready; check that the fabric manager runs",
	803: "the library and the kernel driver differ in version; reboot, or reinstall the driver",
}

func (e *Error) Error() string {
	if cause, ok := causes[e.Code]; ok {
		return fmt.Sprintf("%s: %s (CUDA error %d)", e.Function, cause, e.Code)
	}
	return fmt.Sprintf("%s: CUDA error %d", e.Function, e.Code)
}
