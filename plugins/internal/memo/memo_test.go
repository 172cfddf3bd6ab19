package memo

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sched/sched/plugins/internal/testkit"
)

func TestAFileIsReadAgainOnlyWhenItChanges(t *testing.T) {
	folder, path := filepath.Join(t.TempDir(), "cache"), testkit.Write(t, filepath.Join(t.TempDir(), "file"), "old")
	get := func(kind string) (text string, fresh bool) {
		file, _, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		text, _ = Of(folder, kind, file, func() (string, error) {
			data, err := os.ReadFile(path)
			fresh = true
			return string(data), err
		})
		return text, fresh
	}
	awaitCached := func(want string) {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			if text, fresh := get("a"); text != want || time.Now().After(deadline) {
				t.Fatalf("got %q, want a cached %q", text, want)
			} else if !fresh {
				return
			}
		}
	}
	awaitCached("old")
	if _, fresh := get("b"); !fresh {
		t.Error("one kind of reading stood for another")
	}

	// The same size, inode and time of modification, as cp -p may leave them.
	info, err := os.Stat(path)
	if err != nil || os.Chtimes(testkit.Write(t, path, "new"), info.ModTime(), info.ModTime()) != nil {
		t.Fatal("cannot rewrite the file", err)
	}
	awaitCached("new")

	slots, _ := filepath.Glob(filepath.Join(folder, "*"))
	for _, slot := range slots {
		testkit.Write(t, slot, `{"Key`)
	}
	awaitCached("new")

	folder = filepath.Join(path, "no folder")
	if text, _ := get("a"); text != "new" {
		t.Errorf("with no cache it gave %q", text)
	}
}
