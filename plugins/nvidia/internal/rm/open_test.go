package rm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/model"
)

const someUUID = "GPU-0123abcd-4567-89ab-cdef-0123456789ab"

func TestCallSequence(t *testing.T) {
	for _, lifecycle := range lifecycles {
		var got strings.Builder
		h := open(t, newModel(t, model.Config{}), Config{Lifecycle: lifecycle, Trace: func(c Call) {
			fmt.Fprintf(&got, "%s %s %#x %#x %d\n", c.Node, c.Name, c.Request, c.Detail, c.Bytes)
		}})
		check(t, h.Close())
		path := "testdata/calls-" + lifecycle.String() + ".txt"
		if diff := cmp.Diff(string(must(os.ReadFile(path))(t)), got.String()); diff != "" {
			t.Errorf("%s:\n%s", path, diff)
		}
	}
}

func TestCardsAndChoiceByUUID(t *testing.T) {
	m := newModel(t, model.Config{Cards: []model.Card{
		{SM: 86, Hidden: true}, {SM: 90, MIG: true}, {SM: 120, UUID: someUUID, VideoBytes: 8 << 30},
	}})
	cards := must(Cards(m))(t)
	if len(cards) != 2 || cards[0].Unusable == nil {
		t.Fatalf("got %+v", cards)
	}
	h := open(t, m, Config{UUID: "GPU-" + strings.ToUpper(someUUID[4:])})
	want := Card{
		UUID: someUUID, Minor: 2, PCI: "0000:03:00.0", DriverVersion: model.DefaultDriverVersion,
		SM: 120, Arch: cards[1].Arch, VideoBytes: 8 << 30, FreeBytes: 8 << 30,
	}
	if h.Card() != want || cards[1] != want {
		t.Errorf("opened %+v and listed %+v", h.Card(), cards[1])
	}
}

func TestOpenRefusesByName(t *testing.T) {
	for _, c := range []struct {
		want   string
		model  model.Config
		config Config
	}{
		{`driver-branch: driver "610.10" is of a branch`, model.Config{DriverVersion: "610.10"}, Config{}},
		{`driver-branch: driver "550.40.07"`, model.Config{DriverVersion: "550.40.07"}, Config{}},
		{"MIG is on", model.Config{Cards: []model.Card{{SM: 90, MIG: true}}}, Config{}},
		{"confidential computing is on", model.Config{Cards: []model.Card{{SM: 90, ConfidentialComputing: true}}}, Config{}},
		{"open /dev/nvidia0: no such file", model.Config{Cards: []model.Card{{SM: 86, Hidden: true}}}, Config{}},
		{"the arena region (2147483648 bytes): the driver refused ALLOC 0x40: out of memory",
			model.Config{Cards: []model.Card{{SM: 86, VideoBytes: 1 << 30}}}, Config{}},
		{"card " + someUUID + " is not among those", model.Config{}, Config{UUID: someUUID}},
		{"does not name a whole card", model.Config{}, Config{UUID: "MIG" + someUUID[3:]}},
		{"gVisor refuses direct RM", model.Config{GVisor: true}, Config{Lifecycle: DirectRM}},
		{"load the nvidia-uvm module", model.Config{Fail: missing(abi.UVMNode)}, Config{}},
	} {
		c.config.Plan = arena.Coppelius()
		_, err := Open(newModel(t, c.model), c.config)
		wantError(t, err, c.want)
	}
	_, err := Open(newModel(t, model.Config{}), Config{})
	wantError(t, err, "arena plan")
	if _, err := Cards(newModel(t, model.Config{Fail: missing(abi.ControlNode)})); !errors.Is(err, ErrNoDriver) {
		t.Errorf("a host without a driver gave %v", err)
	}
}

func missing(path string) func(string) model.Failure {
	return func(call string) (f model.Failure) {
		if call == "open "+path {
			f.Errno = syscall.ENOENT
		}
		return f
	}
}

func TestUVMRunsUnderGVisor(t *testing.T) {
	wantCount(t, open(t, newModel(t, model.Config{GVisor: true}), Config{}), 1, 1)
}

func TestCallsThatChangeACardNeverReachTheDriver(t *testing.T) {
	spy := &ioctlCounter{Model: newModel(t, model.Config{})}
	h := must(Open(spy, Config{Plan: tinyPlan()}))(t)
	defer func() { check(t, h.Close()) }()
	c := h.client
	spy.ioctls = 0
	for _, command := range []uint32{
		0x2080200A, 0x2080205B, 0x2080206F, 0x20802092, 0x20800112, // clocks and power
		0x20800130, 0x20800134, 0x20800136, 0x20800174, 0x20800183, 0x800287, 0xB01, 0x20800143, // modes
		0x278, 0x208001A9, 0x208001AC, 0x20801321, // reset and drain
		0x20800122, 0x20801804, 0x20801805, 0x20801115, 0x2080220A, 0x20800407, // shared hardware
	} {
		_, err := c.control(h.device.subdevice, abi.Command{Number: command, Struct: abi.Token}, nil)
		wantError(t, err, "not on the allow-list")
	}
	for _, class := range []uint32{0xB2CC, 0x83DE} { // profiler, debugger
		_, err := c.alloc(new(undo), h.device.subdevice, class, abi.Message{})
		wantError(t, err, "not on the allow-list")
	}
	for _, escape := range []uint32{0x33, 0x38, 0x39, 0x4D} {
		_, err := c.call(c.ctl, abi.Op{Name: abi.OpFree.Name, Number: escape, Struct: abi.Free}, nil)
		wantError(t, err, "not on the allow-list")
	}
	if spy.ioctls != 0 {
		t.Errorf("%d calls reached the driver", spy.ioctls)
	}
}

type ioctlCounter struct {
	*model.Model
	ioctls int
}

func (d *ioctlCounter) Ioctl(fd driver.FD, request uint32, arg []byte) error {
	d.ioctls++
	return d.Model.Ioctl(fd, request, arg)
}

func TestThereIsOneIoctlCallSite(t *testing.T) {
	sites := 0
	for _, path := range must(filepath.Glob("*.go"))(t) {
		if !strings.HasSuffix(path, "_test.go") {
			sites += strings.Count(string(must(os.ReadFile(path))(t)), ".Ioctl(")
		}
	}
	if sites != 1 {
		t.Errorf("%d places call Ioctl; all but one would pass the allow-list by", sites)
	}
}
