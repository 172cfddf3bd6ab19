package abi

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/plugins/internal/testkit"
)

var driverSource = flag.String("driver-source", "", "a checkout of NVIDIA's open-gpu-kernel-modules, whose headers to measure")

var (
	includeFolders = []string{
		"src/common/sdk/nvidia/inc", "src/nvidia/arch/nvalloc/unix/include", "kernel-open/nvidia-uvm", "kernel-open/common/inc",
	}
	headers = []string{
		"stddef.h", "stdio.h", "nvtypes.h", "nvos.h", "nvgputypes.h", "nv-ioctl.h", "nv-unix-nvos-params-wrappers.h", "uvm_linux_ioctl.h",
		"alloc/alloc_channel.h", "class/cl0070.h", "class/cl0080.h", "class/cl2080.h", "class/clcb33.h",
		"ctrl/ctrl0000/ctrl0000gpu.h", "ctrl/ctrl0080/ctrl0080gpu.h", "ctrl/ctrl2080/ctrl2080gpu.h", "ctrl/ctrl2080/ctrl2080gr.h",
		"ctrl/ctrl2080/ctrl2080fb.h", "ctrl/ctrla06c.h", "ctrl/ctrlc36f.h", "ctrl/ctrlcb33.h",
	}
)

// member is the C expression for a field. The tables flatten nested structs, and use only an array's first element.
func member(s Struct, name string) string {
	switch {
	case (s == AllocMemory || s == MapMemory) && name != "fd":
		return "params." + name
	case s == CardInfo && slices.Contains([]string{"domain", "bus", "slot", "function"}, name):
		return "pci_info." + name
	case s == ChannelParams && (name == "hUserdMemory" || name == "userdOffset"):
		return name + "[0]"
	case s == UVMMap && (name == "gpuUuid" || name == "gpuMappingType"):
		return "perGpuAttributes[0]." + name
	case (s == UVMRegisterGPU || s == UVMUnregisterGPU) && name == "gpuUuid":
		return "gpu_uuid"
	}
	return name
}

// measuringProgram prints the size and offsets of a branch's structs, in the form of testdata/layouts.txt.
func measuringProgram(b *Branch) string {
	var c strings.Builder
	for _, h := range headers {
		fmt.Fprintf(&c, "#include <%s>\n", h)
	}
	c.WriteString("int main(void) {\n")
	for _, s := range slices.Sorted(maps.Keys(b.layouts)) {
		fmt.Fprintf(&c, `printf("%s %%zu", sizeof(%[1]s));`+"\n", s)
		for _, name := range slices.Sorted(maps.Keys(b.layouts[s].fields)) {
			fmt.Fprintf(&c, `printf(" %s@%%zu:%%zu", offsetof(%s, %s), sizeof(((%[2]s *)0)->%[3]s));`+"\n", name, s, member(s, name))
		}
		c.WriteString(`puts("");` + "\n")
	}
	return c.String() + "}\n"
}

// TestMeasureDriverSource is how a release gets into testdata/layouts.txt. One of an unknown branch is held to the newest row.
func TestMeasureDriverSource(t *testing.T) {
	if *driverSource == "" {
		t.Skip("needs -driver-source")
	}
	makefile, err := os.ReadFile(filepath.Join(*driverSource, "version.mk"))
	version := regexp.MustCompile(`NVIDIA_VERSION = (\S+)`).FindSubmatch(makefile)
	if version == nil {
		t.Fatalf("%s names no driver version: %v", *driverSource, err)
	}
	b, err := ForVersion(string(version[1]))
	if err != nil {
		b = branches[len(branches)-1]
	}
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "measure.c"), []byte(measuringProgram(b)), 0o644); err != nil {
		t.Fatal(err)
	}
	args := []string{"-o", "measure", "measure.c"}
	for _, include := range includeFolders {
		args = append(args, "-I", filepath.Join(*driverSource, include))
	}
	testkit.Run(t, folder, "cc", args...)
	output := testkit.Run(t, folder, filepath.Join(folder, "measure"))
	t.Logf("\n%s\n= %s", output, version[1])

	measured := map[Struct][]string{}
	for line := range strings.Lines(output) {
		words := strings.Fields(line)
		measured[Struct(words[0])] = slices.Sorted(slices.Values(words[1:]))
	}
	if diff := cmp.Diff(measured, describe(b)); diff != "" {
		t.Errorf("branch %d (-headers +ours):\n%s", b.Number, diff)
	}
}
