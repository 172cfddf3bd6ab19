package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// releases gives, for each CUDA release, the newest PTX that it knows and the driver branch that came with it.
var releases = []struct{ cuda, ptx, driver int }{
	{110, 70, 450}, {111, 71, 455}, {112, 72, 460}, {113, 73, 465}, {114, 74, 470}, {115, 75, 495}, {116, 76, 510}, {117, 77, 515}, {118, 78, 520},
	{120, 80, 525}, {121, 81, 530}, {122, 82, 535}, {123, 83, 545}, {124, 84, 550}, {125, 85, 555}, {126, 85, 560}, {127, 86, 565}, {128, 87, 570}, {129, 88, 575},
	{130, 90, 580}, {131, 91, 590}, {132, 92, 595},
}

// DriverOf gives the driver branch that came with a CUDA release, written as 10 × major + minor.
// Like compilerOf it errs low: past the table it gives the last row's, and before it 0.
func DriverOf(cuda int) (driver int) {
	for _, r := range releases {
		if r.cuda <= cuda {
			driver = r.driver
		}
	}
	return driver
}

// compilerOf gives the oldest driver branch that compiles a version of PTX.
func compilerOf(ptx int) (driver int) {
	known := 0
	for _, r := range releases {
		if r.ptx <= ptx && r.ptx > known {
			known, driver = r.ptx, r.driver
		}
	}
	return driver
}

// AnyDriver stands for a libcuda whose version cannot be told.
const AnyDriver = 1 << 30

var versionedLibrary = regexp.MustCompile(`^libcuda\.so\.(\d{3})\.`)

// OwnDriver looks through a job's library path for a libcuda that takes the place of the node's, as NVIDIA's
// forward-compatibility package does. It gives that library's branch, or else 0. A link stub, which
// can run nothing, counts for none, and is named.
func OwnDriver(folders []string) (branch int, stub string) {
	for _, folder := range folders {
		path, err := filepath.EvalSymlinks(filepath.Join(folder, "libcuda.so.1"))
		version := versionedLibrary.FindStringSubmatch(filepath.Base(path))
		switch {
		case err != nil && strings.Contains(filepath.Base(filepath.Dir(folder))+filepath.Base(folder), "compat") && isMissing(folder):
			return AnyDriver, "" // the package may be on the nodes alone
		case err != nil:
		case filepath.Base(filepath.Dir(path)) == "stubs":
			return 0, filepath.Join(folder, "libcuda.so.1")
		case isNodesOwn(path):
			return 0, ""
		case version != nil:
			branch, _ = strconv.Atoi(version[1])
			return branch, ""
		default:
			return AnyDriver, ""
		}
	}
	return 0, ""
}

func isMissing(folder string) bool {
	_, err := os.Stat(folder)
	return err != nil
}

// isNodesOwn recognises where the driver's own packages, and container runtimes, put libcuda.
var isNodesOwn = regexp.MustCompile(`^(/usr)?/lib(64)?(/\w+-linux-gnu)?(/nvidia(/current)?)?/[^/]+$|^/usr/local/nvidia/`).MatchString
