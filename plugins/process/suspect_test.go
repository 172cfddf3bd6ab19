package process

import "testing"

func TestOnlyACardsErrorsCastSuspicion(t *testing.T) {
	for log, suspect := range map[string]bool{
		"RuntimeError: CUDA error: uncorrectable ECC error encountered":                 true,
		"RuntimeError: CUDA error: unspecified launch failure":                          true,
		"XlaRuntimeError: INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE":                       true,
		"RuntimeError: CUDA error: an illegal memory access was encountered":            false,
		"RuntimeError: CUDA error: device-side assert triggered":                        false,
		"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB":        false,
		"RuntimeError: CUDA error: no kernel image is available for execution on the d": false,
	} {
		if got := suspicion([]byte(log)); (got != "") != suspect {
			t.Errorf("%s: %q", log, got)
		}
	}
}
