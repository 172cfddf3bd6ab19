package inspect

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

func tool(t testing.TB, dir, name string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		rig.Missing(t, name)
	}
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
	return string(output)
}

// build links a program that prints its node's name, with a fatbin for each unit. A unit lists targets,
// "90" for machine code and "80/8.0" for PTX of that version. It takes a tenth of nvcc's time.
func build(t testing.TB, path string, units ...string) string {
	t.Helper()
	dir := t.TempDir()
	source := "#include <stdio.h>\n#include <stdlib.h>\nint main() { puts(getenv(\"SCHED_NODE\")); }\n"
	for i, unit := range units {
		args := []string{"-64", "-compress-all", fmt.Sprint("--create=", i)}
		for target := range strings.FieldsSeq(unit) {
			sm, version, isPTX := strings.Cut(target, "/")
			kind, file := "ptx", sm+".ptx"
			if !isPTX {
				version = "9.0"
			}
			rig.Write(t, filepath.Join(dir, file), ".version "+version+"\n.target sm_"+sm+"\n.address_size 64\n.visible .entry k() { ret; }\n")
			if !isPTX {
				kind, file = "elf", sm+".cubin"
				tool(t, dir, "ptxas", "-arch", "sm_"+sm, sm+".ptx", "-o", file)
			}
			args = append(args, "--image3=kind="+kind+",sm="+sm+",file="+file)
		}
		tool(t, dir, "fatbinary", args...)
		source += fmt.Sprintf(`asm(".pushsection .nv_fatbin, \"a\"; .balign 8; .incbin \"%d\"; .popsection");`+"\n", i)
	}
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	tool(t, dir, "gcc", "-o", path, rig.Write(t, filepath.Join(dir, "main.c"), source))
	return path
}

const torchLibrary = "torch/lib/libtorch_cuda.so"

// environment makes a Python environment whose interpreter prints its node's name, and gives its folder of packages.
func environment(t testing.TB, root string) string {
	rig.Write(t, filepath.Join(root, "pyvenv.cfg"), "version = 3.12.1\n")
	rig.Write(t, filepath.Join(root, "bin/python"), "#!/bin/sh\necho $SCHED_NODE\n")
	return filepath.Join(root, "lib/python3.12/site-packages")
}

func offline(t testing.TB) rig.Shell {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return rig.Shell{T: t, Dir: t.TempDir(), Config: os.DevNull}
}

type demand struct {
	Name, Kind, Bound, Origin string
	Amount                    uint64
}

type inspection struct {
	File, Summary string
	Code          []struct {
		Kind, Target string
		Images       int
	}
	Contents                []inspection
	Alternatives, Preferred [][]demand
}
