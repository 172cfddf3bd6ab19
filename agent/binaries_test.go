package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// InspectFile knows the scripts that say how many wheels they need.
func (toyBackend) InspectFile(_ context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
	text, err := os.ReadFile(req.GetFile().GetPath())
	var count uint64
	if strings.Contains(string(text), "# damaged\n") {
		return nil, errors.New("it is damaged")
	} else if _, unknown := fmt.Sscanf(string(text), "#!/bin/sh\n# wheels %d", &count); unknown != nil {
		return &backendv1.InspectFileResponse{}, err
	}
	demands := wheels(count)
	demands[0].Origin = req.GetFile().GetName()
	return &backendv1.InspectFileResponse{Devices: []*schedv1.Alternative{{Demands: demands}}}, nil
}

func (r *rig) script(name, comment string, mode os.FileMode) string {
	path := filepath.Join(r.meet, name)
	must(0, os.WriteFile(path, []byte("#!/bin/sh\n# "+comment+"\n"), mode))
	return path
}

func using(paths ...string) edit {
	return withSpec(func(s *schedv1.JobSpec) {
		for _, path := range paths {
			s.Binaries = append(s.Binaries, &schedv1.Binary{Path: path, Name: filepath.Base(path)})
		}
	})
}

func TestTheNodeReadsItsOwnCopies(t *testing.T) {
	r := newRig(t)
	const unfit = schedv1.Cause_CAUSE_NODE_UNFIT
	car, truck, pipe := r.script("car", "wheels 4", 0o755), r.script("truck", "wheels 6", 0o755), filepath.Join(r.meet, "pipe")
	must(0, unix.Mkfifo(pipe, 0o644))
	runsTruck := withSpec(func(s *schedv1.JobSpec) { s.Command, s.Env["PATH"] = []string{"truck"}, r.meet })
	shipped := withSpec(func(s *schedv1.JobSpec) { s.Bundle = r.store("in", "#!/bin/sh\n# wheels 8\n") })

	r.assign("true", onCards("toy0"), using(car, truck)).fails(unfit, "wheels: wanted at least 6, offered 4", "from truck")
	r.assign("true", onCards("toy0"), shipped, using("in")).fails(unfit, "at least 8")
	r.assign("", onCards("toy0"), runsTruck).fails(unfit, truck)
	r.assign("", onCards("toy0"), runsTruck, withSpec(func(s *schedv1.JobSpec) { s.NoInspect = true })).succeeds()
	r.assign("", runsTruck).succeeds()
	r.assign("true", onCards("toy0"), using(car, pipe, r.meet, "missing", r.script("wreck", "damaged", 0o755))).succeeds()
}

func TestAFileIsReadWithItsJobsRights(t *testing.T) {
	if _, err := account.Lookup("nobody"); os.Geteuid() != 0 || err != nil {
		t.Skip("it takes root, and an account named nobody")
	}
	r := newRig(t)
	nobody := withOrder(func(o *wire.Order) { o.Owner = "nobody" })
	r.assign("true", nobody, onCards("toy0"), using(r.script("open", "wheels 6", 0o644))).fails(schedv1.Cause_CAUSE_NODE_UNFIT, "wheels")
	r.assign("true", nobody, onCards("toy0"), using(r.script("private", "wheels 6", 0o600))).succeeds()
}
