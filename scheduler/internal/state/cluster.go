package state

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Kept of each kind, so that a flood of jobs pushes out no admin's action.
const auditEntries = 25_000

// DefaultSettings gives the settings of a new cluster.
func DefaultSettings() *schedv1.Settings {
	return &schedv1.Settings{
		NodeGrace: durationpb.New(30 * time.Second), AllowRoot: new(false), CheckpointDir: new(""),
		Retention: durationpb.New(30 * 24 * time.Hour), RetainedJobs: new(uint32(100_000)),
		JobsPerUser: new(uint32(100_000)), RequestsPerSecond: new(uint32(2000)),
		AutoDrainPercent: new(uint32(25)), Policy: new(place.Default().Name),
	}
}

// Overlay returns the settings with the fields that change sets.
func Overlay(settings, change *schedv1.Settings) *schedv1.Settings {
	result := proto.CloneOf(settings)
	change.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		result.ProtoReflect().Set(field, value)
		return true
	})
	return result
}

func (t *transition) found(f *statepb.Found) {
	if t.Founded() {
		return
	}
	t.header.Epoch, t.header.Settings = 1, f.GetSettings()
	t.notePolicy()
	t.record("cluster: founded")
	t.addToken(f.GetAdmin())
}

func (v *View) notePolicy() {
	if policy, err := place.PolicyNamed(v.Settings().GetPolicy()); err == nil {
		v.cluster.SetPolicy(policy)
	}
}

func (t *transition) configure(change *schedv1.Settings) {
	before := t.Settings()
	t.header.Settings = Overlay(before, change)
	// Without a node, there is no lease to wait out.
	if !proto.Equal(before.GetNodeGrace(), t.Settings().GetNodeGrace()) && t.nodes.rows.Len() > 0 {
		t.header.NoLossBefore = max(t.header.GetNoLossBefore(), t.now+int64(before.GetNodeGrace().AsDuration()))
		t.touchAllNodes()
	}
	t.withdrawSpared()
	if before.GetPolicy() != t.Settings().GetPolicy() {
		t.notePolicy()
		t.replan = true
	}
	fields := change.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); change.ProtoReflect().Has(field) {
			value := change.ProtoReflect().Get(field).Interface()
			if m, ok := value.(protoreflect.Message); ok {
				if d, ok := m.Interface().(*durationpb.Duration); ok {
					value = d.AsDuration()
				}
			}
			t.record("setting %s: set to %v", field.Name(), value)
		}
	}
}

// Expired reports whether a token is past its lifetime.
func Expired(token *schedv1.Token, now time.Time) bool {
	return token.GetExpiresAt() != nil && !now.Before(token.GetExpiresAt().AsTime())
}

func (t *transition) addToken(token *statepb.Token) {
	for _, old := range t.Tokens() {
		if Expired(old, timeOf(t.now)) {
			t.tokens.remove(old.GetId())
		}
	}
	details := token.GetDetails()
	t.tokens.put(details.GetId(), token)
	role := strings.ToLower(strings.TrimPrefix(details.GetRole().String(), "ROLE_"))
	t.record("token %s: created for %s", details.GetId(), strings.TrimSpace(role+" "+details.GetUser()))
}

func (t *transition) revokeToken(id string) error {
	if t.tokens.get(id) == nil {
		return refuse(ErrNotFound, "there is no token %q; sched token list shows their ids", id)
	}
	for _, other := range t.Tokens() {
		if other.GetId() != id && other.GetRole() == schedv1.Role_ROLE_ADMIN && !Expired(other, timeOf(t.now)) {
			t.tokens.remove(id)
			t.record("token %s: revoked", id)
			return nil
		}
	}
	return refuse(ErrConflict, "token %s is the last admin's; create another one first", id)
}

func (t *transition) putMember(m *statepb.Member) {
	name := m.GetServer().GetName()
	t.members.put(name, m)
	t.touchAllNodes()
	t.record("server %s: listens on %s", name, m.GetServer().GetApi())
}

func (t *transition) removeMember(name string) {
	if t.members.get(name) != nil {
		t.members.remove(name)
		t.touchAllNodes()
		t.record("server %s: removed", name)
	}
}

// record adds to the audit log, if somebody asked for the change.
func (t *transition) record(format string, args ...any) {
	if t.actor == "" {
		return
	}
	t.header.LastAudit++
	entry := &schedv1.AuditEntry{Serial: t.header.GetLastAudit(), Time: stamp(t.now), Actor: t.actor, Action: fmt.Sprintf(format, args...)}
	t.audit.put(entry.GetSerial(), entry)
	trail := &t.auditTrail[auditKind(entry)]
	if *trail = append(*trail, entry.GetSerial()); len(*trail) > auditEntries {
		t.audit.remove((*trail)[0])
		*trail = (*trail)[1:]
	}
}

// auditKind is 1 for what was done to a job, and 0 for the rest.
func auditKind(entry *schedv1.AuditEntry) int {
	if strings.HasPrefix(entry.GetAction(), "job ") {
		return 1
	}
	return 0
}
