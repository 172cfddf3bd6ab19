package derive

import (
	"path/filepath"
	"strings"

	"github.com/sched/sched/protocol/schedv1"
)

// LibraryPath lists the folders that a job's own variables put before the system's.
func LibraryPath(spec *schedv1.JobSpec, folder string) []string {
	return Absolute(folder, filepath.SplitList(spec.GetEnv()["LD_LIBRARY_PATH"])...)
}

// Absolute resolves paths against a task's folder.
func Absolute(folder string, paths ...string) (resolved []string) {
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(folder, path)
		}
		resolved = append(resolved, path)
	}
	return resolved
}

// ForNodes lists the single files that the job is sure to use. Paths within its folder become
// relative, since on a node that folder may lie elsewhere.
func ForNodes(files []*File, folder string) (binaries []*schedv1.Binary) {
	relative := func(path string) string { return strings.TrimPrefix(path, folder+"/") }
	for _, f := range files {
		if f.Binary.GetDoubt() != "" || len(f.Contents) > 0 {
			continue
		}
		b := &schedv1.Binary{Path: relative(f.Binary.GetPath()), Name: f.Binary.GetName(), DevicesOnly: f.Binary.GetDevicesOnly()}
		for _, path := range f.Binary.GetLibraryPath() {
			b.LibraryPath = append(b.LibraryPath, relative(path))
		}
		binaries = append(binaries, b)
	}
	return binaries
}
