package state

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// theHost is the name of the subject that is no device.
	theHost = ""
	// How many devices that a node no longer has are remembered.
	maxMissing = 64
	vanished   = "it has vanished from the node"
)

// chart is one node's health, open for change.
type chart struct {
	*statepb.Health
	t    *transition
	node *statepb.Node
	// Devices whose work is ruined, with why.
	ruined map[string]string
}

func (t *transition) openChart(name string) *chart {
	n := t.nodes.edit(name)
	if n == nil {
		return nil
	}
	if n.Health == nil {
		n.Health = &statepb.Health{}
	}
	return &chart{n.Health, t, n, map[string]string{}}
}

// changeHealth edits a node's health, if there is such a node, and all that follows from it.
func (t *transition) changeHealth(name string, change func(*chart)) {
	if c := t.openChart(name); c != nil {
		change(c)
		c.close()
		t.withdrawSpared()
	}
}

func (c *chart) close() {
	t, name := c.t, c.node.GetName()
	c.startRound()
	t.census.count(c.node)
	t.changeNode(name, func(*statepb.Node) {})
	t.compareRates()
	if len(c.ruined) == 0 {
		return
	}
	for _, key := range t.bookings(name) {
		e := t.elements.get(key)
		for _, id := range t.devicesOf(name, key) {
			if why := c.ruined[id]; why != "" {
				t.report(name, &wire.Report{Id: attemptKey(e, active(e)).ID(), Failure: &schedv1.Failure{
					Cause: schedv1.Cause_CAUSE_NODE_UNFIT, Message: fmt.Sprintf("device %s of node %s: %s", id, name, why),
				}})
			}
		}
	}
}

func (v *View) devicesOf(node string, key elementKey) []string {
	return active(v.elements.get(key)).GetShares()[v.booked[node][key]].GetDevices()
}

// users counts the attempts that hold each of a node's devices.
func (v *View) users(node string) map[string]int {
	count := map[string]int{}
	for key := range v.booked[node] {
		for _, id := range v.devicesOf(node, key) {
			count[id]++
		}
	}
	return count
}

func subjectIndex(h *statepb.Health, device string) (int, bool) {
	return slices.BinarySearchFunc(h.GetSubjects(), device, func(s *statepb.Subject, device string) int { return strings.Compare(s.GetDevice(), device) })
}

func subjectOf(n *statepb.Node, device string) *statepb.Subject {
	if i, found := subjectIndex(n.GetHealth(), device); found {
		return n.GetHealth().GetSubjects()[i]
	}
	return nil
}

func deviceOf(inventory *wire.Inventory, id string) *schedv1.Device {
	for _, d := range inventory.GetDevices() {
		if d.GetId() == id {
			return d
		}
	}
	return nil
}

// takeInventory holds a node's new inventory against what is known of the node.
func (c *chart) takeInventory(inventory *wire.Inventory) {
	before, qualifier := c.node.GetInventory(), inventory.GetQualifier()
	c.node.Inventory = inventory
	if qualifier == nil { // so nothing could end a hold
		c.endRound()
		for _, s := range c.Subjects {
			s.Due = nil
		}
	}
	host, news := c.sight(theHost, identify(inventory.GetSupplies(), inventory.GetAddress(), qualifier.GetScripts()), before.GetSupplies())
	if scripted := len(qualifier.GetScripts()) > 0; news != "" && qualifier.GetOnJoin() && (scripted || c.t.peerFor(c.node, false) != "") {
		c.request(host, &statepb.Due{Reason: news, Holds: scripted})
	}
	listed := map[string]bool{theHost: true}
	for _, d := range inventory.GetDevices() {
		listed[d.GetId()] = true
		s, news := c.sight(d.GetId(), identify(d.GetSupplies(), d.GetModel(), d.GetModelled()), deviceOf(before, d.GetId()).GetSupplies())
		if news != "" && qualifier.GetOnJoin() {
			// Checks of a modelled device take nothing from the jobs on it.
			c.request(s, &statepb.Due{Reason: news, Holds: !d.GetModelled()})
		}
		if s.GetMissing() {
			if s.Missing = false; s.GetSickness() == "" {
				c.request(s, &statepb.Due{Reason: "it had vanished, and is back", Holds: true})
			}
		}
		if d.GetFailed() && d.GetFault() != "" {
			if c.ruined[d.GetId()] = d.GetFault(); s.GetSickness() == "" {
				c.sicken(s, d.GetFault(), c.addRecord(s, faultRecord(d.GetFault())))
			}
		}
	}
	for _, s := range c.Subjects {
		if !listed[s.GetDevice()] && !s.GetMissing() && !inventory.GetIncomplete() {
			c.lose(s, deviceOf(before, s.GetDevice()).GetSupplies())
		}
	}
	c.forgetMissing(maxMissing)
}

// identify changes when a card or its driver does.
func identify(supplies []*schedv1.Supply, traits ...any) []byte {
	lines := []string{fmt.Sprint(traits...)}
	for _, s := range supplies {
		if !s.GetNoisy() {
			lines = append(lines, fmt.Sprintf("%q %d %q", s.GetName(), s.GetAmount(), s.GetText()))
		}
	}
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	return sum[:12]
}

// sight notes that the host or a device is there, and says what is new about it, if anything.
func (c *chart) sight(device string, identity []byte, suppliedBefore []*schedv1.Supply) (s *statepb.Subject, news string) {
	i, known := subjectIndex(c.Health, device)
	if !known {
		c.Subjects = slices.Insert(c.Subjects, i, &statepb.Subject{Device: device})
	}
	switch s = c.Subjects[i]; {
	case !known:
		news = "it is new"
	case bytes.Equal(s.GetIdentity(), identity):
		return s, ""
	case device == theHost:
		news = "the host has changed"
	default:
		news = "the card or its driver has changed"
	}
	keepDiscovery(s, suppliedBefore)
	for _, r := range s.GetRecords() {
		r.Void = true
	}
	// What is being measured now is void too.
	if s.GetRunning() != nil {
		c.request(s, s.GetRunning())
	}
	s.Identity, s.Measures, s.Proven, s.Running = identity, nil, false, nil
	c.addRecord(s, &schedv1.EvidenceRecord{Kind: schedv1.RecordKind_RECORD_KIND_DISCOVERY, Reason: news})
	return s, news
}

func (c *chart) lose(s *statepb.Subject, suppliedBefore []*schedv1.Supply) {
	keepDiscovery(s, suppliedBefore)
	s.Missing, s.Withdrawn, s.Due, s.Running = true, false, nil, nil
	c.addRecord(s, faultRecord(vanished))
	c.ruined[s.GetDevice()] = vanished
}

// forgetMissing keeps only those that vanished last, and those that were made to.
func (c *chart) forgetMissing(keep int) {
	missing := slices.DeleteFunc(slices.Clone(c.Subjects), func(s *statepb.Subject) bool {
		return !s.GetMissing() || s.GetAilment() == schedv1.Ailment_AILMENT_ABSENT
	})
	slices.SortFunc(missing, func(a, b *statepb.Subject) int {
		return cmp.Compare(lastRecord(b).GetNumber(), lastRecord(a).GetNumber())
	})
	missing = missing[min(keep, len(missing)):]
	c.Subjects = slices.DeleteFunc(c.Subjects, func(s *statepb.Subject) bool { return slices.Contains(missing, s) })
}

// sicken flags a subject. withdrawSpared then takes it out of service, if the cap allows.
func (c *chart) sicken(s *statepb.Subject, why string, record uint64) {
	s.Sickness, s.SickRecord, s.Measures = why, record, nil
	c.ruined[s.GetDevice()] = why
}

func cure(s *statepb.Subject) { s.Sickness, s.SickRecord, s.Withdrawn = "", 0, false }

// withdrawSpared withdraws what is sick and still in service, as far as the cap allows.
func (t *transition) withdrawSpared() {
	for _, name := range slices.Collect(t.census.spared.all()) {
		hosts, devices := t.census.room(t.Settings().GetAutoDrainPercent())
		if hosts <= 0 && devices <= 0 {
			return
		}
		c, changed := t.openChart(name), false
		for _, s := range c.Subjects {
			room := &devices
			if s.GetDevice() == theHost {
				room = &hosts
			}
			if isSpared(s) && *room > 0 {
				*room--
				s.Withdrawn, c.ruined[s.GetDevice()], changed = true, s.GetSickness(), true
			}
		}
		if changed {
			c.close()
		}
	}
}

func isSpared(s *statepb.Subject) bool {
	return s.GetSickness() != "" && !s.GetWithdrawn() && !s.GetMissing()
}

// resume overrules failed checks: those of the named devices, or else the host's.
func (t *transition) resume(node string, devices []string) error {
	if err := t.checkDevices(node, devices); err != nil {
		return err
	}
	if len(devices) == 0 {
		devices = []string{theHost}
	}
	t.changeHealth(node, func(c *chart) {
		for _, id := range devices {
			s := subjectOf(c.node, id)
			if s.GetSickness() != "" {
				cure(s)
			}
			if id != theHost {
				s.Due = nil
				t.record("node %s: device %s resumed", node, id)
			}
		}
	})
	return nil
}

// checkDevices makes sure that a node has each of the devices now.
func (v *View) checkDevices(node string, devices []string) error {
	n := v.nodes.get(node)
	if n.GetKey() == nil {
		return noNode(node)
	}
	for _, id := range devices {
		if s := subjectOf(n, id); s == nil || id == theHost {
			return noDevice(node, id)
		} else if s.GetMissing() {
			return refuse(ErrConflict, "device %s has vanished from node %s", id, node)
		}
	}
	return nil
}

func noDevice(node, id string) error {
	return refuse(ErrNotFound, "node %s has no device %.100q; sched node show %s lists them", node, id, node)
}

func (t *transition) afflict(req *schedv1.AfflictDeviceRequest) error {
	n := t.nodes.get(req.GetNode())
	switch s := subjectOf(n, req.GetDevice()); {
	case n.GetKey() == nil:
		return noNode(req.GetNode())
	case s == nil || req.GetDevice() == theHost:
		return noDevice(req.GetNode(), req.GetDevice())
	case s.GetAilment() == 0 && !deviceOf(n.GetInventory(), req.GetDevice()).GetModelled():
		return refuse(ErrConflict, "only a modelled device can be made ill, and node %s has none named %s now", req.GetNode(), req.GetDevice())
	}
	t.changeHealth(req.GetNode(), func(c *chart) { subjectOf(c.node, req.GetDevice()).Ailment = req.GetAilment() })
	ailment := strings.NewReplacer("AILMENT_", "", "UNSPECIFIED", "well").Replace(req.GetAilment().String())
	t.record("node %s: device %s made %s", req.GetNode(), req.GetDevice(), strings.ToLower(ailment))
	return nil
}
