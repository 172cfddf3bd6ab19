package process

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/internal/hostelf"
	"github.com/sched/sched/plugins/internal/memo"
	"github.com/sched/sched/plugins/process/internal/python"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// InspectFile finds what an executable or a library asks of its host, and the libraries in a wheel or a Python environment.
func (backend) InspectFile(ctx context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
	resp := &backendv1.InspectFileResponse{}
	file, whole, err := memo.Open(req.GetFile().GetPath())
	if err != nil {
		return nil, err
	} else if file == nil {
		if env := python.EnvironmentAt(req.GetFile().GetPath()); len(env) > 0 {
			resp.Summary = "Python environment"
			for _, framework := range python.Frameworks {
				resp.Contents = append(resp.Contents, env.Libraries(framework)...)
			}
		}
		return resp, nil
	}
	defer file.Close()
	if python.IsWheel(whole) && req.GetScratch() != "" {
		resp.Summary = "wheel"
		resp.Contents, err = python.UnpackWheel(ctx, whole, req.GetScratch())
		return resp, err
	}
	return inspectELF(whole, req)
}

// machines are named as agents name them.
var machines = map[elf.Machine]string{elf.EM_X86_64: "x86_64", elf.EM_AARCH64: "aarch64", elf.EM_PPC64: "ppc64le", elf.EM_RISCV: "riscv64"}

func inspectELF(whole *io.SectionReader, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
	var start [20]byte
	_, _ = whole.ReadAt(start[:], 0) // Open reports what is wrong
	f, err := hostelf.Open(whole)
	// A device's ELF file is its own backend's to judge.
	machine := machines[elf.Machine(start[18])|elf.Machine(start[19])<<8]
	if errors.Is(err, hostelf.ErrOtherFormat) || machine == "" && whole.Size() >= int64(len(start)) {
		return &backendv1.InspectFileResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	loader, loaderErr := f.Interpreter()
	needs, needsErr := f.Needs()
	runPath, runPathErr := f.RunPath()
	if err := cmp.Or(loaderErr, needsErr, runPathErr); err != nil {
		return nil, err
	}
	name := req.GetFile().GetName()
	demands := []contract.Demand{{
		Name: "cpu-architecture", Kind: contract.ABI, Bound: contract.Exactly, Amount: contract.TextWord(machine), Text: machine,
		Origin: name, Remedy: "Use a build for the nodes' CPUs, or add --no-inspect.",
	}}
	folders := slices.Concat(req.GetFile().GetLibraryPath(), hostelf.Expand(runPath, req.GetFile().GetPath()))
	if version := newestGlibc(needs); version > 0 && !req.GetInImage() && !hostelf.IsOwnLoader(loader) && !slices.ContainsFunc(folders, hasOwnGlibc) {
		demands = append(demands, contract.Demand{
			Name: "glibc-version", Kind: contract.ABI, Bound: contract.AtLeast, Amount: version, Text: fmt.Sprintf("%d.%d", version/1000, version%1000),
			Origin: name, Remedy: "Build it on an older system, run it in an image, or add --no-inspect.",
		})
	}
	kind := "executable"
	if f.Type == elf.ET_REL {
		kind = "object file"
	} else if sonames, _ := f.Dynamic(elf.DT_SONAME); f.Type == elf.ET_DYN && (loader == "" || len(sonames) > 0) {
		kind = "shared library"
	}
	return &backendv1.InspectFileResponse{Summary: kind + " for " + machine, Host: schedv1.FromDemands(demands)}, nil
}

// newestGlibc gives 1000 × major + minor, or 0.
func newestGlibc(needs []hostelf.Need) (newest uint64) {
	for _, need := range needs {
		var major, minor uint16
		if need.Version == "GLIBC_ABI_DT_RELR" {
			major, minor = 2, 36
		} else if _, err := fmt.Sscanf(need.Version, "GLIBC_%d.%d", &major, &minor); err != nil {
			continue
		}
		newest = max(newest, 1000*uint64(major)+uint64(minor))
	}
	return newest
}

func hasOwnGlibc(folder string) bool {
	_, err := os.Stat(filepath.Join(folder, "libc.so.6"))
	return err == nil && !strings.HasPrefix(strings.TrimPrefix(folder, "/usr"), "/lib")
}
