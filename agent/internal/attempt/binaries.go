package attempt

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/internal/derive"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// inspectBinaries holds the node to the demands of its own copies of the job's files, and of the program
// that is about to start. A file that cannot be read demands nothing, since the job may run all the same.
func (a *Attempt) inspectBinaries(offer Offer, own cards, program string) error {
	binaries := slices.Clone(a.spec.GetBinaries())
	if !a.spec.GetNoInspect() && a.spec.GetPlan() == "" && a.spec.GetImage() == "" {
		binaries = append(binaries, &schedv1.Binary{Path: program, Name: program, LibraryPath: derive.LibraryPath(a.spec, a.site.Folder)})
	}
	only := ""
	if len(own) == 0 { // the others know only of devices
		only = a.spec.GetBackend()
	}
	reader := derive.Reader{Backends: a.node.Backends.FileInspectors(only), InImage: a.spec.GetImage() != "", Cache: a.node.Inspected}
	var files []*derive.File
	var seen []fs.FileInfo
	for _, b := range binaries {
		file, info := a.site.openRegular(derive.Absolute(a.site.Folder, b.GetPath())[0])
		if file == nil {
			continue
		}
		defer file.Close()
		if slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		seen = append(seen, info)
		// A backend has more rights than the account, so it gets the open file, and not a path that the job could redirect.
		found, err := reader.Read(a.going, &schedv1.Binary{
			Path: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()), Name: b.GetName(),
			DevicesOnly: b.GetDevicesOnly(), LibraryPath: derive.Absolute(a.site.Folder, b.GetLibraryPath()...),
		})
		if err != nil {
			a.log.Info("no demands were derived from a job's file", "error", err)
			continue
		}
		files = append(files, found)
	}
	needs, err := derive.Combine(nil, files, len(own) > 0)
	if err == nil {
		err = offer.admit(jobspec.Demands(&schedv1.JobSpec{Backend: a.spec.GetBackend(), Alternatives: needs.Alternatives}), own)
	}
	if err != nil {
		return unfit(err)
	}
	return nil
}

// openRegular is nil for anything but a regular file that the account can read.
func (s *site) openRegular(path string) (file *os.File, info fs.FileInfo) {
	err := s.Account.Do(func() (err error) {
		if file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err == nil {
			info, err = file.Stat()
		}
		return err
	})
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, nil
	}
	return file, info
}
