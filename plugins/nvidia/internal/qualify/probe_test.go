package qualify

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/program"
)

// A card that borrows a neighbour's encoding must read the same instructions from the same bytes.
func TestNvdisasmReadsTheProbesForEveryCard(t *testing.T) {
	folder := t.TempDir()
	for _, a := range arch.All() {
		probes, err := makeProbes(a.SM, program.UVM, smallVocabulary)
		if err != nil {
			t.Fatal(err)
		}
		small, err := smallKernels(a.Encoding)
		if err != nil {
			t.Fatal(err)
		}
		code := small[5].Code
		for _, p := range probes {
			code = append(code, p.program.Launches[0].Kernel.Code...)
		}
		if err := os.WriteFile(filepath.Join(folder, "code"), code, 0o644); err != nil {
			t.Fatal(err)
		}
		read := func(set int) string {
			_, instructions, _ := strings.Cut(testkit.Run(t, folder, "nvdisasm", "-b", fmt.Sprint("SM", set), "code"), "/*0000*/")
			return instructions
		}
		own := read(a.SM)
		if !strings.Contains(own, "LDL R4, [R1]") || strings.Contains(own, "INVALID") || a.Encoding != a.SM && own != read(a.Encoding) {
			t.Errorf("%s reads:\n%s", a, own)
		}
	}
}
