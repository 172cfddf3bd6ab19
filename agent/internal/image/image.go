// Package image turns a command into one that runs it inside a container image.
package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/shim"
)

// Request says what to run in an image.
type Request struct {
	Image       string
	Command     []string
	Env         []string // the task's; those that describe the host stay outside
	Folder      string   // mounted, and the working folder
	Mounts      []string // more of the host's paths, each seen at its own name
	DeviceFlags []string // the runtime's flags that pass the task's cards in
	Terminal    bool
}

type runtime struct {
	name  string
	ready func() bool
	wrap  func(r Request, mounts []string) (args, env []string)
}

var runtimes = []runtime{
	{name: "apptainer", ready: func() bool { return answers("apptainer") }, wrap: apptainer},
	// Of Podman's OCI runtimes, only crun can leave a container in the cgroup that it started in.
	{name: "podman", ready: func() bool { return !crunRefusesHost() && answers("crun") && answers("podman") }, wrap: podman},
}

// Runtimes lists the runtimes that are installed and answer, the preferred one first.
func Runtimes() []string {
	var usable []string
	for _, rt := range runtimes {
		if rt.ready() {
			usable = append(usable, rt.name)
		}
	}
	return usable
}

func answers(program string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, program, "--version").Run() == nil
}

// crunRefusesHost reports whether controllers are split between cgroup v1 and v2.
func crunRefusesHost() bool {
	controllers, _ := os.ReadFile("/sys/fs/cgroup/unified/cgroup.controllers")
	return strings.TrimSpace(string(controllers)) != ""
}

// Wrap gives the command and the whole environment for a shim.Spec. The container shares the
// host's network and /dev/shm, and its processes stay in the task's tree and cgroup.
func Wrap(name string, r Request) (command, env []string, err error) {
	i := slices.IndexFunc(runtimes, func(rt runtime) bool { return rt.name == name })
	if i < 0 {
		return nil, nil, fmt.Errorf("image runtime %q is neither apptainer nor podman", name)
	}
	if err := r.validate(); err != nil {
		return nil, nil, err
	}
	program, err := exec.LookPath(name)
	if err != nil {
		return nil, nil, fmt.Errorf("image %q needs a runtime: %w", r.Image, err)
	}
	r.DeviceFlags = distinct(r.DeviceFlags)
	args, env := runtimes[i].wrap(r, r.mountFlags())
	// The runtime looks for its helpers where the agent found it.
	env = append(env, "PATH="+os.Getenv("PATH"), shim.RuntimeVariable+"="+name)
	return slices.Concat([]string{program}, args, r.Command), env, nil
}

var variableForm = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

func (r Request) validate() error {
	if r.Image == "" || r.Image[0] == '-' {
		return fmt.Errorf("%q is not the name of an image", r.Image)
	}
	if len(r.Command) == 0 {
		return errors.New("the command is empty")
	}
	for _, path := range r.paths() {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("%q cannot be mounted in the image, as it is not an absolute path", path)
		}
	}
	for _, entry := range r.Env {
		if !variableForm.MatchString(entry) {
			return fmt.Errorf("variable %q cannot be passed into an image: use letters, digits and _ in its name", nameOf(entry))
		}
	}
	return nil
}

func (r Request) paths() []string { return slices.Concat([]string{r.Folder}, r.Mounts) }

// mountFlags uses the one form in which both runtimes take any path: a line of CSV.
func (r Request) mountFlags() []string {
	var flags []string
	for _, path := range r.paths() {
		if path = strings.ReplaceAll(filepath.Clean(path), `"`, `""`); path != "/" {
			flags = append(flags, `--mount=type=bind,"source=`+path+`","destination=`+path+`"`)
		}
	}
	return distinct(flags)
}

// describesHost reports whether a variable would hide the image's own programs and libraries.
func describesHost(name string) bool {
	return strings.HasPrefix(name, "CONDA_") || slices.Contains([]string{
		"PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV", "SHELL",
	}, name)
}

func apptainer(r Request, mounts []string) (args, env []string) {
	args = []string{"--quiet", "exec", "--no-eval", "--pwd=" + r.Folder}
	if isRestrictedRoot() {
		args = append(args, "--userns")
	}
	env = []string{"APPTAINERENV_" + shim.InsideImage}
	for _, entry := range r.Env {
		switch name := nameOf(entry); {
		case describesHost(name):
		case name == "HOME" || strings.HasPrefix(name, "APPTAINER"):
			env = append(env, entry)
		default: // plain for Apptainer itself, as a proxy; prefixed to win over the image's own value
			env = append(env, entry, "APPTAINERENV_"+entry)
		}
	}
	return slices.Concat(args, mounts, r.DeviceFlags, []string{"--", apptainerName(r.Image)}), env
}

var fileOrTransport = regexp.MustCompile(`^[./]|\.(sif|sqfs|squashfs|img)$|://|^(docker-archive|docker-daemon|oci|oci-archive):`)

// File gives the path of an image that the runtime would read from this host's disk, or "".
func File(runtime, image, folder string) string {
	switch {
	case runtime != "apptainer" || strings.Contains(image, ":") || !fileOrTransport.MatchString(image):
		return ""
	case filepath.IsAbs(image):
		return image
	}
	return folder + "/" + image
}

// apptainerName reads a bare name as Podman does, so that one job file serves both.
func apptainerName(image string) string {
	if fileOrTransport.MatchString(image) {
		return image
	}
	return "docker://" + image
}

// isRestrictedRoot reports whether we are root without some capability, as in a container.
// Apptainer then runs only in a user namespace.
func isRestrictedRoot() bool {
	for capability := uintptr(0); os.Geteuid() == 0; capability++ {
		if held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); err != nil || held == 0 {
			return err == nil
		}
	}
	return false
}

func podman(r Request, mounts []string) (args, env []string) {
	args = []string{
		"--runtime=crun", "--cgroup-manager=cgroupfs", "run", "--cgroups=disabled",
		"--rm", "--interactive", "--log-driver=none", "--entrypoint=",
		"--network=host", "--ipc=host", "--ulimit=host",
		"--group-add=keep-groups", "--security-opt=label=disable",
		"--workdir=" + r.Folder, "--env=" + shim.InsideImage, "--env=" + shim.MarkVariable,
	}
	if r.Terminal {
		args = append(args, "--tty", "--detach-keys=")
	}
	env = []string{"PODMAN_IGNORE_CGROUPSV1_WARNING=1"}
	for _, entry := range r.Env {
		name := nameOf(entry)
		if describesHost(name) {
			continue
		}
		env = append(env, entry)
		if name != "HOME" { // which is not mounted
			args = append(args, "--env="+name) // Podman takes the value from its own environment
		}
	}
	return slices.Concat(args, mounts, r.DeviceFlags, []string{"--", r.Image}), env
}

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

func distinct(words []string) []string {
	var kept []string
	for _, w := range words {
		if !slices.Contains(kept, w) {
			kept = append(kept, w)
		}
	}
	return kept
}
