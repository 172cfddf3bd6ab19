package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/nvml"
)

type policy int

const (
	keepCard  policy = iota // the job's own fault, or only worth a line in the log
	recurring               // once may be chance
	drainCard
	drainNode
)

// xidPolicies lists the Xids that are not the job's own fault, as ranges.
var xidPolicies = []struct {
	first, last uint64
	policy      policy
	cause       string
}{
	{39, 41, recurring, "copy engine error"},
	{46, 46, drainCard, "the card stopped processing"},
	{48, 48, drainCard, "double-bit ECC error"},
	{54, 54, drainNode, "a power cable is not attached"},
	{62, 62, drainCard, "a microcontroller halted"},
	{64, 64, drainCard, "memory remapping failed"},
	{70, 72, recurring, "copy engine error"},
	{74, 74, drainCard, "NVLink error"},
	{75, 77, recurring, "copy engine error"},
	{79, 79, drainNode, "a card has fallen off the bus"},
	{80, 80, recurring, "corrupted data reached the card"},
	{85, 85, recurring, "copy engine error"},
	{94, 94, recurring, "contained memory error"},
	{95, 95, drainCard, "uncontained memory error"},
	{109, 109, drainCard, "a context switch timed out"},
	{110, 110, drainCard, "security fault"},
	{119, 120, drainCard, "firmware error"},
	{126, 135, recurring, "copy engine error"},
	{136, 136, drainCard, "link training failed"},
	{140, 140, drainCard, "unrecovered ECC error"},
	{143, 143, drainCard, "the card failed to initialise"},
	// NVLink errors of either severity share these numbers. A fatal one also sets the recovery action.
	{144, 150, recurring, "NVLink error"},
	{155, 155, drainCard, "NVLink error"},
	{156, 156, drainCard, "a resource was retired"},
	{158, 158, drainCard, "fatal timeout"},
	{171, 172, drainCard, "uncorrectable ECC error"},
}

// A recurring error drains its card at the third episode in a day. One job's burst of events is one episode.
const (
	episodeGap    = time.Minute
	episodeWindow = 24 * time.Hour
	episodeLimit  = 3
)

// health remembers what events have said of each card.
type health struct {
	node     string // a fault of every card
	cards    map[string]string
	episodes map[string][]time.Time
}

func newHealth() *health {
	return &health{cards: map[string]string{}, episodes: map[string][]time.Time{}}
}

func (h *health) fault(c nvml.Card) string { return cmp.Or(h.cards[c.UUID], h.node, c.Problem) }

// failed reports whether the card's own work is lost. That on the other cards of a drained node may finish.
func (h *health) failed(c nvml.Card) bool { return h.cards[c.UUID] != "" || c.Problem == stillSilent }

func (h *health) record(e nvml.Event, now time.Time) {
	verdict, cause := judge(e)
	if verdict == recurring {
		recent := slices.DeleteFunc(h.episodes[e.UUID], func(t time.Time) bool { return now.Sub(t) > episodeWindow })
		if len(recent) == 0 || now.Sub(recent[len(recent)-1]) >= episodeGap {
			recent = append(recent, now)
		}
		if h.episodes[e.UUID] = recent; len(recent) >= episodeLimit {
			verdict, cause = drainCard, fmt.Sprintf("%s, %d times in a day", cause, episodeLimit)
		}
	}
	switch verdict {
	case drainCard:
		h.cards[e.UUID] = cmp.Or(h.cards[e.UUID], cause+"; stop the agent, reset the card, start the agent, and run sched node qualify")
	case drainNode:
		h.node = cmp.Or(h.node, fmt.Sprintf("%s, on %s; check the hardware and reboot the node", cause, e.UUID))
		h.cards[e.UUID] = cmp.Or(h.cards[e.UUID], h.node)
	}
}

func judge(e nvml.Event) (policy, string) {
	switch e.Kind {
	case nvml.DoubleBitECC:
		return drainCard, "double-bit ECC error"
	case nvml.Unavailable:
		return drainCard, "the card has become unavailable"
	case nvml.Xid:
		for _, row := range xidPolicies {
			if row.first <= e.Xid && e.Xid <= row.last {
				return row.policy, fmt.Sprintf("Xid %d (%s)", e.Xid, row.cause)
			}
		}
	}
	return keepCard, ""
}
