package blobs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/protocol/schedv1"
)

func TestCacheKeepsWhatWasUsedLast(t *testing.T) {
	dir := t.TempDir()
	digest := func(letter string) string { return strings.Repeat(letter, 64) }
	for age, name := range []string{"draft123", digest("c"), digest("b"), digest("a")} {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, make([]byte, 10), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(age)*time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Open(nil, dir, 30)
	if err != nil {
		t.Fatal(err)
	}
	f, err := s.open(t.Context(), 1, &schedv1.Blob{Digest: digest("a")})
	if err != nil {
		t.Fatal(err)
	}
	f.Close()
	s.evict(25)
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	if want := []string{filepath.Join(dir, digest("a")), filepath.Join(dir, digest("c"))}; !slices.Equal(left, want) {
		t.Errorf("left: %v", left)
	}
	if _, err := s.open(t.Context(), 1, &schedv1.Blob{Digest: "../identity.json"}); err == nil {
		t.Error("a path passed for a digest")
	}
}
