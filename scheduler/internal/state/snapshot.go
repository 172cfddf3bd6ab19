package state

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	maxRecordBytes = 1 << 30
	// Ids that a restored cluster skips, since the backup does not know which were given out after it.
	skippedJobs = 1_000_000
)

// Snapshot freezes the state, and returns what writes it. Equal states give equal bytes.
func (s *State) Snapshot() func(io.Writer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.view
	header, history := proto.CloneOf(v.header), v.cluster.History()
	jobs, elements, nodes := v.jobs.freeze(), v.elements.freeze(), v.nodes.freeze()
	tokens, members, audit := v.tokens.freeze(), v.members.freeze(), v.audit.freeze()
	return func(to io.Writer) error {
		w := &recordWriter{Writer: bufio.NewWriter(to)}
		w.write(&statepb.Record{Record: &statepb.Record_Header{Header: header}})
		w.write(&statepb.Record{Record: &statepb.Record_History{History: encodeHistory(history())}})
		writeAll(w, jobs, func(r *statepb.Record, j *statepb.Job) { r.Record = &statepb.Record_Job{Job: j} })
		writeAll(w, elements, func(r *statepb.Record, e *statepb.Element) { r.Record = &statepb.Record_Element{Element: e} })
		writeAll(w, nodes, func(r *statepb.Record, n *statepb.Node) { r.Record = &statepb.Record_Node{Node: n} })
		writeAll(w, tokens, func(r *statepb.Record, t *statepb.Token) { r.Record = &statepb.Record_Token{Token: t} })
		writeAll(w, members, func(r *statepb.Record, m *statepb.Member) { r.Record = &statepb.Record_Member{Member: m} })
		writeAll(w, audit, func(r *statepb.Record, a *schedv1.AuditEntry) { r.Record = &statepb.Record_Audit{Audit: a} })
		w.write(&statepb.Record{Record: &statepb.Record_End{End: true}})
		if w.err != nil {
			return w.err
		}
		return w.Flush()
	}
}

type recordWriter struct {
	*bufio.Writer
	err error
}

func (w *recordWriter) write(r *statepb.Record) {
	if w.err == nil {
		_, w.err = protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}.MarshalTo(w, r)
	}
}

func writeAll[R any](w *recordWriter, records iter.Seq[R], wrap func(*statepb.Record, R)) {
	r := &statepb.Record{}
	for record := range records {
		wrap(r, record)
		w.write(r)
	}
}

// Restore replaces the state with what Snapshot wrote.
func (s *State) Restore(from io.Reader) error {
	v, err := readView(bufio.NewReader(from))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = v
	s.watchMu.Lock()
	watched := slices.Collect(maps.Keys(s.watchers))
	s.watchMu.Unlock()
	s.notify(watched)
	return nil
}

func readView(from *bufio.Reader) (*View, error) {
	v := newView()
	for first := true; ; first = false {
		record := &statepb.Record{}
		if err := (protodelim.UnmarshalOptions{MaxSize: maxRecordBytes}).UnmarshalFrom(from, record); err != nil {
			return nil, fmt.Errorf("the snapshot is damaged or cut short: %w", err)
		}
		if first != (record.GetHeader() != nil) {
			return nil, errors.New("the snapshot is damaged: it must have one header, at its start")
		}
		switch r := record.GetRecord().(type) {
		case *statepb.Record_Header:
			if err := checkFormat("snapshot", r.Header.GetFormat()); err != nil {
				return nil, err
			}
			v.header = r.Header
		case *statepb.Record_History:
			v.cluster.Recall(decodeHistory(r.History))
		case *statepb.Record_Job:
			v.jobs.put(r.Job.GetId(), r.Job)
		case *statepb.Record_Element:
			v.elements.put(keyOf(r.Element), r.Element)
		case *statepb.Record_Node:
			v.nodes.put(r.Node.GetName(), r.Node)
		case *statepb.Record_Token:
			v.tokens.put(r.Token.GetDetails().GetId(), r.Token)
		case *statepb.Record_Member:
			v.members.put(r.Member.GetServer().GetName(), r.Member)
		case *statepb.Record_Audit:
			v.audit.put(r.Audit.GetSerial(), r.Audit)
		case *statepb.Record_End:
			v.rebuild()
			return v, nil
		default:
			return nil, errors.New("the snapshot holds a record that this version of sched does not know; upgrade this server")
		}
	}
}

// BeginEpoch prepares a state that has lost its last entries to be the start of
// a cluster without members. Nodes then prefer it to anything they heard before.
// admin is added to its tokens.
func (s *State) BeginEpoch(now time.Time, why string, admin *statepb.Token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &transition{View: s.view, now: now.UnixNano(), actor: "operator", changedNodes: map[string]bool{}}
	// By the clock, so that two restores of one backup differ.
	t.header.Epoch = max(t.header.GetEpoch()+1, uint64(now.Unix()))
	t.header.LastJob += skippedJobs
	for _, server := range t.Servers() {
		t.members.remove(server.GetName())
	}
	t.record("cluster: %s", why)
	t.addToken(admin)
}
