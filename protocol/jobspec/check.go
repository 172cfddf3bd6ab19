package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// The limits that docs/job-files.md states.
const (
	maxSpecBytes = 256 << 10
	maxWordBytes = 128<<10 - 1 // Linux refuses a longer argument or variable
	maxPathBytes = 4095
	maxNameBytes = 200
	maxNodes     = 10_000
	maxCards     = 1024
	maxCPUs      = 65_536
	maxMemory    = 1 << 50
	maxDays      = 3650
	maxRetries   = 1000
	maxElements  = 1_000_000
	maxListed    = 10_000 // ranges, dependencies, variables or outputs
	maxDemands   = 256    // in one list; and alternatives
)

var (
	labelForm    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)
	supplyForm   = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,127}$`)
	variableForm = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	digestForm   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func atMost[N uint32 | float64](n, most N) error {
	if n > most {
		return fmt.Errorf("%v is more than the limit of %v", n, most)
	}
	return nil
}

func each[T any](items []T, most int, check func(T) error) error {
	if len(items) > most {
		return fmt.Errorf("%d entries are more than the limit of %d", len(items), most)
	}
	for _, item := range items {
		if err := check(item); err != nil {
			return err
		}
	}
	return nil
}

// checkText never shows the text, which may be a secret.
func checkText(text string, most int) error {
	switch {
	case len(text) > most:
		return fmt.Errorf("%d bytes are more than the limit of %d", len(text), most)
	case strings.ContainsRune(text, 0):
		return errors.New("it holds a NUL character")
	case !utf8.ValidString(text):
		return errors.New("it is not text in UTF-8")
	}
	return nil
}

// checkLine is for text that reaches other people's terminals.
func checkLine(text string, most int) error {
	if err := checkText(text, most); err != nil {
		return err
	}
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) }) {
		return fmt.Errorf("%s holds a character that cannot be printed", quote(text))
	}
	return nil
}

func checkName(name string) error { return checkLine(name, maxNameBytes) }

func checkPath(name string) error { return checkLine(name, maxPathBytes) }

func checkLabel(label string) error {
	if !labelForm.MatchString(label) {
		return fmt.Errorf("%s is not a name of up to 63 lower-case letters, digits and dashes", quote(label))
	}
	return nil
}

func checkImage(image string) error {
	if strings.HasPrefix(image, "-") {
		return fmt.Errorf("%s is a flag, not an image", quote(image))
	}
	return checkPath(image)
}

func checkFolder(folder string) error {
	if folder != "" && !path.IsAbs(folder) {
		return fmt.Errorf("%s is not an absolute path", quote(folder))
	}
	return checkPath(folder)
}

func checkCommand(words []string) error {
	if len(words) > 0 && words[0] == "" {
		return errors.New("the program's name is empty")
	}
	for i, word := range words {
		if err := checkText(word, maxWordBytes); err != nil {
			return fmt.Errorf("word %d: %w", i+1, err)
		}
	}
	return nil
}

func checkVariable(name, value string) error {
	if !variableForm.MatchString(name) {
		return fmt.Errorf("%s is not a variable's name, such as WANDB_MODE", quote(name))
	}
	if err := checkText(name+"="+value, maxWordBytes); err != nil {
		return fmt.Errorf("%s: %w", clip(name), err)
	}
	return nil
}

func checkCards(milli uint32) error {
	cards := float64(milli) / 1000
	if milli > 1000 && milli%1000 != 0 {
		return fmt.Errorf("%v is neither whole cards nor a share of one; ask for %d, %d or less than 1", cards, milli/1000, milli/1000+1)
	}
	return atMost(cards, maxCards)
}

func checkMemory(size uint64) error {
	if size > maxMemory {
		return fmt.Errorf("%s is more than the limit of %s", FormatBytes(size), FormatBytes(maxMemory))
	}
	return nil
}

func checkDuration(d *durationpb.Duration) error {
	if d != nil && (!d.IsValid() || d.AsDuration() < 0 || d.AsDuration() > maxDays*day) {
		return fmt.Errorf("a duration lies between 0 and %d days", maxDays)
	}
	return nil
}

func checkDependency(d *schedv1.Dependency) error {
	if d.GetJob() == 0 {
		return errors.New("job ids start at 1")
	}
	if !slices.Contains([]string{"", "succeeded", "failed", "ended"}, d.GetWhen()) {
		return fmt.Errorf("%s is not one of succeeded, failed and ended", quote(d.GetWhen()))
	}
	return nil
}

func checkBundle(b *schedv1.Blob) error {
	if b != nil && !digestForm.MatchString(b.GetDigest()) {
		return fmt.Errorf("%s is not a SHA-256 digest in lower-case hex", quote(b.GetDigest()))
	}
	return nil
}

func checkOutput(o *schedv1.Output) error {
	switch name := o.GetName(); {
	case !filepath.IsLocal(name):
		return fmt.Errorf("%s is not inside the job's folder; give a relative path that stays within it", quote(name))
	case !doublestar.ValidatePattern(name):
		return fmt.Errorf("%s is not a valid pattern; close its [ or {, or put \\ before it", quote(name))
	}
	return cmp.Or(checkPath(o.GetName()), checkPath(o.GetTarget()))
}

func checkBinary(b *schedv1.Binary) error {
	text := func(text string) error { return checkText(text, maxPathBytes) }
	return cmp.Or(text(b.GetPath()), text(b.GetName()), text(b.GetDoubt()), each(b.GetLibraryPath(), maxListed, text))
}

func checkAlternative(a *schedv1.Alternative) error {
	return each(a.GetDemands(), maxDemands, checkDemand)
}

func checkDemand(d *schedv1.Demand) error {
	kind, bound := contract.Kind(d.GetKind()), contract.Bound(d.GetBound())
	switch {
	case !supplyForm.MatchString(d.GetName()):
		return fmt.Errorf("%s is not a supply's name, such as video-memory-bytes", quote(d.GetName()))
	case kind != contract.ABI && kind != contract.Feature && kind != contract.Resource:
		return fmt.Errorf("%s: the kind %s is not one of abi, feature and resource", d.Name, quote(d.Kind))
	case bound != contract.Exactly && bound != contract.AtLeast:
		return fmt.Errorf("%s: the bound %s is neither exactly nor at_least", d.Name, quote(d.Bound))
	case !slices.Contains([]contract.EvidenceKind{"", contract.Architectural, contract.Measured, contract.Modelled}, contract.EvidenceKind(d.Evidence)):
		return fmt.Errorf("%s: the evidence %s is not one of architectural, measured and modelled", d.Name, quote(d.Evidence))
	case d.Name == "driver-branch" && bound == contract.AtLeast:
		return errors.New("driver-branch is text, which has no order; use driver-version")
	}
	if err := cmp.Or(checkName(d.Text), checkText(d.Origin, maxPathBytes), checkText(d.Remedy, maxPathBytes)); err != nil {
		return fmt.Errorf("%s: %w", d.Name, err)
	}
	return nil
}
