// Package testkit gives the backends' tests their outside tools, and stand-ins for NVIDIA's libraries.
package testkit

import (
	"bytes"
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/internal/dl"
)

//go:embed testdata/*.c
var sources embed.FS

// The cards of the stand-in for NVML, in PCI order. The stand-in for libcuda has the first two.
const (
	FirstH100  = "GPU-00000000-0000-0000-0000-0000000000a0"
	SecondH100 = "GPU-00000000-0000-0000-0000-0000000000a1"
	FirstA40   = "GPU-00000000-0000-0000-0000-0000000000a2"
	SecondA40  = "GPU-00000000-0000-0000-0000-0000000000a3"
)

// Long reports whether the tests that take long are wanted too.
func Long() bool { return os.Getenv("SCHED_LONG") != "" }

func missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("SCHED_REQUIRE_TOOLS") == "1" {
		t.Fatalf("%s is required", what)
	}
	t.Skipf("needs %s", what)
}

// Run runs a tool in a folder and returns its output. It skips the test if the tool is missing.
func Run(t testing.TB, folder, tool string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		missing(t, tool)
	}
	cmd := exec.Command(tool, args...)
	cmd.Dir = folder
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", tool, err, output)
	}
	return string(output)
}

// NeedNumPy skips the test unless python3 has NumPy.
func NeedNumPy(t testing.TB) {
	t.Helper()
	if exec.Command("python3", "-c", "import importlib.util as u; exit(not u.find_spec('numpy'))").Run() != nil {
		missing(t, "python3 with numpy")
	}
}

// NumPy runs a script in a folder, with numpy imported as np.
func NumPy(t testing.TB, folder, script string) string {
	t.Helper()
	NeedNumPy(t)
	return Run(t, folder, "python3", "-c", "import numpy as np\n"+script)
}

// Library compiles the stand-in for a library, such as "libcuda.so.1", into a
// new folder, and returns its path. The flags select its behaviour: see its source.
func Library(t testing.TB, name string, flags ...string) string {
	t.Helper()
	if !dl.Available {
		t.Skip("a static build loads no libraries")
	}
	stem, _, _ := strings.Cut(name, ".")
	source, err := sources.ReadFile("testdata/" + stem + ".c")
	if err != nil {
		t.Fatal(err)
	}
	folder := t.TempDir()
	source = bytes.ReplaceAll(source, []byte("@FOLDER@"), []byte(folder))
	if err := os.WriteFile(filepath.Join(folder, "library.c"), source, 0o644); err != nil {
		t.Fatal(err)
	}
	Run(t, folder, "gcc", append([]string{"-shared", "-fPIC", "-Werror", "-o", name, "library.c"}, flags...)...)
	return filepath.Join(folder, name)
}

// WithAndWithoutHeader runs a test twice. The second time, the flags build a stand-in on NVIDIA's own header, so
// the compiler holds each function to the real signature, and the test sees the real layouts and constants.
func WithAndWithoutHeader(t *testing.T, header string, test func(t *testing.T, flags []string)) {
	t.Run("own declarations", func(t *testing.T) { test(t, nil) })
	t.Run(header, func(t *testing.T) {
		folders := filepath.SplitList(os.Getenv("C_INCLUDE_PATH"))
		if ptxas, err := exec.LookPath("ptxas"); err == nil {
			beside, _ := filepath.Glob(filepath.Join(filepath.Dir(ptxas), "../targets/*/include"))
			folders = append(folders, beside...)
		}
		for _, folder := range folders {
			if _, err := os.Stat(filepath.Join(folder, header)); err == nil {
				test(t, []string{"-DVENDOR_HEADER", "-I" + folder})
				return
			}
		}
		missing(t, header+", beside ptxas or on C_INCLUDE_PATH (conda-forge: cuda-nvml-dev, cuda-cudart-dev)")
	})
}

// Event makes the stand-in for NVML at a path report events, each a line "CARD KIND XID" with the card's place in PCI order.
func Event(t testing.TB, library, lines string) {
	t.Helper()
	f, err := os.OpenFile(filepath.Join(filepath.Dir(library), "events"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteString(lines + "\n"); err != nil {
		t.Fatal(err)
	}
}
