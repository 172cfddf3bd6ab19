package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

// written makes a journal in which the even jobs below 100 are left, each of them released.
func written(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "journal.db")
	j, _, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	var writers sync.WaitGroup
	for job := range uint64(100) {
		writers.Go(func() {
			id := &wire.AttemptID{Job: job}
			check(t, j.Put(Entry{&wire.Order{Spec: &schedv1.JobSpec{Name: "train"}}, &wire.Report{Id: id}}))
			if job%2 == 1 {
				check(t, j.Delete(id))
			}
			check(t, j.Put(Entry{Report: &wire.Report{Id: id, Released: true}}))
		})
	}
	writers.Wait()
	check(t, j.Close())
	return path
}

func TestEntriesComeBack(t *testing.T) {
	j, entries, err := Open(written(t))
	if err != nil || len(entries) != 50 {
		t.Fatalf("%d entries: %v", len(entries), err)
	}
	defer j.Close()
	for _, e := range entries {
		if e.Report.GetId().GetJob()%2 != 0 || !e.Report.GetReleased() || e.Order.GetSpec().GetName() != "train" {
			t.Errorf("got %v", e)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	path := written(t)
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	check(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, []byte("2")) }))
	check(t, db.Close())
	if _, _, err := Open(path); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	page := os.Getpagesize()
	for name, spoil := range map[string]func([]byte) []byte{
		"overwritten":    func(b []byte) []byte { return bytes.Repeat([]byte("x"), len(b)) },
		"pages of zeros": func(b []byte) []byte { clear(b[2*page:]); return b },
		"cut short":      func(b []byte) []byte { return b[:3*page] },
	} {
		path := written(t)
		content, err := os.ReadFile(path)
		check(t, err)
		check(t, os.WriteFile(path, spoil(content), 0o600))
		if _, _, err := Open(path); err == nil || !strings.Contains(err.Error(), "damaged") || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
