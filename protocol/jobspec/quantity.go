package jobspec

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	decimal = `(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})`
	day     = 24 * time.Hour
)

var (
	numberForm = regexp.MustCompile(`^` + decimal + `$`)
	floatForm  = regexp.MustCompile(`^-?\d{1,10}(\.0+|(\.\d{1,9})?[eE][+-]?\d{1,2})$`)
	sizeForm   = regexp.MustCompile(`^` + decimal + `\pZ*(?:([kmgtpe])(i?)(b?)|b|bytes?)$`)
	periodForm = regexp.MustCompile(`^` + decimal + `\pZ*([a-z]+)\pZ*`)
	clockForm  = regexp.MustCompile(`^(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)$`)
	shortClock = regexp.MustCompile(`^(\d{1,9}):(\d\d)$`)
)

var timeUnits = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// plainNumber undoes what JSON writers do to numbers: "2.0" is 2, and "5E-01" is 0.5.
func plainNumber(text string) string {
	if n, err := strconv.ParseFloat(text, 64); err == nil && floatForm.MatchString(text) {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return text
}

// scale multiplies a decimal number by a unit without losing a digit, and
// rounds up. exact is false if it had to round.
func scale(number string, unit uint64) (product *big.Int, exact bool) {
	whole, fraction, _ := strings.Cut(number, ".")
	digits, _ := new(big.Int).SetString(whole+fraction, 10)
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil)
	product, rest := digits.QuoRem(digits.Mul(digits, new(big.Int).SetUint64(unit)), divisor, new(big.Int))
	return product.Add(product, big.NewInt(int64(rest.Sign()))), rest.Sign() == 0
}

// ParseBytes reads a size such as "64GiB" or "1.5 TB". KB, MB and GB count in
// thousands; KiB, Ki and K alone count in 1024s. Only 0 needs no unit.
func ParseBytes(text string) (uint64, error) {
	plain := strings.ToLower(strings.TrimSpace(text))
	m := sizeForm.FindStringSubmatch(plain)
	switch {
	case plain == "0":
		return 0, nil
	case numberForm.MatchString(plain):
		return 0, fmt.Errorf("%s needs a unit, such as %[2]sMiB or %[2]sGiB", quote(text), plain)
	case m == nil:
		return 0, fmt.Errorf("%s is not a size such as 512MiB or 1.5GiB", quote(text))
	}
	base, unit := uint64(1024), uint64(1)
	if m[3] == "" && m[4] == "b" {
		base = 1000
	}
	for range strings.Index(" kmgtpe", m[2]) {
		unit *= base
	}
	size, _ := scale(m[1], unit)
	if !size.IsUint64() {
		return 0, fmt.Errorf("%s is too large: a size is less than 16 EiB", quote(text))
	}
	return size.Uint64(), nil
}

// FormatBytes words a size for people, to two decimals at most: "2 GiB", "1.5 MiB".
func FormatBytes(size uint64) string {
	value, units := float64(size), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for value >= 1024 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(value, 'f', 2, 64), "0"), ".") + " " + units[0]
}

// ParseDuration reads "90m", "1h30m", "2d", "1:30:00" or "2-12:00:00". It
// refuses what tools disagree on: "1:30", and a bare number other than 0.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if m := clockForm.FindStringSubmatch(rest); m != nil {
		rest = fmt.Sprintf("0%sd%sh%sm%ss", m[1], m[2], m[3], m[4])
	}
	switch m := shortClock.FindStringSubmatch(rest); {
	case rest == "0":
		return 0, nil
	case m != nil:
		return 0, fmt.Errorf("%s could be hours or minutes; write %[2]sh%[3]sm or %[2]sm%[3]ss", quote(text), m[1], m[2])
	case numberForm.MatchString(rest):
		return 0, fmt.Errorf("%s needs a unit, such as %[2]ss, %[2]sm or %[2]sh", quote(text), rest)
	}
	total := new(big.Int)
	for previous := time.Duration(0); previous == 0 || rest != ""; {
		m := periodForm.FindStringSubmatch(rest)
		if m == nil || timeUnits[m[2]] == 0 || previous != 0 && timeUnits[m[2]] >= previous {
			return 0, fmt.Errorf("%s is not a duration such as 30s, 90m, 1h30m, 2d or 1:30:00", quote(text))
		}
		previous, rest = timeUnits[m[2]], rest[len(m[0]):]
		part, _ := scale(m[1], uint64(previous))
		total.Add(total, part)
	}
	if !total.IsInt64() {
		return 0, fmt.Errorf("%s is too long: a duration is at most 292 years", quote(text))
	}
	return time.Duration(total.Int64()), nil
}

func jobDuration(text string) (*durationpb.Duration, error) {
	d, err := ParseDuration(text)
	if err != nil {
		return nil, err
	}
	message := durationpb.New(d)
	return message, checkDuration(message)
}

func parseMemory(text string) (uint64, error) {
	size, err := ParseBytes(text)
	if err != nil {
		return 0, err
	}
	return size, checkMemory(size)
}

func parseThousandths(text string, most uint64) (uint32, error) {
	text = plainNumber(text)
	if !numberForm.MatchString(text) {
		return 0, fmt.Errorf("%s is not a number such as 8 or 0.25", quote(text))
	}
	milli, exact := scale(text, 1000)
	switch {
	case !exact:
		return 0, fmt.Errorf("%s is finer than a thousandth", text)
	case !milli.IsUint64() || milli.Uint64() > most*1000:
		return 0, fmt.Errorf("%s is more than the limit of %d per node", text, most)
	}
	return uint32(milli.Uint64()), nil
}

func parseCards(text string) (uint32, error) {
	milli, err := parseThousandths(text, maxCards)
	if err != nil {
		return 0, err
	}
	return milli, checkCards(milli)
}

func parseCPUs(text string) (uint32, error) {
	milli, err := parseThousandths(text, maxCPUs)
	if err == nil && milli == 0 {
		return 0, fmt.Errorf("%s is none at all; ask for some, or leave it out", text)
	}
	return milli, err
}
