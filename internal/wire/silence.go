package wire

import (
	"cmp"
	"slices"
)

// FirstSilence picks the one to blame for a hang, or nil if there is none. One that has never
// written counts as the earliest, unless most have not: many jobs print from rank 0 alone.
func FirstSilence(all []*Silence) *Silence {
	if len(all) == 0 {
		return nil
	}
	writers := slices.DeleteFunc(slices.Clone(all), func(s *Silence) bool { return s.GetSinceNs() == 0 })
	if len(writers) > 0 && 2*len(writers) < len(all) {
		all = writers
	}
	return slices.MinFunc(all, func(a, b *Silence) int { return cmp.Compare(a.GetSinceNs(), b.GetSinceNs()) })
}
