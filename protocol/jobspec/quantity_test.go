package jobspec

import (
	"fmt"
	"math"
	"testing"
	"time"
)

func TestBytes(t *testing.T) {
	for text, want := range map[string]uint64{
		"0": 0, "7B": 7, "64GiB": 64 << 30, "64 gib": 64 << 30, "64G": 64 << 30, "64Gi": 64 << 30, "64GB": 64e9,
		"1.5\u00a0TiB": 3 << 39, ".5k": 512, "0.1KiB": 103, "18446744073709551615B": math.MaxUint64,
	} {
		got, err := ParseBytes(text)
		must(t, err)
		same(t, text, want, got)
	}
	for text, want := range map[string]string{
		"64": "needs a unit", "": "not a size", "-1G": "not a size", "1,5GiB": "not a size", "1e3MB": "not a size", "4iB": "not a size", "16EiB": "too large",
	} {
		_, err := ParseBytes(text)
		refused(t, text, err, want)
	}
	for size, want := range map[uint64]string{0: "0 B", 1000: "1000 B", 10 << 10: "10 KiB", 3 << 19: "1.5 MiB", 2 << 30: "2 GiB", 80e9: "74.51 GiB", math.MaxUint64: "16 EiB"} {
		same(t, want, want, FormatBytes(size))
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "1h30m": 90 * time.Minute, "1.5H": 90 * time.Minute, "1 hour 30 min": 90 * time.Minute,
		"1:30:00": 90 * time.Minute, "48:00:00": 2 * day, "2-12:00:01": 60*time.Hour + time.Second, "2d": 2 * day, "1w": 7 * day,
	} {
		got, err := ParseDuration(text)
		must(t, err)
		same(t, text, want, got)
	}
	for text, want := range map[string]string{
		"90": "needs a unit", "4:00": "hours or minutes", "": "not a duration", "-1s": "not a duration", "1h30": "not a duration",
		"1m1h": "not a duration", "1:61:00": "not a duration", "1y": "not a duration", "999999d": "too long",
	} {
		_, err := ParseDuration(text)
		refused(t, text, err, want)
	}
}

func FuzzQuantities(f *testing.F) {
	for _, seed := range []string{"64GiB", "1.5 kb", "1h30m", "2-12:00:00", "0.25", "1,3,5-9:2%4", "17_3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseBytes(text); err == nil && size < 15<<60 {
			shown, err := ParseBytes(FormatBytes(size))
			if err != nil || max(shown, size)-min(shown, size) > size/100 {
				t.Errorf("%d is shown as %s (%v)", size, FormatBytes(size), err)
			}
		}
		if d, err := ParseDuration(text); err == nil {
			// Go cuts off what is finer than a nanosecond, and we round it up.
			if theirs, err := time.ParseDuration(text); d < 0 || err == nil && (d-theirs).Abs() > time.Microsecond {
				t.Errorf("read as %v, but Go reads %v", d, theirs)
			}
		}
		if milli, err := parseCards(text); err == nil {
			again, err := parseCards(fmt.Sprint(float64(milli) / 1000))
			must(t, err)
			same(t, "cards", milli, again)
		}
		if array, err := parseArray(text); err == nil {
			last := ArraySize(array) - 1
			position, _ := ArrayPosition(array, ArrayIndex(array, last))
			same(t, "last position", last, position)
		}
		if ref, err := ParseRef(text); err == nil {
			again, err := ParseRef(FormatRef(ref))
			must(t, err)
			same(t, "reference", ref, again)
		}
	})
}

func TestArrays(t *testing.T) {
	for text, want := range map[string][]uint32{
		"7": {7}, "0-3%2": {0, 1, 2, 3}, "1, 3, 5-10:2": {1, 3, 5, 7, 9}, "1-5:2,0-4:2": {1, 3, 5, 0, 2, 4},
		"0-4294967295:4294967295": {0, math.MaxUint32},
	} {
		array, err := parseArray(text)
		must(t, err)
		same(t, text, len(want), ArraySize(array))
		for position, index := range want {
			same(t, text, index, ArrayIndex(array, position))
			got, found := ArrayPosition(array, index)
			same(t, text, []any{position, true}, []any{got, found})
		}
		if _, found := ArrayPosition(array, 6); found {
			t.Errorf("%s holds 6", text)
		}
	}
	same(t, "no array", 1, ArraySize(nil))
	for text, want := range map[string]string{
		"5-1": "backwards", "0-9:3,6": "index 6 is given twice", "0-1000000": "1000001 elements", "0-4294967295": "4294967296 elements",
		"4294967296": "not a set", "0-9:0": "not a set", "0-9%0": "not a set", "1,": "not a set", "-1": "not a set",
	} {
		_, err := parseArray(text)
		refused(t, text, err, want)
	}
}

func TestRefs(t *testing.T) {
	for _, text := range []string{"17", "17_0", "17_3"} {
		ref, err := ParseRef(text)
		must(t, err)
		same(t, text, text, FormatRef(ref))
	}
	for _, text := range []string{"", "0", "x", "17_", "_3", "17_3_1", "-1", "17_4294967296"} {
		_, err := ParseRef(text)
		refused(t, text, err, "is not a job id")
	}
}
