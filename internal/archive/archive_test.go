package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, what string, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func refused(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

// tree maps names to content. A folder is "/", a link starts with "->", and
// an executable file with "#!".
type tree map[string]string

func (tr tree) create(t testing.TB) string {
	folder := t.TempDir()
	for name, content := range tr {
		path := filepath.Join(folder, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch {
		case content == "/":
			must(t, os.MkdirAll(path, 0o755))
		case strings.HasPrefix(content, "->"):
			must(t, os.Symlink(content[2:], path))
		case strings.HasPrefix(content, "#!"):
			must(t, os.WriteFile(path, []byte(content), 0o755))
		default:
			must(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return folder
}

func read(t testing.TB, folder string) tree {
	tr := tree{}
	must(t, filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		name := strings.TrimPrefix(path, folder+"/")
		switch {
		case path == folder:
		case info.IsDir():
			tr[name] = "/"
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(path)
			must(t, err)
			tr[name] = "->" + target
		default:
			content, err := os.ReadFile(path)
			must(t, err)
			tr[name] = string(content)
			same(t, name+" is executable", strings.HasPrefix(tr[name], "#!"), info.Mode()&0o100 != 0)
		}
		return nil
	}))
	return tr
}

func pack(t testing.TB, entries []Entry) []byte {
	t.Helper()
	var packed bytes.Buffer
	must(t, Pack(&packed, entries))
	same(t, "size", int64(packed.Len()), Size(entries))
	return packed.Bytes()
}

func selectAll(t testing.TB, folder string) []Entry {
	t.Helper()
	entries, err := Select(folder, []string{"."})
	must(t, err)
	return entries
}

func TestRoundTrip(t *testing.T) {
	files := tree{
		"run.sh": "#!/bin/sh", "empty": "/", "a": "/", "a/zero": "", "a.b": strings.Repeat("x", bufferBytes+1),
		"near": "->a/zero", "far": "->/usr/bin/python", "caf\xe9 é\n": "odd name",
	}
	for n := 99; n <= 101; n++ {
		files[strings.Repeat("f", n)], files[strings.Repeat("d", n)] = "long", "/"
		files[strings.Repeat("l", n)] = "->" + strings.Repeat("t", n+411)
	}
	packed := pack(t, selectAll(t, files.create(t)))
	target := tree{"run.sh": "older", "near": "older", "a.b": "->a/zero"}.create(t)
	must(t, Unpack(bytes.NewReader(packed), target))
	same(t, "unpacked", files, read(t, target))

	must(t, os.Chtimes(filepath.Join(target, "a.b"), time.Time{}, time.Unix(1e9, 0)))
	must(t, os.Chmod(filepath.Join(target, "a.b"), 0o600))
	again := selectAll(t, target)
	slices.Reverse(again)
	if !bytes.Equal(packed, pack(t, slices.Concat(again, again))) {
		t.Error("the same content gave other bytes")
	}
}

func TestChangedFiles(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"vanished":  os.Remove,
		"shrunk":    func(path string) error { return os.Truncate(path, 1) },
		"rewritten": func(path string) error { return os.Chtimes(path, time.Time{}, time.Unix(1, 0)) },
		"link":      func(path string) error { return errors.Join(os.Rename(path, path+"2"), os.Symlink(path+"2", path)) },
		"pipe":      func(path string) error { return errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o600)) },
	} {
		entries := selectAll(t, tree{name: "content"}.create(t))
		must(t, change(entries[0].Source))
		if err := Pack(io.Discard, entries); !errors.Is(err, ErrChanged) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestFileThatGrowsWhileItIsRead(t *testing.T) {
	entries := selectAll(t, tree{"log": strings.Repeat("x", 3*bufferBytes)}.create(t))
	grow := writerFunc(func(p []byte) (int, error) { return len(p), os.Truncate(entries[0].Source, 4*bufferBytes) })
	if err := Pack(grow, entries); !errors.Is(err, ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestPackRefusesTooMuchBeforeWriting(t *testing.T) {
	never := writerFunc(func([]byte) (int, error) { return 0, errors.New("written") })
	refused(t, Pack(never, []Entry{{Name: "big", Size: MaxBytes}}), "limit of 8 GiB")
}

// forge writes headers as they are, each file with one byte.
func forge(t testing.TB, headers ...tar.Header) io.Reader {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, h := range headers {
		if h.Typeflag == 0 {
			h.Size = 1
		}
		must(t, out.WriteHeader(&h))
		_, err := out.Write([]byte("x")[:h.Size])
		must(t, err)
	}
	must(t, out.Close())
	return &packed
}

func TestNothingLeavesTheFolder(t *testing.T) {
	before := tree{"outside": "/", "outside/file": "safe"}
	for name, headers := range map[string]func(outside string) []tar.Header{
		"dots":     func(string) []tar.Header { return []tar.Header{{Name: "a/../../outside/file"}} },
		"absolute": func(outside string) []tar.Header { return []tar.Header{{Name: outside + "/file"}} },
		"old link": func(string) []tar.Header { return []tar.Header{{Name: "old/file"}} },
		"new link": func(outside string) []tar.Header {
			return []tar.Header{{Name: "new", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "new/file"}}
		},
		"hard link": func(outside string) []tar.Header {
			return []tar.Header{{Name: "hard", Typeflag: tar.TypeLink, Linkname: outside + "/file"}}
		},
		"pipe":  func(string) []tar.Header { return []tar.Header{{Name: "pipe", Typeflag: tar.TypeFifo}} },
		"depth": func(string) []tar.Header { return []tar.Header{{Name: strings.Repeat("a/", maxDepth) + "a"}} },
	} {
		top := before.create(t)
		folder, outside := filepath.Join(top, "job"), filepath.Join(top, "outside")
		must(t, errors.Join(os.Mkdir(folder, 0o755), os.Symlink("../outside", filepath.Join(folder, "old"))))
		if Unpack(forge(t, headers(outside)...), folder) == nil {
			t.Errorf("%s was unpacked", name)
		}
		must(t, os.RemoveAll(folder))
		same(t, name, before, read(t, top))
	}
}

func TestSetuidIsDropped(t *testing.T) {
	folder := t.TempDir()
	must(t, Unpack(forge(t, tar.Header{Name: "tool", Mode: 0o6777}), folder))
	info, err := os.Stat(filepath.Join(folder, "tool"))
	must(t, err)
	same(t, "bits past 0755", fs.FileMode(0), info.Mode()&^0o755)
}

func TestDamagedArchives(t *testing.T) {
	packed := pack(t, selectAll(t, tree{"file": strings.Repeat("n", 600)}.create(t)))
	for _, size := range []int{0, 100, blockBytes, blockBytes + 599, 3 * blockBytes, len(packed) - 1} {
		folder := tree{"file": "older"}.create(t)
		refused(t, Unpack(bytes.NewReader(packed[:size]), folder), "cut short")
		if size < blockBytes+600 {
			same(t, "after a cut", tree{"file": "older"}, read(t, folder))
		}
	}
	refused(t, Unpack(strings.NewReader(strings.Repeat("text", 500)), t.TempDir()), "not a tar file")
	refused(t, Unpack(io.MultiReader(bytes.NewReader(packed), iotest.ErrReader(errors.New("wrong digest"))), t.TempDir()), "wrong digest")
	refused(t, Unpack(bytes.NewReader(packed), tree{"file/kept": ""}.create(t)), "a folder of that name is in the way")

	var huge bytes.Buffer
	must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: MaxBytes}))
	refused(t, Unpack(&huge, t.TempDir()), "limit of 8 GiB")
	refused(t, checkEntry("holes", &tar.Header{Typeflag: tar.TypeReg, PAXRecords: map[string]string{"GNU.sparse.size": "9"}}), "sparse")
}

func TestExtractPlacesEachEntry(t *testing.T) {
	packed := pack(t, selectAll(t, tree{"a": "1", "b": "2", "c": "3"}.create(t)))
	top := t.TempDir()
	written, err := Extract(bytes.NewReader(packed), func(name string) (string, string, bool) {
		return filepath.Join(top, name), "sub/out", name != "b"
	})
	must(t, err)
	same(t, "written", []string{top + "/a/sub/out", top + "/c/sub/out"}, written)
	same(t, "content", tree{"a": "/", "a/sub": "/", "a/sub/out": "1", "c": "/", "c/sub": "/", "c/sub/out": "3"}, read(t, top))
}

func BenchmarkPack(b *testing.B) {
	entries := selectAll(b, tree{"big": strings.Repeat("x", 64<<20)}.create(b))
	sink := writerFunc(func(p []byte) (int, error) { return len(p), nil })
	for name, run := range map[string]func() error{
		"pack": func() error { return Pack(sink, entries) },
		"baseline-read": func() error {
			file, err := os.Open(entries[0].Source)
			if err == nil {
				defer file.Close()
				_, err = io.Copy(sink, file)
			}
			return err
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(entries[0].Size)
			b.ReportAllocs()
			for b.Loop() {
				must(b, run())
			}
		})
	}
}
