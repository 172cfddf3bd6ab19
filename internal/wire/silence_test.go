package wire

import "testing"

func TestFirstSilence(t *testing.T) {
	for _, c := range []struct {
		since []int64
		want  uint32
	}{
		{[]int64{9, 5, 7}, 1},
		{[]int64{9, 5, 0}, 2},
		{[]int64{9, 0}, 1},
		{[]int64{0, 9, 0}, 1},
		{[]int64{0, 0}, 0},
	} {
		var all []*Silence
		for rank, since := range c.since {
			all = append(all, &Silence{Rank: uint32(rank), SinceNs: since})
		}
		if got := FirstSilence(all).GetRank(); got != c.want {
			t.Errorf("of ranks silent since %v, got %d, want %d", c.since, got, c.want)
		}
	}
}
