package process

import "regexp"

// What CUDA says, through any framework, when the card may be at fault. A kernel's own mistakes,
// such as an illegal address or a failed assertion, and a lack of memory, are not among them.
var cardTrouble = regexp.MustCompile(`uncorrectable (ECC|NVLink) error|CUDA_ERROR_(ECC|NVLINK)_UNCORRECTABLE|` +
	`GPU is lost|fallen off the bus|CUDA (error: )?unknown error|unspecified launch failure|` +
	`CUDA_ERROR_(UNKNOWN|LAUNCH_FAILED|NO_DEVICE)|busy or unavailable|no CUDA-capable device|No CUDA GPUs are available`)

// suspicion says what in the end of a failed task's log points at its cards, if anything does.
func suspicion(log []byte) string {
	if words := cardTrouble.Find(log); words != nil {
		return "the task's output says " + string(words)
	}
	return ""
}
