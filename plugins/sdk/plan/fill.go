package plan

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sched/sched/plugins/sdk/plan/internal/npy"
)

// fill gives the bits of the element at an index.
type fill func(index uint64) uint64

// readFill returns nil for zeros.
func readFill(v *Value, t npy.Type) (fill, error) {
	if v == nil {
		return nil, nil
	}
	if v.kind != yaml.MappingNode {
		if _, err := parseFloat(v.text); err != nil {
			return nil, v.mustBe("a number, or a seed and a range, as in {seed: 1, low: 0, high: 10}")
		}
		constant, err := readNumber(v, t)
		if err != nil || constant == 0 {
			return nil, err
		}
		return func(uint64) uint64 { return constant }, nil
	}
	fields, err := v.Fields("seed", "low", "high")
	if err != nil {
		return nil, err
	}
	if fields["seed"] == nil {
		return nil, v.Errorf("a random fill needs a seed, as in {seed: 1}")
	}
	var seed uint64
	if err := fields["seed"].Uint(&seed, 0, math.MaxUint64); err != nil {
		return nil, err
	}
	if t.Kind == 'f' {
		return uniformFloats(v, fields["low"], fields["high"], t, seed)
	}
	return uniformIntegers(v, fields["low"], fields["high"], t, seed)
}

func uniformFloats(v, lowValue, highValue *Value, t npy.Type, seed uint64) (fill, error) {
	low, high := 0.0, 1.0
	if err := cmp.Or(readFloat(lowValue, t, &low), readFloat(highValue, t, &high)); err != nil {
		return nil, err
	}
	span := high - low
	if !(span > 0) || math.IsInf(span, 0) {
		return nil, v.Errorf("the fill runs from %v to %v; low must be below high, and the range finite", low, high)
	}
	return func(index uint64) uint64 {
		unit := float64(int64(splitMix(seed, index)>>11)) / (1 << 53)
		// The conversion stops arm64 from fusing the two operations, which would change the bits.
		return t.FloatBits(low + float64(span*unit))
	}, nil
}

func uniformIntegers(v, lowValue, highValue *Value, t npy.Type, seed uint64) (fill, error) {
	if highValue == nil {
		return nil, v.Errorf("a random fill of %s needs high, the first value that it never takes, as in {seed: 1, high: 10}", t)
	}
	wide := npy.Type{Kind: 'i', Size: 8}
	low, lowErr := readNumber(cmp.Or(lowValue, &Value{text: "0"}), wide)
	high, highErr := readNumber(highValue, wide)
	if err := cmp.Or(lowErr, highErr); err != nil {
		return nil, err
	}
	least, greatest := t.Range()
	if int64(low) >= int64(high) || int64(low) < least || int64(high) > 0 && high-1 > greatest {
		return nil, v.Errorf("the fill runs from %d to below %d; low must be below high, and %s holds %d to %d",
			int64(low), int64(high), t, least, greatest)
	}
	return func(index uint64) uint64 {
		scaled, _ := bits.Mul64(splitMix(seed, index), high-low)
		return low + scaled
	}, nil
}

// splitMix is the output of SplitMix64 at an index. Fills are part of the format: it must never change.
func splitMix(seed, index uint64) uint64 {
	z := seed + (index+1)*0x9E3779B97F4A7C15
	z = (z ^ z>>30) * 0xBF58476D1CE4E5B9
	z = (z ^ z>>27) * 0x94D049BB133111EB
	return z ^ z>>31
}

// readNumber returns the bits of a number of the given type.
func readNumber(v *Value, t npy.Type) (uint64, error) {
	if t.Kind == 'f' {
		var x float64
		err := readFloat(v, t, &x)
		return t.FloatBits(x), err
	}
	least, greatest := t.Range()
	n, negative, err := parseInteger(v.text)
	if err != nil || negative && n > -uint64(least) || !negative && n > greatest {
		return 0, v.mustBe(fmt.Sprintf("a whole number from %d to %d", least, greatest))
	}
	if negative {
		return -n, nil
	}
	return n, nil
}

func readFloat(v *Value, t npy.Type, into *float64) error {
	if v == nil {
		return nil
	}
	x, err := parseFloat(v.text)
	if err != nil || !math.IsInf(x, 0) && t.FloatBits(math.Abs(x)) == t.FloatBits(math.Inf(1)) {
		return v.mustBe("a number that " + t.String() + " holds")
	}
	*into = x
	return nil
}

var yamlFloats = strings.NewReplacer(".inf", "inf", ".nan", "nan", "_", "")

func parseFloat(text string) (float64, error) {
	if n, negative, err := parseInteger(text); err == nil && n > 0 {
		if negative {
			return -float64(n), nil
		}
		return float64(n), nil
	}
	return strconv.ParseFloat(yamlFloats.Replace(strings.ToLower(text)), 64)
}
