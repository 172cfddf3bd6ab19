package jobspec

import (
	"fmt"
	"testing"
)

var demands = map[string]string{
	"copy-rate >= 10GiB/s":        "resource at_least 10737418240 10 GiB/s",
	"video-memory-bytes >= 40GiB": "resource at_least 42949672960 40 GiB",
	"threads-per-block>=0100":     "resource at_least 100 ",
	"instruction-set == 90":       "feature exactly 90 sm_90",
	"Instruction-Set = SM_121":    "feature exactly 121 sm_121",
	"instruction-set >= 8.6":      "feature at_least 86 sm_86",
	"compute-class == 0xc7c0":     "feature exactly 51136 0xC7C0",
	"unified-memory == true":      "feature exactly 1 ",
	"driver-branch == 580":        fmt.Sprint("abi exactly ", 0x2e303835, " 580"),
	"driver-version >= 580":       "abi at_least 580 ",
	"glibc-version >= 2.28":       "abi at_least 2028 2.28",
	"cpu-architecture == arm64":   fmt.Sprint("abi exactly ", 0x63726161, " aarch64"),
	"rack == b2":                  fmt.Sprint("feature exactly ", 0x3262, " b2"),
}

func TestTypedDemands(t *testing.T) {
	for text, want := range demands {
		d, err := parseDemand(text)
		must(t, err)
		same(t, text, want, fmt.Sprintf("%s %s %d %s", d.Kind, d.Bound, d.Amount, d.Text))
	}
	for text, want := range map[string]string{
		"driver-branch >= 580":       `write "driver-version >= 580"`,
		"driver-branch == 580.65":    "not a branch",
		"glibc-version >= 2":         "not a version",
		"cpu-architecture >= x86_64": "has no order",
		"cpu-architecture == vax":    "neither x86_64 nor aarch64",
		"rack == north-2":            "only four letters",
		"memory > 1":                 "either == (exactly) or >= (at least)",
		"memory >= 1.5":              "not an amount",
		"memory":                     "put quotes around the whole demand",
		">= 1":                       "not a demand",
	} {
		_, err := parseDemand(text)
		refused(t, text, err, want)
	}
}

func FuzzDemand(f *testing.F) {
	for text := range demands {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file := New()
		if file.Set("demand", text) == nil {
			file.Spec.Command = []string{"true"}
			must(t, Complete(file.Spec))
		}
	})
}

func TestOrderOfDemands(t *testing.T) {
	for text, want := range map[string]string{
		"": "[[backend-process]]",
		`backend: "b" image: "i" demands {name: "typed"}
		 alternatives: [{demands: [{name: "a1"}, {name: "a2"}]}, {demands {name: "b1"}}]`: "[[a1 a2 typed backend-b image-runtime] [b1 typed backend-b image-runtime]]",
	} {
		var got [][]string
		for _, alternative := range Demands(specOf(t, text)) {
			var names []string
			for _, d := range alternative {
				names = append(names, d.Name)
			}
			got = append(got, names)
		}
		same(t, text, want, fmt.Sprint(got))
	}
}
