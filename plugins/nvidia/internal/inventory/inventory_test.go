package inventory

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/plugins/internal/cuda"
	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/nvml"
	"github.com/sched/sched/protocol/backendv1"
)

// noDriver is a host whose device nodes do not exist.
type noDriver struct{ driver.Driver }

func (noDriver) Open(string) (driver.FD, error) { return 0, os.ErrNotExist }

func bareHost(t *testing.T, files map[string]string) Host {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(text), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}
	return Host{filepath.Join(root, nvml.Library), filepath.Join(root, cuda.Library), noDriver{driver.Kernel()}, root}
}

func watch(t *testing.T, h Host) (*Watcher, *strings.Builder) {
	var log strings.Builder
	w := h.Watch("gpu-07", &log)
	t.Cleanup(w.Close)
	return w, &log
}

func TestARealCard(t *testing.T) {
	h := bareHost(t, map[string]string{"dev/nvidia-uvm": ""})
	h.NVML, h.CUDA = testkit.Library(t, nvml.Library), testkit.Library(t, cuda.Library)
	w, _ := watch(t, h)
	card := w.Cards()[1]
	e := card.Exposure
	got := fmt.Sprintln(card.Device.Id, card.Device.Modelled, e.GetNumber(), e.Files, e.NearCpus, e.Env, e.ImageFlags)
	for _, l := range card.Device.Links {
		got += fmt.Sprintln(l.Peer[len(l.Peer)-2:], l.Kind, l.Strength)
	}
	for _, s := range card.Device.Supplies {
		got += fmt.Sprintf("%s %d %q %s\n", s.Name, s.Amount, s.Text, s.Kind)
	}
	want := testkit.SecondH100 + ` false 1 [/dev/nvidia5] [1 2] map[CUDA_DEVICE_ORDER:PCI_BUS_ID] map[apptainer:--nv podman:--device=nvidia.com/gpu=` + testkit.SecondH100 + `]
a0 nvlink 1800
a2 system 10
a3 system 10
instruction-set 90 "sm_90" measured
registers-per-thread 255 "" architectural
threads-per-block 1024 "" architectural
shared-bytes-per-block 232448 "227 KiB" architectural
video-memory-bytes 85899345920 "80 GiB" measured
driver-branch 774911797 "570" measured
compute-class 52160 "0xCBC0" architectural
unified-memory 1 "" measured
registers-per-block 65536 "" architectural
driver-version 570 "570.86.15" measured
cuda-library 1 "" measured
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatTheDirectPathCannotUseIsNotSupplied(t *testing.T) {
	for flag, absent := range map[string]string{"-DCONFIDENTIAL": "compute-class", `-DDRIVER="550.40.07"`: "driver-branch", "-DPLAIN": "unified-memory"} {
		h := bareHost(t, nil)
		h.NVML = testkit.Library(t, nvml.Library, flag)
		w, _ := watch(t, h)
		if s := Supply(w.Cards()[0].Device, absent); s != nil {
			t.Errorf("with %s: %v", flag, s)
		}
	}
}

func TestMIGInstancesStandForTheirCard(t *testing.T) {
	const capabilities = "proc/driver/nvidia/capabilities/gpu7/mig/gi9/"
	h := bareHost(t, map[string]string{capabilities + "access": "DeviceFileMinor: 84\n", capabilities + "ci0/access": "DeviceFileMinor: 85\n"})
	h.NVML = testkit.Library(t, nvml.Library, "-DMIG")
	w, _ := watch(t, h)
	cards := w.Cards()
	last := cards[len(cards)-1]
	got := fmt.Sprint(len(cards), cards[0].Exposure.Number, len(cards[0].Device.Links), " ", last.Device.Id[:4], last.Exposure.Files,
		Supply(last.Device, "video-memory-bytes").Text)
	if want := "5 <nil> 2 MIG-[/dev/nvidia7 /dev/nvidia-caps/nvidia-cap84 /dev/nvidia-caps/nvidia-cap85]5 GiB"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWithoutNVML(t *testing.T) {
	h := bareHost(t, nil)
	if w, log := watch(t, h); len(w.Cards()) != 0 || log.Len() != 0 {
		t.Errorf("a host with no driver: %s", log)
	}
	for _, confidential := range []bool{false, true} {
		var err error
		if h.Driver, err = model.New(model.Config{Cards: []model.Card{{SM: 86}, {SM: 90, ConfidentialComputing: confidential}}}); err != nil {
			t.Fatal(err)
		}
		w, log := watch(t, h)
		w.Cards()
		cards := w.Cards()
		if len(cards) != 2 || (Supply(cards[1].Device, "compute-class") == nil) != confidential || strings.Count(log.String(), "health and links are unknown") != 1 {
			t.Errorf("got %v\n%s", cards, log)
		}
	}
}

func TestALostCardKeepsItsPlaceAndDrainsTheNode(t *testing.T) {
	h := bareHost(t, nil)
	h.NVML = testkit.Library(t, nvml.Library)
	w, _ := watch(t, h)
	before := w.Cards()
	testkit.Event(t, h.NVML, "1 8 79")
	if err := w.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	after := w.Cards()
	for i, card := range before {
		if now := after[i]; now.Device.Id != card.Device.Id || now.Exposure.GetNumber() != uint32(i) || !strings.HasPrefix(now.Device.Fault, "Xid 79") {
			t.Errorf("card %d: %v", i, now)
		}
	}
}

func TestXidPolicy(t *testing.T) {
	for _, c := range []struct {
		xid          uint64
		at           []time.Duration
		own, another bool // whether that card is drained
	}{
		{31, []time.Duration{0, time.Hour, 2 * time.Hour}, false, false},
		{63, []time.Duration{0}, false, false},
		{95, []time.Duration{0}, true, false},
		{54, []time.Duration{0}, true, true},
		{94, []time.Duration{0, time.Second, 2 * time.Second, time.Hour}, false, false},
		{94, []time.Duration{0, time.Hour, 25 * time.Hour}, false, false},
		{94, []time.Duration{0, time.Hour, 2 * time.Hour}, true, false},
	} {
		h := newHealth()
		for _, at := range c.at {
			h.record(nvml.Event{UUID: "a", Kind: nvml.Xid, Xid: c.xid}, time.Unix(0, 0).Add(at))
		}
		if own, another := h.fault(nvml.Card{UUID: "a"}), h.fault(nvml.Card{UUID: "b"}); (own != "") != c.own || (another != "") != c.another {
			t.Errorf("Xid %d at %v: %q and %q", c.xid, c.at, own, another)
		}
	}
}

func TestModelledCards(t *testing.T) {
	wanted := []*backendv1.Modelled{{Profile: "sm86", Count: 1}, {Profile: "sm121", Count: 1}, {Profile: "sm86", Count: 1}}
	cards, err := Modelled("n1", wanted, 0)
	if err != nil {
		t.Fatal(err)
	}
	again, _ := Modelled("n1", wanted, 0)
	uuids := map[string]bool{}
	for i, id := range []string{"sm86-0", "sm121-0", "sm86-1"} {
		card := cards[i]
		if card.Device.Id != id || !card.Device.Modelled || card.Exposure.Uuid != again[i].Exposure.Uuid || uuids[card.Exposure.Uuid] {
			t.Errorf("got %v", card)
		}
		uuids[card.Exposure.Uuid] = true
		for _, s := range card.Device.Supplies {
			if s.Kind != "modelled" {
				t.Errorf("got %v", s)
			}
		}
	}
	if _, err := Modelled("n1", []*backendv1.Modelled{{Profile: "sm80", Count: 1}}, 0); err == nil || !strings.Contains(err.Error(), "sm86, sm90, sm121") {
		t.Errorf("got %v", err)
	}
}
