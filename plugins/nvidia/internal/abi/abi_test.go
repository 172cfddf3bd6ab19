package abi

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// describe writes a branch's layouts in the form of testdata/layouts.txt, with the fields sorted.
func describe(b *Branch) map[Struct][]string {
	all := map[Struct][]string{}
	for s, l := range b.layouts {
		words := []string{fmt.Sprint(l.Size)}
		for name, f := range l.fields {
			words = append(words, fmt.Sprintf("%s@%d:%d", name, f.offset, f.size))
		}
		all[s] = slices.Sorted(slices.Values(words))
	}
	return all
}

func TestLayoutsMatchNVIDIAsHeaders(t *testing.T) {
	text, err := os.ReadFile("testdata/layouts.txt")
	if err != nil {
		t.Fatal(err)
	}
	measured, checked := map[Struct][]string{}, map[int]bool{}
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || words[0] == "#":
		case words[0] != "=":
			measured[Struct(words[0])] = slices.Sorted(slices.Values(words[1:]))
		default:
			for _, release := range words[1:] {
				b, err := ForVersion(release)
				if (err != nil) != (release == "550.40.07") {
					t.Errorf("%s: %v", release, err)
				}
				if err != nil {
					continue
				}
				ours := describe(b)
				// The first two releases read less of the channel's parameters, but all the fields that we set.
				if release == "535.43.02" || release == "535.54.03" {
					ours[ChannelParams][0] = "304"
				}
				if diff := cmp.Diff(measured, ours); diff != "" {
					t.Errorf("%s (-headers +ours):\n%s", release, diff)
				}
				checked[b.Number] = true
			}
		}
	}
	if len(checked) != len(branches) {
		t.Errorf("only branches %v have been measured", checked)
	}
}

func TestRequestNumbers(t *testing.T) {
	for _, c := range []struct {
		version string
		op      Op
		want    uint32
	}{
		{"535.1", OpVersion, 0xC04846D2},
		{"575.1", OpMapDMA, 0xC0384657},
		{"580.1", OpMapDMA, 0xC0404657},
		{"595.1", OpUVMMap, 33},
	} {
		b, _ := ForVersion(c.version)
		if got := c.op.Request(b.Layout(c.op.Struct).Size); got != c.want {
			t.Errorf("%s on %s is %#x, want %#x", c.op.Name, c.version, got, c.want)
		}
	}
}

func TestOtherBranchesAreRefusedByName(t *testing.T) {
	for _, version := range []string{"", "525.147.05", "560.35.03", "5800.1", "610.10"} {
		_, err := ForVersion(version)
		if _, ok := errors.AsType[*UnknownBranchError](err); !ok || !strings.HasPrefix(err.Error(), fmt.Sprintf("driver-branch: driver %q", version)) {
			t.Errorf("%q gave %v", version, err)
		}
	}
}
