package state

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

func TestASnapshotIsOfItsMoment(t *testing.T) {
	c := newCluster(t, 1)
	id := c.submit(&schedv1.JobSpec{})
	then, write := c.bytesOf(c.State), c.Snapshot()
	c.start(id)[0].succeed()
	var later bytes.Buffer
	if c.must(write(&later)); !bytes.Equal(later.Bytes(), then) {
		t.Error("changes after the snapshot was taken are in it")
	}
}

func TestACutSnapshotChangesNothing(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(&schedv1.JobSpec{})
	whole := c.bytesOf(c.State)
	for size := range len(whole) {
		if err := c.Restore(bytes.NewReader(whole[:size])); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Fatalf("%d of %d bytes: %v", size, len(whole), err)
		}
	}
	if !bytes.Equal(c.bytesOf(c.State), whole) {
		t.Error("the state has changed")
	}
}

func TestNewerFormatsAreRefusedByName(t *testing.T) {
	c := newCluster(t, 0)
	apply := func(entry *statepb.Entry) error {
		encoded, err := proto.Marshal(entry)
		c.must(err)
		_, err = c.Apply(c.index+1, encoded)
		return err
	}
	newer := New()
	newer.view.header.Format++
	for want, err := range map[string]error{
		"the log entry has format 2": apply(&statepb.Entry{Format: formatVersion + 1}),
		"holds a command that":       apply(&statepb.Entry{Format: formatVersion, Commands: []*statepb.Command{{}}}),
		"the snapshot has format 2":  c.Restore(bytes.NewReader(c.bytesOf(newer))),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("wanted %q, got %v", want, err)
		}
	}
}

func TestARestoredClusterOutranksItsPast(t *testing.T) {
	c := newCluster(t, 1)
	old := c.submit(&schedv1.JobSpec{})
	p, held := c.start(old)[0], c.view.Version()
	held.Index += 1000 // the node has heard more than the backup holds
	for _, s := range []*State{c.State, c.twin} {
		s.BeginEpoch(c.now, "restored", adminToken("new"))
	}
	if c.view.IsCurrent("n0", held) || !held.Before(c.view.Version()) {
		t.Errorf("%v does not give way to %v", held, c.view.Version())
	}
	if id := c.submit(&schedv1.JobSpec{}); id <= old+skippedJobs {
		t.Errorf("id %d may have been given out before", id)
	}
	p.succeed()
	c.expect(old, succeeded, 1)
}
