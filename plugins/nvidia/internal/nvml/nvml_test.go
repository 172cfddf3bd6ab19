package nvml_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/nvml"
)

func open(t *testing.T, library string) (*nvml.Session, func() nvml.Host) {
	s, err := nvml.Open(library)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, func() nvml.Host {
		host, err := s.Survey()
		if err != nil {
			t.Fatal(err)
		}
		return host
	}
}

func TestSurvey(t *testing.T) {
	testkit.WithAndWithoutHeader(t, "nvml.h", func(t *testing.T, flags []string) {
		library := testkit.Library(t, nvml.Library, flags...)
		session, survey := open(t, library)
		host := survey()
		if host.DriverVersion != "570.86.15" || host.Confidential || len(host.Cards) != 4 || len(host.Unreadable) != 0 {
			t.Fatalf("got %+v", host)
		}
		want := []nvml.Card{{
			UUID: testkit.SecondH100, Name: "NVIDIA H100", PCI: "00000000:38:00", Minor: 5, SM: 90, MemoryBytes: 80 << 30, NearCPUs: []uint32{1, 2},
			Links: []nvml.Link{{Peer: testkit.FirstH100, NVLinks: 18, Ancestor: 10}, {Peer: testkit.FirstA40, Ancestor: 50}, {Peer: testkit.SecondA40, Ancestor: 50}},
		}, {
			UUID: testkit.FirstA40, Name: "NVIDIA A40", PCI: "00000000:58:00", Minor: 6, SM: 86, MemoryBytes: 48 << 30, NearCPUs: []uint32{65, 66},
			Links: []nvml.Link{{Peer: testkit.FirstH100, Ancestor: 50}, {Peer: testkit.SecondH100, Ancestor: 50}, {Peer: testkit.SecondA40, NVLinks: 4, Ancestor: 10}},
		}}
		if diff := cmp.Diff(want, host.Cards[1:3], cmpopts.IgnoreUnexported(nvml.Card{})); diff != "" {
			t.Error(diff)
		}

		if e, ok := session.Wait(time.Millisecond); ok {
			t.Errorf("an event from nowhere: %+v", e)
		}
		testkit.Event(t, library, "1 8000 0\n2 8 79\n0 2 0")
		for _, want := range []nvml.Event{
			{UUID: testkit.SecondH100, Kind: nvml.RecoveryAction}, {UUID: testkit.FirstA40, Kind: nvml.Xid, Xid: 79}, {UUID: testkit.FirstH100, Kind: nvml.DoubleBitECC},
		} {
			if got, ok := session.Wait(time.Second); !ok || got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
		host = survey()
		if len(host.Cards) != 3 || !strings.Contains(host.Cards[1].Problem, "reset") || !strings.Contains(errors.Join(host.Unreadable...).Error(), "fallen off the bus") {
			t.Errorf("after the events: %+v", host)
		}
	})
}

func TestMIGAndConfidentialComputing(t *testing.T) {
	testkit.WithAndWithoutHeader(t, "nvml.h", func(t *testing.T, flags []string) {
		_, survey := open(t, testkit.Library(t, nvml.Library, append(flags, "-DMIG", "-DCONFIDENTIAL")...))
		host := survey()
		want := []nvml.Instance{
			{UUID: "MIG-00000000-0000-0000-0000-0000000000a4", Name: "NVIDIA A100 MIG 3g.20gb", MemoryBytes: 20 << 30, GPUInstance: 1},
			{UUID: "MIG-00000000-0000-0000-0000-0000000000a5", Name: "NVIDIA A100 MIG 1g.5gb", MemoryBytes: 5 << 30, GPUInstance: 9},
		}
		if !host.Confidential || host.Cards[0].MIG || !host.Cards[3].MIG || !slices.Equal(host.Cards[3].Instances, want) {
			t.Errorf("got %+v", host)
		}
	})
}

func TestNoDriverDiffersFromABrokenOne(t *testing.T) {
	for _, library := range []string{filepath.Join(t.TempDir(), nvml.Library), testkit.Library(t, nvml.Library, "-DINIT=9")} {
		if _, err := nvml.Open(library); !errors.Is(err, nvml.ErrNoDriver) {
			t.Errorf("got %v", err)
		}
	}
	_, err := nvml.Open(testkit.Library(t, nvml.Library, "-DINIT=18"))
	if err == nil || errors.Is(err, nvml.ErrNoDriver) || !strings.Contains(err.Error(), "differ in version") {
		t.Errorf("got %v", err)
	}
}
