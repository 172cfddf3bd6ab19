package nvml

// Use is how hard a card works. What a card does not tell is nil: a MIG instance knows its memory alone.
type Use struct {
	BusyPercent *uint32 // of NVML's last sample period, which is a second at most
	MemoryBytes *uint64
}

// Use reads a card or a MIG instance.
func (s *Session) Use(uuid string) (u Use) {
	var name [textBytes]byte
	var h handle
	if copy(name[:textBytes-1], uuid); !s.has("nvmlDeviceGetHandleByUUID", &name, &h) {
		return u
	}
	var rates struct{ compute, memory uint32 }
	if s.has("nvmlDeviceGetUtilizationRates", h, &rates) {
		u.BusyPercent = &rates.compute
	}
	var memory struct{ total, free, used uint64 }
	if s.has("nvmlDeviceGetMemoryInfo", h, &memory) {
		u.MemoryBytes = &memory.used
	}
	return u
}
