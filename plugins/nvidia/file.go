package nvidia

import (
	"context"
	"fmt"
	"slices"

	"github.com/sched/sched/plugins/internal/hostelf"
	"github.com/sched/sched/plugins/internal/memo"
	"github.com/sched/sched/plugins/nvidia/internal/compat"
	"github.com/sched/sched/plugins/nvidia/internal/fatbin"
	"github.com/sched/sched/protocol/backendv1"
)

// InspectFile finds the cards and drivers that run the CUDA code in a file.
func (backend) InspectFile(_ context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
	resp, path := &backendv1.InspectFileResponse{}, req.GetFile().GetPath()
	file, whole, err := memo.Open(path)
	if file == nil {
		return resp, err
	}
	defer file.Close()
	binary, err := memo.Of(req.GetCache(), fatbin.Revision, file, func() (*fatbin.Binary, error) { return fatbin.Read(whole) })
	if err != nil || binary == nil || len(binary.Images) == 0 && binary.Toolkit == 0 {
		return resp, err
	}
	resp.Summary = binary.Format
	if binary.Toolkit > 0 {
		resp.Summary += fmt.Sprintf(" of CUDA %d", binary.Toolkit)
	}
	for _, images := range binary.Images {
		code := &backendv1.Code{Kind: string(images.Kind), Target: images.String(), Images: uint32(images.Count)}
		if images.Kind == fatbin.PTX {
			code.Version = compat.Version(images.Version)
		}
		resp.Code = append(resp.Code, code)
	}
	branch, stub := compat.OwnDriver(slices.Concat(req.GetFile().GetLibraryPath(), hostelf.Expand(binary.RunPath, path)))
	if stub != "" {
		resp.Warnings = []string{stub + " is a link stub, which runs nothing; take its folder off the library path"}
	}
	used := compat.File{Binary: binary, Name: req.GetFile().GetName(), OwnDriver: branch}
	resp.Devices, resp.DevicesInPart = used.Alternatives()
	if req.GetInImage() { // NVIDIA's own images bring a forward-compatibility libcuda
		used.OwnDriver = compat.AnyDriver
		all, some := used.Alternatives()
		resp.DevicesInPart = append(all, some...)
		if len(binary.Units) == 0 {
			resp.Devices = nil
		}
	}
	return resp, nil
}
