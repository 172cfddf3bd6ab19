package derive

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/schedv1"
)

// Needs are a job's derived demands, as its spec holds them.
type Needs struct {
	Alternatives, Preferred []*schedv1.Alternative
	Warnings                []string
}

// Combine adds the demands of files to the alternatives that a job's backend gave. Only what is certain to
// fail is ruled out: a doubtful file, and the rest of one that runs in part, give preferences.
// A job without cards gets no demands on them.
func Combine(own []*schedv1.Alternative, files []*File, cards bool) (n Needs, err error) {
	required := choice(own)
	if len(own) == 0 {
		required = all()
	}
	var earlier []string
	require := func(f *File, c choice) {
		if err != nil || all().within(c) {
			return
		}
		if required = required.and(c); len(required) == 0 {
			err = fmt.Errorf("no node could run the job: %s runs nowhere that suits %s\nBuild them for the same hosts and cards, or add --no-inspect",
				f.Binary.GetName(), strings.Join(append(earlier, "its backend")[:max(len(earlier), 1)], " and "))
		}
		if !slices.Contains(earlier, f.Binary.GetName()) {
			earlier = append(earlier, f.Binary.GetName())
		}
	}
	files = codeFirst(files)
	certain := slices.DeleteFunc(slices.Clone(files), func(f *File) bool { return f.Binary.GetDoubt() != "" })
	for _, f := range certain {
		require(f, f.host)
	}
	for _, f := range certain {
		if cards && f.asksOfDevices() {
			require(f, f.whole.orElse(f.part))
		}
	}
	if n.Alternatives = required.listed(); cards {
		n.prefer(files, required)
	}
	return n, err
}

func (n *Needs) prefer(files []*File, required choice) {
	preferred := all()
	for _, f := range files {
		name, wanted := f.Binary.GetName(), f.whole
		n.Warnings = append(n.Warnings, f.Warnings...)
		switch doubt := f.Binary.GetDoubt(); {
		case !f.asksOfDevices() || doubt == "" && f.part.within(f.whole):
			continue
		case len(f.whole) == 0:
			n.Warnings = append(n.Warnings, "no one device runs all the code in "+name)
			continue
		case doubt == "":
			wanted = wanted.because("Some of its code may run there, and the rest fails if the job calls it.")
		default:
			wanted = f.host.and(wanted).because("The job may not use it: " + doubt + ". To insist on it, name it with --inspect.")
		}
		if next := preferred.and(wanted); len(next.and(required)) > 0 {
			preferred = next
		} else {
			n.Warnings = append(n.Warnings, name+" does not run in full on any device that suits the rest of the job")
		}
	}
	n.Preferred = preferred.listed()
	slices.Sort(n.Warnings)
	n.Warnings = slices.Compact(n.Warnings)
}
