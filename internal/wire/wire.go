// Package wire holds what servers and agents say to each other, and the NATS
// subjects that they say it on.
package wire

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
)

const (
	// Protocol is raised only by a change that a neighbouring release cannot ignore.
	Protocol = 1
	// PageBytes bounds the orders or reports in one message, well below NATS's limit of 1 MiB.
	PageBytes = 512 << 10
	// MaxInventoryBytes leaves room for an inventory beside a page of reports.
	MaxInventoryBytes = 384 << 10
	// AllStatusSubjects is what the leader listens on.
	AllStatusSubjects = "up.*.status"
)

// BeatInterval is how often a node sends a heartbeat, under a grace period.
func BeatInterval(grace time.Duration) time.Duration { return min(grace/6, 2*time.Second) }

// Lease is how long fenced tasks may run after an answered heartbeat was sent.
// The rest of the grace period is for killing them, and for clocks that drift.
func Lease(grace time.Duration) time.Duration { return grace - grace/6 }

// StatusSubject is where a node publishes. No other node may.
func StatusSubject(node string) string { return "up." + node + ".status" }

// DesiredSubject is where a node listens. No other node may.
func DesiredSubject(node string) string { return "down." + node + ".desired" }

// Sender names the node behind a status subject. It is the only word on who
// sent a message that can be trusted.
func Sender(subject string) string {
	return strings.TrimSuffix(strings.TrimPrefix(subject, "up."), ".status")
}

// Key is an AttemptID that can be compared, and used in maps.
type Key struct {
	Job              uint64
	Position, Number uint32
	Epoch            uint64
}

// Key converts the id.
func (id *AttemptID) Key() Key {
	return Key{id.GetJob(), id.GetPosition(), id.GetNumber(), id.GetEpoch()}
}

// ID converts the key.
func (k Key) ID() *AttemptID {
	return &AttemptID{Job: k.Job, Position: k.Position, Number: k.Number, Epoch: k.Epoch}
}

// Compare orders keys by job, element and attempt.
func (k Key) Compare(o Key) int {
	return cmp.Or(cmp.Compare(k.Job, o.Job), cmp.Compare(k.Position, o.Position),
		cmp.Compare(k.Number, o.Number), cmp.Compare(k.Epoch, o.Epoch))
}

// String is safe as a file name.
func (k Key) String() string {
	return fmt.Sprintf("%d.%d.%d.%d", k.Job, k.Position, k.Number, k.Epoch)
}

// Before reports whether v is older than o.
func (v *Version) Before(o *Version) bool {
	return cmp.Or(cmp.Compare(v.GetEpoch(), o.GetEpoch()), cmp.Compare(v.GetIndex(), o.GetIndex())) < 0
}

// Digest lets a node and the leader compare inventories without sending them.
func (i *Inventory) Digest() []byte {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(i) // fails only on text that is not UTF-8
	sum := sha256.Sum256(encoded)
	return sum[:16]
}

// APIs lists the servers' API addresses.
func APIs(servers []*Server) []string {
	addresses := make([]string, len(servers))
	for i, s := range servers {
		addresses[i] = s.GetApi()
	}
	return addresses
}
