package process

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

func inspectBytes(t *testing.T, data []byte, inImage bool) (*backendv1.InspectFileResponse, error) {
	folder := t.TempDir()
	testkit.Write(t, filepath.Join(folder, "own/libc.so.6"), "")
	file := &schedv1.Binary{Path: testkit.Write(t, filepath.Join(folder, "file"), data)}
	return backend{}.InspectFile(t.Context(), &backendv1.InspectFileRequest{File: file, InImage: inImage, Scratch: filepath.Join(folder, "scratch")})
}

func TestHostDemands(t *testing.T) {
	const loader = "/lib64/ld-linux-x86-64.so.2"
	versions := []string{"GLIBC_2.2.5", "GLIBC_2.34", "GLIBC_2.4", "GLIBCXX_3.4.30", "GLIBC_PRIVATE"}
	for _, c := range []struct {
		file    testkit.ELF
		inImage bool
		want    string
	}{
		{testkit.ELF{Loader: loader, Versions: versions}, false, "executable for x86_64: x86_64 2.34"},
		{testkit.ELF{Machine: elf.EM_AARCH64, Versions: []string{"GLIBC_2.17", "GLIBC_ABI_DT_RELR"}}, false, "shared library for aarch64: aarch64 2.36"},
		{testkit.ELF{Loader: loader, Versions: versions}, true, "executable for x86_64: x86_64"},
		{testkit.ELF{Loader: "/nix/store/glibc/ld.so", Versions: versions}, false, "executable for x86_64: x86_64"},
		{testkit.ELF{Loader: loader, Versions: versions, RunPath: "$ORIGIN/own"}, false, "executable for x86_64: x86_64"},
		{testkit.ELF{Machine: elf.EM_CUDA}, false, ":"},
	} {
		resp, err := inspectBytes(t, c.file.Bytes(), c.inImage)
		got := resp.GetSummary() + ":"
		for _, d := range resp.GetHost() {
			got += " " + d.GetText()
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v; want %q", c.file, got, err, c.want)
		}
	}
}

func TestWheels(t *testing.T) {
	library := testkit.ELF{}.Bytes()
	wheelOf := func(claimed uint64, names ...string) []byte {
		var data bytes.Buffer
		w := zip.NewWriter(&data)
		for _, name := range names {
			member, _ := w.CreateRaw(&zip.FileHeader{Name: name, CompressedSize64: uint64(len(library)), UncompressedSize64: claimed})
			_, _ = member.Write(library)
		}
		_ = w.Close()
		return data.Bytes()
	}
	sound := wheelOf(uint64(len(library)), "p/a.py", "p/_C.cpython-312.so", "../../libs/b.so.1.2", "p/bin/tool")
	resp, err := inspectBytes(t, sound, false)
	var names []string
	for _, b := range resp.GetContents() {
		if data, _ := os.ReadFile(b.GetPath()); !bytes.Equal(data, library) || filepath.Base(filepath.Dir(b.GetPath())) != "scratch" {
			t.Errorf("%s was unpacked to %s, with %d bytes", b.GetName(), b.GetPath(), len(data))
		}
		names = append(names, b.GetName())
	}
	if err != nil || !slices.Equal(names, []string{"p/_C.cpython-312.so", "../../libs/b.so.1.2", "p/bin/tool"}) {
		t.Error(names, err)
	}
	for want, data := range map[string][]byte{
		"truncated or damaged": sound[:len(sound)-30], "past the limit": wheelOf(1<<62, "a.so"), "cannot unpack a.so": wheelOf(10, "a.so"),
	} {
		if _, err := inspectBytes(t, data, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzHostFile(f *testing.F) {
	f.Add(testkit.ELF{Loader: "/lib/ld.so", Versions: []string{"GLIBC_2.17", "GLIBC_2.28"}, Needed: []string{"libc.so.6"}}.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		resp, err := inspectELF(testkit.Reader(data), &backendv1.InspectFileRequest{})
		if err != nil && !strings.Contains(err.Error(), "truncated or damaged") || (resp.GetSummary() == "") != (len(resp.GetHost()) == 0) {
			t.Fatal(resp, err)
		}
	})
}
