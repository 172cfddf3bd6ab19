package inventory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/nvml"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/protocol/backendv1"
)

const (
	surveyEvery = 30 * time.Second
	// eventSlice is how long one wait for an event blocks, which nothing can interrupt.
	eventSlice = 200 * time.Millisecond

	// One survey that misses a card does not end the jobs on it.
	silent      = "the card did not answer the last survey"
	stillSilent = "the card no longer answers; see the kernel log, and reboot the node"
)

// Watcher follows a host's real cards.
type Watcher struct {
	host    Host
	node    string
	log     io.Writer
	session *nvml.Session
	health  *health
	last    survey
	trouble string // the latest that was logged
}

// Watch starts to follow the cards. Trouble with the driver goes to log.
func (h Host) Watch(node string, log io.Writer) *Watcher {
	return &Watcher{host: h, node: node, log: log, health: newHealth()}
}

// Close lets go of the cards.
func (w *Watcher) Close() {
	if w.session != nil {
		w.session.Close()
	}
}

// Cards looks at the cards now. A host with no driver has none, until one is loaded.
func (w *Watcher) Cards() []*backendv1.Found {
	s, err := w.survey()
	if err = errors.Join(append(s.Unreadable, err)...); err != nil && err.Error() != w.trouble {
		w.trouble = err.Error()
		fmt.Fprintf(w.log, "looking for NVIDIA cards: %v\n", err)
	}
	if len(s.Cards) == 0 {
		s.DriverVersion, s.Confidential, s.by = w.last.DriverVersion, w.last.Confidential, w.last.by
	}
	// A card that stops answering stays listed, in its place, so that its fault shows and no number moves.
	for i, old := range w.last.Cards {
		if !slices.ContainsFunc(s.Cards, func(c nvml.Card) bool { return c.UUID == old.UUID }) {
			if old.Problem == silent || old.Problem == stillSilent {
				old.Problem = stillSilent
			} else {
				old.Problem = silent
			}
			s.Cards = slices.Insert(s.Cards, min(i, len(s.Cards)), old)
		}
	}
	if w.last = s; len(s.Cards) == 0 {
		return nil
	}
	return w.host.devices(w.node, s, w.health)
}

func (w *Watcher) survey() (survey, error) {
	var noNVML error
	if w.session == nil {
		w.session, noNVML = nvml.Open(w.host.NVML)
	}
	if noNVML == nil {
		host, err := w.session.Survey()
		return survey{Host: host, by: "NVML"}, err
	}
	s, err := w.host.askDriver()
	if errors.Is(noNVML, nvml.ErrNoDriver) && errors.Is(err, rm.ErrNoDriver) {
		return s, nil
	}
	return s, errors.Join(fmt.Errorf("without NVML, health and links are unknown: %w", noNVML), err)
}

// Wait returns when the cards may have changed, or with the error of a context that has ended.
func (w *Watcher) Wait(ctx context.Context) error {
	period, cancel := context.WithTimeout(ctx, surveyEvery)
	defer cancel()
	for w.session != nil && period.Err() == nil {
		if e, ok := w.session.Wait(eventSlice); ok {
			if e.Kind == nvml.Xid {
				fmt.Fprintf(w.log, "%s reported Xid %d\n", e.UUID, e.Xid)
			}
			w.health.record(e, time.Now())
			return ctx.Err()
		}
	}
	<-period.Done()
	return ctx.Err()
}
