package qualify

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/model"
)

// A check's process is this binary again, with "check TROUBLE NVML CUDA". The model stands in for its kernel driver.
func TestMain(m *testing.M) {
	if len(os.Args) != 5 || os.Args[1] != "check" {
		m.Run()
		return
	}
	trouble := os.Args[2]
	cards := []model.Card{{SM: 90, UUID: testkit.FirstH100}, {SM: 90, UUID: testkit.SecondH100}}
	d, err := model.New(model.Config{DriverVersion: "570.86.15", Cards: cards, GVisor: trouble == "sandbox"})
	if err == nil {
		err = Serve(context.Background(), inventory.Host{NVML: os.Args[3], CUDA: os.Args[4], Driver: troubled{d, trouble}}, os.Stdin, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type troubled struct {
	driver.Driver
	trouble string
}

func (d troubled) Open(path string) (driver.FD, error) {
	if d.trouble == "hang" && strings.HasSuffix(path, "uvm") {
		time.Sleep(time.Hour)
	}
	return d.Driver.Open(path)
}

func (d troubled) Store(at *uint32, value uint32) {
	if d.trouble == "crash" {
		host, _ := os.Hostname()
		panic("lost " + testkit.FirstH100 + " on " + host)
	}
	d.Driver.Store(at, value)
}

func run(t *testing.T, trouble string, o Options) *Record {
	if o.Command == nil {
		absent := filepath.Join(t.TempDir(), "absent")
		o.Command = []string{os.Args[0], "check", trouble, absent, absent}
	}
	r, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func summary(r *Record) string {
	var parts []string
	for _, c := range r.Checks {
		part := strings.TrimSpace(c.Name+" "+c.Variant) + " " + string(c.Outcome)
		for _, s := range c.Stages {
			if s.Outcome != Passed {
				part += " " + s.Name
			}
		}
		if c.Model != "" && c.Model != "agrees" {
			part += " (" + c.Model + ")"
		}
		parts = append(parts, part)
	}
	return fmt.Sprintf("%s %v: %s", r.Evidence, r.Qualified, strings.Join(parts, ", "))
}

func expect(t *testing.T, r *Record, want string) {
	t.Helper()
	if got := summary(r); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
		for _, c := range r.Checks {
			t.Log(c.Stages)
		}
	}
}

func TestEveryModelledCardQualifies(t *testing.T) {
	for _, profile := range inventory.Profiles() {
		r := run(t, "", Options{Devices: profile + ":1"})
		expect(t, r, "modelled true: discovery passed, cuda skipped open, uvm passed, direct-rm passed")
		if uvm := r.Checks[2]; uvm.WarmLaunchNanoseconds <= 0 || uvm.Model != "agrees" || len(uvm.Stages) != 12 {
			t.Errorf("%s: %+v", profile, uvm.Stages)
		}
	}
}

// The stand-in for libcuda runs only target-gather, so the probes that store must show as wrong.
func TestResultsAreCompared(t *testing.T) {
	command := []string{os.Args[0], "check", "", testkit.Library(t, "libnvidia-ml.so.1"), testkit.Library(t, "libcuda.so.1")}
	r := run(t, "", Options{Command: command, Card: testkit.SecondH100})
	expect(t, r, "measured false: discovery passed, cuda failed store shared-barrier stack steps, uvm passed, direct-rm passed")
	if r.Card != (Card{Model: "NVIDIA H100", InstructionSet: 90, MemoryBytes: 80 << 30, DriverVersion: "570.86.15"}) || r.WarmLaunchRatio <= 0 {
		t.Errorf("got %+v and %+v", r.Card, r.Checks[1])
	}
}

func TestTheBaselineSurvivesARefusedCubin(t *testing.T) {
	nvml := testkit.Library(t, "libnvidia-ml.so.1", `-DDRIVER="610.10"`)
	r := run(t, "", Options{Command: []string{os.Args[0], "check", "", nvml, testkit.Library(t, "libcuda.so.1", `-DMAGIC=".ver"`)}})
	expect(t, r, "measured false: discovery passed, cuda failed copy, uvm skipped open, direct-rm skipped open")
	if r.Checks[1].WarmLaunchNanoseconds <= 0 {
		t.Errorf("got %+v", r.Checks[1])
	}
	testkit.Run(t, t.TempDir(), "ptxas", "-arch=sm_90", "--input-as-string", exitPTX)
}

func TestAnInterruptedRunKeepsItsRecord(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, err := Run(ctx, Options{Devices: "sm86", Command: []string{os.Args[0], "check", "", "", ""}, Progress: func(c Check) {
		if c.Name == "uvm" {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	expect(t, r, "modelled false: discovery passed, cuda skipped open, uvm passed")
}

func TestOneFailureHidesNoOther(t *testing.T) {
	r := run(t, "crash", Options{})
	expect(t, r, "measured false: discovery passed, cuda skipped open, uvm failed semaphore, direct-rm failed semaphore, "+
		"uvm other-qmd-type failed semaphore, uvm group-0x1f failed semaphore, uvm group-0 failed semaphore, "+
		"uvm mesa failed semaphore, uvm prefetch failed semaphore, uvm bar1-doorbell failed semaphore")
	if uvm := r.Checks[2]; len(uvm.Trace) == 0 || !strings.Contains(uvm.Stages[1].Detail, "lost <card> on <host>") {
		t.Errorf("got %+v", uvm)
	}
}

func TestAHungCheckIsKilled(t *testing.T) {
	var c collector
	req := request{Check: "uvm", Card: Card{InstructionSet: 90}, Limit: 100 * time.Millisecond}
	if c.end(runProcess(t.Context(), []string{os.Args[0], "check", "hang", "", ""}, req, c.take)); c.Outcome != TimedOut {
		t.Errorf("got %+v", c.Stages)
	}
}

func TestAnUnknownBranchIsNotTried(t *testing.T) {
	nvml := testkit.Library(t, "libnvidia-ml.so.1", `-DDRIVER="610.10"`)
	r := run(t, "", Options{Command: []string{os.Args[0], "check", "", nvml, nvml + ".absent"}})
	expect(t, r, "measured false: discovery passed, cuda skipped open, uvm skipped open, direct-rm skipped open")
}

func TestARecordHoldsTheModelToIt(t *testing.T) {
	r := run(t, "sandbox", Options{})
	expect(t, r, "measured true: discovery passed, cuda skipped open, uvm passed, direct-rm refused open")
	path, err := r.Write(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	if filepath.Base(path) != "sm90-570.86.15-measured.json" || strings.Contains(string(text), "GPU-") {
		t.Errorf("%s:\n%s", path, text)
	}
	replayFile(t, path)

	otherCall, otherResult := r.Checks[2], r.Checks[2]
	otherCall.Trace, otherResult.Stages = slices.Clone(otherCall.Trace), slices.Clone(otherResult.Stages)
	otherCall.Trace[30].Bytes++
	otherResult.Stages[5].Digest = "0"
	for want, changed := range map[string]Check{"ioctl 31:": otherCall, "stage store:": otherResult} {
		if err := Replay(t.Context(), r.Card, changed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	if err := os.WriteFile(path, []byte(`{"version": 2, "checks": "changed"}`), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(path); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("got %v", err)
	}
}

func TestRecordsFromHardware(t *testing.T) {
	paths, _ := filepath.Glob("testdata/records/*.json")
	if len(paths) == 0 {
		t.Skip("no record from a real card has been committed yet")
	}
	for _, path := range paths {
		replayFile(t, path)
	}
}

func replayFile(t *testing.T, path string) {
	r, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range r.Checks[1:] {
		if c.Outcome == Passed || c.Outcome == Refused {
			if err := Replay(t.Context(), r.Card, c); err != nil {
				t.Errorf("%s: %s %s: %v", path, c.Name, c.Variant, err)
			}
		}
	}
}
