package inspect

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func wheel(t *testing.T, folder string) string {
	var data bytes.Buffer
	w := zip.NewWriter(&data)
	rig.Must(t, w.AddFS(os.DirFS(folder)))
	rig.Must(t, w.Close())
	return data.String()
}

func TestInspect(t *testing.T) {
	s := offline(t)
	packages := environment(t, filepath.Join(s.Dir, "venv"))
	library := build(t, filepath.Join(packages, torchLibrary), "80 90a 90/8.0")
	rig.Write(t, filepath.Join(s.Dir, "torch.whl"), wheel(t, packages))
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)

	want := []string{"sm_80 sm_90a", "ptx 8.0  sm_90", "either instruction-set sm_80, sm_86, sm_89, sm_90\n", "or instruction-set at least sm_90", "driver-version at least 580"}
	for _, file := range []string{library, "venv", packages, "torch.whl"} {
		rig.Contains(t, s.Run("inspect", file), append(want, torchLibrary, "glibc-version at least 2.")...)
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Error("it left", left)
	}

	found := rig.JSON[inspection](s, "inspect", library)
	last := found.Alternatives[len(found.Alternatives)-1]
	if len(found.Alternatives) != 5 || !slices.Contains(last, demand{"instruction-set", "feature", "at_least", library, 90}) {
		t.Errorf("%+v", found)
	}
	rig.Write(t, filepath.Join(s.Dir, "k\x1b.ptx"), ".version 8.7\n.target sm_120a\n")
	rig.Contains(t, s.Run("inspect", "k\x1b.ptx"), `k\x1b.ptx: PTX`, "instruction-set sm_120\n", "driver-version at least 570")
	rig.Contains(t, s.Run("inspect", build(t, filepath.Join(s.Dir, "family"), "100f")), "\n  instruction-set sm_100, sm_103")
}

func TestDamagedFilesUnderAMemoryCap(t *testing.T) {
	s := offline(t)
	data, err := os.ReadFile(build(t, filepath.Join(s.Dir, "sound"), "90"))
	rig.Must(t, err)
	container := bytes.Index(data, []byte("\x50\xed\x55\xba"))
	with := func(offset int, value uint64) string {
		changed := slices.Clone(data)
		binary.LittleEndian.PutUint64(changed[offset:], value)
		return string(changed)
	}
	tool(t, s.Dir, "cuobjdump", "-xelf", "all", "sound")
	cubins, _ := filepath.Glob(filepath.Join(s.Dir, "*.cubin"))
	cubin, err := os.ReadFile(cubins[0])
	rig.Must(t, err)

	for i, c := range []struct {
		data    string
		grownTo int64
		want    string
	}{
		{"", 0, "no backend knows what this is"},
		{"#!/bin/sh\n", 4 << 30, "no backend knows what this is"},
		{string(data[:10]), 0, "ELF file is truncated or damaged"},
		{string(data[:len(data)/2]), 0, "ELF file is truncated or damaged"},
		{with(container+8, 1<<40), 0, "fatbin is truncated or damaged"},
		{with(container+16+8, 1<<40), 0, "fatbin is truncated or damaged"},
		{with(container+16+56, 8), 0, "does not unpack"},
		{string(data[container : container+100]), 0, "fatbin is truncated or damaged"},
		{"\x50\xed\x55\xba\x01\x00\x10\x00", 4 << 30, "headers"},
		{string(cubin[:len(cubin)/2]), 0, "cubin is truncated or damaged"},
		{string(cubin[:64]), 64 << 20, "cubin is truncated or damaged"},
		{string(cubin[:64]), 200 << 20, "the limit is"},
		{wheel(t, filepath.Dir(rig.Write(t, filepath.Join(t.TempDir(), "a.so"), string(data[:200])))), 0, "a.so: the ELF file is truncated"},
		{"PK\x03\x04", 4 << 30, "wheel is truncated or damaged"},
	} {
		name := fmt.Sprint("file", i)
		rig.Must(t, os.Truncate(rig.Write(t, filepath.Join(s.Dir, name), c.data), max(c.grownTo, int64(len(c.data)))))
		cmd := exec.Command("sh", "-c", `ulimit -d 262144 && GOMAXPROCS=2 exec "$0" inspect "$1"`, rig.Binary, name)
		cmd.Dir = s.Dir
		output, _ := cmd.CombinedOutput()
		if text := string(output); cmd.ProcessState.ExitCode() != 125 || !strings.HasPrefix(text, name+": ") || !strings.Contains(text, c.want) {
			t.Errorf("%s: wanted %q, got %v: %.500s", name, c.want, cmd.ProcessState, text)
		}
	}
}
