package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// Demands lists what a job is admitted by: each of its alternatives (or one
// empty one), followed by the demands that the user typed, then its backend,
// then an image runtime if it has an image.
func Demands(s *schedv1.JobSpec) [][]contract.Demand {
	backend := cmp.Or(s.GetBackend(), defaultBackend)
	common := append(schedv1.ToDemands(s.GetDemands()), contract.Demand{
		Name: "backend-" + backend, Kind: contract.Feature, Bound: contract.AtLeast, Amount: 1,
		Origin: "backend: " + backend,
		Remedy: "Check the backend's name, or install it in the agents' --plugin-dir.",
	})
	if s.GetImage() != "" {
		common = append(common, contract.Demand{
			Name: "image-runtime", Kind: contract.Feature, Bound: contract.AtLeast, Amount: 1,
			Origin: "image: " + s.GetImage(),
			Remedy: "Install Apptainer or Podman on a node, or run without an image.",
		})
	}
	if len(s.GetAlternatives()) == 0 {
		return [][]contract.Demand{common}
	}
	all := make([][]contract.Demand, len(s.Alternatives))
	for i, alternative := range s.Alternatives {
		all[i] = slices.Concat(schedv1.ToDemands(alternative.GetDemands()), common)
	}
	return all
}

// amount is the right-hand side of a demand.
type amount struct {
	value uint64
	text  string
	word  bool // its value has no order
}

// wellKnown holds the demands whose kind or spelling is not the usual one.
var wellKnown = map[string]struct {
	kind  contract.Kind
	parse func(string) (amount, error)
}{
	"instruction-set":  {contract.Feature, instructionSet},
	"compute-class":    {contract.Feature, anyAmount},
	"unified-memory":   {contract.Feature, anyAmount},
	"driver-branch":    {contract.ABI, driverBranch},
	"driver-version":   {contract.ABI, driverVersion},
	"glibc-version":    {contract.ABI, glibcVersion},
	"cpu-architecture": {contract.ABI, cpuArchitecture},
}

var (
	demandForm  = regexp.MustCompile(`^([\w.-]+)\s*(?:([<>=!≥≤]+)\s*(\S.*))?$`)
	insistence  = regexp.MustCompile(`(?i)^(.*\S)\s+(architectural|measured|modelled)$`)
	wordForm    = regexp.MustCompile(`^[A-Za-z][\w.-]*$`)
	smForm      = regexp.MustCompile(`^(?:sm_?)?(\d{1,2})\.?(\d)$`)
	branchForm  = regexp.MustCompile(`^(\d{3})\.?$`)
	versionForm = regexp.MustCompile(`^(\d{1,3})\.(\d{1,3})$`)
)

func setDemand(f *File, s setting) error {
	demand, err := parseDemand(strings.TrimSpace(s.text))
	if err != nil {
		return err
	}
	demand.Origin = s.origin
	f.Spec.Demands = append(f.Spec.Demands, demand)
	return nil
}

func parseDemand(text string) (*schedv1.Demand, error) {
	m := demandForm.FindStringSubmatch(text)
	if m == nil {
		return nil, fmt.Errorf(`%s is not a demand such as "video-memory-bytes >= 40GiB" or "instruction-set == 90"`, quote(text))
	}
	name, operator, written := strings.ToLower(m[1]), m[2], m[3]
	kind, bound, parse := contract.Feature, contract.AtLeast, anyAmount
	switch operator {
	case "":
		// A shell turns an unquoted `name >= 40` into the name alone.
		return nil, fmt.Errorf(`%s needs a bound, such as "%s >= 1"; in a shell, put quotes around the whole demand`, quote(text), clip(name))
	case "==", "=":
		bound = contract.Exactly
	case ">=", "≥":
		kind = contract.Resource
	default:
		return nil, fmt.Errorf("%s: a demand is either == (exactly) or >= (at least)", quote(text))
	}
	if known, ok := wellKnown[name]; ok {
		kind, parse = known.kind, known.parse
	}
	if name == "driver-branch" && bound == contract.AtLeast {
		return nil, fmt.Errorf(`driver-branch is text, which has no order; write "driver-version >= %s"`, clip(written))
	}
	var evidence string
	if m := insistence.FindStringSubmatch(written); m != nil {
		written, evidence = m[1], strings.ToLower(m[2])
	}
	a, err := parse(written)
	if err == nil && a.word && bound == contract.AtLeast {
		err = fmt.Errorf("%s is a word, which has no order; use ==", quote(written))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", clip(name), err)
	}
	demand := &schedv1.Demand{
		Name: name, Kind: string(kind), Bound: string(bound), Amount: a.value, Text: a.text, Evidence: evidence,
		Remedy: "Change or remove the demand.",
	}
	return demand, checkDemand(demand)
}

func anyAmount(text string) (amount, error) {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return amount{value: n}, nil
	}
	if digits, hex := strings.CutPrefix(strings.ToLower(text), "0x"); hex {
		if n, err := strconv.ParseUint(digits, 16, 64); err == nil {
			return amount{value: n, text: fmt.Sprintf("0x%X", n)}, nil
		}
	}
	if on, err := parseBool(text); err == nil {
		if on {
			return amount{value: 1}, nil
		}
		return amount{}, nil
	}
	if size, err := ParseBytes(text); err == nil {
		return amount{value: size, text: FormatBytes(size)}, nil
	}
	if each, isRate := strings.CutSuffix(text, "/s"); isRate {
		if size, err := ParseBytes(each); err == nil {
			return amount{value: size, text: FormatBytes(size) + "/s"}, nil
		}
	}
	if !wordForm.MatchString(text) {
		return amount{}, fmt.Errorf("%s is not an amount such as 64, 40GiB or 0xC7C0", quote(text))
	}
	if len(text) > 4 {
		return amount{}, fmt.Errorf("only four letters of a word count, so %s would also match others; give the supply's number", quote(text))
	}
	return amount{value: contract.TextWord(text), text: text, word: true}, nil
}

func instructionSet(text string) (amount, error) {
	m := smForm.FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return anyAmount(text)
	}
	n, err := strconv.ParseUint(m[1]+m[2], 10, 64)
	return amount{value: n, text: fmt.Sprintf("sm_%d", n)}, err
}

func driverBranch(text string) (amount, error) {
	m := branchForm.FindStringSubmatch(text)
	if m == nil {
		return amount{}, fmt.Errorf("%s is not a branch such as 580", quote(text))
	}
	return amount{value: contract.TextWord(m[1] + "."), text: m[1], word: true}, nil
}

func driverVersion(text string) (amount, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return amount{}, fmt.Errorf("%s is not a version's first number, such as 580", quote(text))
	}
	return amount{value: n}, nil
}

func glibcVersion(text string) (amount, error) {
	m := versionForm.FindStringSubmatch(text)
	if m == nil {
		return amount{}, fmt.Errorf("%s is not a version such as 2.28", quote(text))
	}
	major, majorErr := strconv.ParseUint(m[1], 10, 64)
	minor, minorErr := strconv.ParseUint(m[2], 10, 64)
	return amount{value: major*1000 + minor, text: text}, errors.Join(majorErr, minorErr)
}

func cpuArchitecture(text string) (amount, error) {
	switch strings.ToLower(text) {
	case "x86_64", "x86-64", "amd64":
		return amount{value: contract.TextWord("x86_64"), text: "x86_64", word: true}, nil
	case "aarch64", "arm64":
		return amount{value: contract.TextWord("aarch64"), text: "aarch64", word: true}, nil
	}
	return amount{}, fmt.Errorf("%s is neither x86_64 nor aarch64", quote(text))
}
