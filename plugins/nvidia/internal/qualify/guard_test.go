package qualify

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/program"
)

func TestNothingLeavesACardThatHasGoneWrong(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var flip atomic.Uint32
	driver, err := model.New(model.Config{Cards: []model.Card{{SM: 86}}, Condition: func() model.Condition { return model.Condition{Flip: flip.Load()} }})
	must(err)
	probes, err := makeProbes(86, program.UVM, smallVocabulary)
	must(err)
	counting := probes[6].program
	card, err := counting.Open(driver, "")
	must(err)
	g := NewGuard(card, counting)
	defer g.Close()

	// The canary borrows the counters' own memory, between their steps.
	for round := range uint32(3) {
		var got bytes.Buffer
		_, err = g.Run(t.Context(), 1)
		must(errors.Join(err, g.Read(t.Context(), 0, &got)))
		want := words(probeThreads, func(uint32) uint32 { return countLaunches * (round + 1) })
		if rest, right := bytes.CutPrefix(got.Bytes(), want); !right || len(bytes.Trim(rest, "\x00")) > 0 || g.Suspicion != "" {
			t.Fatalf("after %d steps: % x", round+1, got.Bytes())
		}
	}
	flip.Store(1 << 20)
	_, err = g.Run(t.Context(), 1)
	must(err)
	for range 2 {
		var got bytes.Buffer
		if err := g.Read(t.Context(), 0, &got); !errors.Is(err, errWrong) || got.Len() > 0 || g.Suspicion == "" {
			t.Errorf("got %v and %d bytes", err, got.Len())
		}
	}
}
