package mirror

import (
	"bytes"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
)

// firstBeats is the interval until a leader has said what the grace period is.
const firstBeats = 250 * time.Millisecond

// Outgoing gives the messages to publish now, and when to ask again at the latest.
func (m *Mirror) Outgoing(now time.Duration) (messages []*wire.Status, next time.Duration) {
	interval := firstBeats
	if m.held != nil {
		interval = wire.BeatInterval(m.grace)
	}
	page := m.status()
	page.Missing = m.missing()
	beat := m.beatNow || now >= m.lastBeat+interval
	if beat {
		m.lastBeat = now
		page.Beat = &wire.Beat{Session: m.session, SentNs: int64(now)}
		if !bytes.Equal(m.digest, m.clusterDigest) {
			page.Inventory = m.inventory
		}
	}
	size := 0
	for _, key := range m.keys() {
		w := m.work[key]
		if w.report == nil || w.abandoned || !w.unsent && !beat {
			continue
		}
		w.unsent = false
		if size += proto.Size(w.report); size > wire.PageBytes && len(page.Reports) > 0 {
			messages, page, size = append(messages, page), m.status(), proto.Size(w.report)
		}
		page.Reports = append(page.Reports, w.report)
	}
	if beat || m.statusDue || len(page.Reports) > 0 {
		messages = append(messages, page)
	}
	m.beatNow, m.statusDue = false, false
	return messages, m.lastBeat + interval
}

func (m *Mirror) status() *wire.Status {
	return &wire.Status{Protocol: wire.Protocol, Held: m.held, Clearing: m.clearing()}
}
