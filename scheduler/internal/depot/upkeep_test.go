package depot

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// age makes everything on the server look two hours old.
func (s *server) age(t *testing.T) {
	must(t, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
	}))
}

func TestCollect(t *testing.T) {
	a, b, _ := three(t, Config{})
	stream := noise(10, 1)
	wanted, refreshed, stale := a.put(t, "s", noise(10, 1)), a.put(t, "s", noise(10, 2)), a.put(t, "job", noise(10, 3))
	a.append(t, stream, 0, 10)
	a.settle()
	a.age(t)
	b.age(t)
	young := a.put(t, "s", noise(10, 4))
	_, err := a.HasBlob(t.Context(), refreshed.space, refreshed.digest)
	must(t, err)
	a.settle()
	for _, s := range []*server{a, b} {
		must(t, os.WriteFile(filepath.Join(s.tmpDir(), "abandoned"), nil, 0o600))
		must(t, s.Collect(func(_, digest string) bool { return digest == wanted.digest || digest == "" }, time.Hour))
		if !s.holds(wanted) || !s.holds(refreshed) || !s.holds(young) || s.holds(stale) {
			t.Fatalf("kept: wanted %v, refreshed %v, young %v, stale %v", s.holds(wanted), s.holds(refreshed), s.holds(young), s.holds(stale))
		}
		wantRuns(t, s.runs(t, "out", stream), segment{0, 10})

		must(t, s.Collect(keepNone, 3*time.Hour))
		wantRuns(t, s.runs(t, "out", stream), segment{0, 10})

		must(t, s.Collect(keepNone, 0))
		spaces, _ := list(s.spacesDir())
		temps, _ := list(s.tmpDir())
		if len(spaces)+len(temps)+len(s.spaces) > 0 {
			t.Fatalf("left on disk: %v %v; in memory: %v", spaces, temps, s.spaces)
		}
	}
}

func TestRepairFillsANewServer(t *testing.T) {
	a, b, c := three(t, Config{})
	stream := noise(1000, 1)
	a.append(t, stream, 0, 10)
	a.settle()
	c.state.Store(down)
	a.append(t, stream, 10, 1000)
	wanted, garbage := a.put(t, "s", noise(10, 1)), a.put(t, "s", noise(10, 2))
	a.settle()
	keep := func(_, digest string) bool { return digest != garbage.digest }

	a.spoil(t, wanted)
	a.state.Store(down)
	b.state.Store(down)
	wantText(t, c.Repair(t.Context(), keep), "too few servers", a.url, b.url)

	// Neither a minority nor a file beyond repair keeps a server from joining.
	a.state.Store(up)
	must(t, c.Repair(t.Context(), keep))
	wantRuns(t, c.runs(t, "out", stream), segment{0, 1000})

	b.state.Store(up)
	free := c.freeBytes
	c.freeBytes = func() (int64, error) { return 0, nil }
	wantText(t, c.Repair(t.Context(), keep), "not copied", "disk is full")
	c.freeBytes = free
	must(t, c.Repair(t.Context(), keep))
	if !c.holds(wanted) || c.holds(garbage) {
		t.Fatalf("copied: wanted %v, garbage %v", c.holds(wanted), c.holds(garbage))
	}
}

func TestExportAndImport(t *testing.T) {
	a, _, _ := three(t, Config{})
	stream := noise(1<<20, 1)
	blob := a.put(t, "user-zoë", stream)
	a.append(t, stream, 0, 600_000)
	a.append(t, stream, 700_000, 800_000)
	a.settle()
	a.spoil(t, blob)
	var backup bytes.Buffer
	writer := tar.NewWriter(&backup)
	must(t, errors.Join(a.Export(t.Context(), writer), writer.Close()))

	dir := filepath.Join(t.TempDir(), "new", "depot")
	for reader := tar.NewReader(&backup); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		must(t, Import(dir, header, reader))
	}
	restored, err := Open(Config{Dir: dir, ReserveBytes: 1})
	must(t, err)
	defer restored.Close()
	s := &server{Depot: restored}
	s.wantBlob(t, blob)
	s.append(t, stream, 900_000, 1_000_000)
	wantRuns(t, s.runs(t, "out", stream), segment{0, 600_000}, segment{700_000, 100_000}, segment{900_000, 100_000})
}

func TestImportRefuses(t *testing.T) {
	dir, first := t.TempDir(), segmentName(0)
	try := func(name, content string, kind byte) error {
		return Import(filepath.Join(dir, "depot"), &tar.Header{Name: name, Typeflag: kind, Size: int64(len(content))}, strings.NewReader(content))
	}
	for _, name := range []string{
		"other/" + labelName, "depot/../x", "depot/spaces/../logs/x/" + first, "depot/spaces/s/logs/../" + first,
		"depot/spaces/s/logs/x/..", "depot/spaces/s/logs/x/7", "depot/spaces/../blobs/" + digestOf(nil), "depot/spaces/s/blobs/..",
	} {
		wantIs(t, try(name, "", tar.TypeReg), ErrInvalid, name)
	}
	wantIs(t, try("depot/spaces/s/logs/x/"+first, "", tar.TypeSymlink), ErrInvalid)
	wantText(t, try("depot/"+labelName, `{"format":2}`, tar.TypeReg), "depot format 2")
	if made, _ := list(dir); len(made) > 0 {
		t.Fatalf("refused entries made %v", made)
	}
	wantIs(t, try("depot/spaces/s/blobs/"+digestOf(nil), "x", tar.TypeReg), ErrDigest)
}

func TestOpenRefuses(t *testing.T) {
	dir := t.TempDir()
	_, err := Open(Config{Dir: dir, LogLimit: -1})
	wantText(t, err, "negative")
	for text, want := range map[string]string{`{"format":2}`: "depot format 2", "": "is damaged"} {
		must(t, os.WriteFile(filepath.Join(dir, labelName), []byte(text), 0o600))
		_, err := Open(Config{Dir: dir})
		wantText(t, err, dir, want)
	}
}
