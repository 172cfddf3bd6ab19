package attempt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// testOffer has three cards, two slices of a fourth, and one card of another backend.
func testOffer() (o Offer) {
	add := func(backend, id string, number *uint32, near []uint32, files ...string) {
		o.Devices = append(o.Devices, &backendv1.Found{
			Device:   &schedv1.Device{Id: id, Backend: backend},
			Exposure: &backendv1.Exposure{Number: number, Uuid: "U-" + id, Files: files, NearCpus: near},
		})
	}
	for i := range uint32(3) {
		add("red", fmt.Sprint("c", i), &i, []uint32{2 * i, 2*i + 1}, fmt.Sprint("/dev/c", i))
	}
	add("red", "s0", nil, nil, "/dev/c3", "/dev/s0")
	add("red", "s1", nil, nil, "/dev/c3", "/dev/s1")
	add("blue", "b0", new(uint32(0)), nil)
	o.Visibility = map[string][]string{"RED": {"red"}, "BLUE": {"blue"}}
	return o
}

func pick(t *testing.T, ids string) cards {
	own, err := testOffer().cards(strings.Fields(ids))
	if err != nil {
		t.Fatal(err)
	}
	return own
}

func TestVisibility(t *testing.T) {
	for _, c := range []struct {
		ids           string
		byUUID, alone bool
		want          string
	}{
		{"", false, false, "BLUE= RED="},
		{"c1 c2", false, false, "BLUE= RED=1,2"},
		{"c1 c2", false, true, "BLUE= RED=0,1"},
		{"c2 c0", false, true, "BLUE= RED=1,0"},
		{"c1 c2", true, true, "BLUE= RED=U-c1,U-c2"},
		{"c0 s1", false, false, "BLUE= RED=U-c0,U-s1"},
		{"b0", false, true, "BLUE=0 RED="},
	} {
		if got := strings.Join(testOffer().visibility(pick(t, c.ids), c.byUUID, c.alone), " "); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestFenceSparesFilesThatTheJobShares(t *testing.T) {
	if got := testOffer().othersFiles(pick(t, "c1 s0")); !slices.Equal(got, []string{"/dev/c0", "/dev/c2", "/dev/s1"}) {
		t.Errorf("got %v", got)
	}
}

func TestNearCPUs(t *testing.T) {
	for _, c := range []struct {
		ids   string
		milli uint32
		want  []int
	}{
		{"", 0, nil},
		{"c0 c2", 3000, []int{0, 1, 4}},
		{"c0 c2", 3001, nil},
		{"c0 s0", 0, nil},
	} {
		if got := pick(t, c.ids).nearCPUs([]int{0, 1, 2, 3, 4}, c.milli); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
