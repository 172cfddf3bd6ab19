package image

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/agent/internal/proc"
	"github.com/sched/sched/agent/internal/shim"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "shim" {
		os.Exit(shim.Main(os.Args[2:]))
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBadRequests(t *testing.T) {
	for want, edit := range map[string]func(*Request){
		`"--privileged" is not the name`: func(r *Request) { r.Image = "--privileged" },
		`"data" cannot be mounted`:       func(r *Request) { r.Mounts = []string{"data"} },
		`variable "A*" cannot`:           func(r *Request) { r.Env = []string{"A*=secret"} },
		"command is empty":               func(r *Request) { r.Command = nil },
	} {
		r := Request{Image: "tiny", Command: []string{"true"}, Folder: "/job"}
		edit(&r)
		if _, _, err := Wrap("podman", r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestBareNamesComeFromARegistry(t *testing.T) {
	for image, prefix := range map[string]string{
		"lab/train:2": "docker://", "ubuntu": "docker://",
		"train.sif": "", "/images/train": "", "./train": "", "oras://r/train": "", "oci-archive:train.tar": "",
	} {
		if got := apptainerName(image); got != prefix+image {
			t.Errorf("%s became %s", image, got)
		}
	}
}

// A bench has a runtime, an image of busybox for it, and a home of its own.
type bench struct {
	runtime, image string
	env            []string
}

func newBench(t *testing.T, runtime string) bench {
	if runtime == "podman" && crunRefusesHost() {
		t.Skip("crun does not run on hybrid cgroups; .ci/cgroup-vm runs this test")
	}
	skip := t.Skip
	if os.Getenv("SCHED_REQUIRE_TOOLS") == "1" {
		skip = t.Fatal
	}
	busybox, err := exec.LookPath("busybox")
	if err != nil || exec.Command("ldd", busybox).Run() == nil || !slices.Contains(Runtimes(), runtime) {
		skip("needs a static busybox and " + runtime + " (podman with crun)")
	}
	if runtime == "podman" && os.Geteuid() != 0 {
		t.Skip("needs root: without it, podman needs subordinate ids for the account")
	}
	dir, err := os.MkdirTemp("", "image") // podman allows its state only a short path
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	b := bench{runtime: runtime, image: dir + "/tiny.sqfs", env: []string{"HOME=" + dir}}
	script := `mkdir -p root/bin root/etc root/proc root/sys root/dev root/tmp root/var/tmp
		cp "$BUSYBOX" root/bin/busybox
		for name in sh cat sleep setsid readlink; do ln -s busybox root/bin/$name; done
		touch root/etc/passwd root/etc/group root/etc/hosts root/etc/resolv.conf root/etc/localtime
	`
	if runtime == "apptainer" {
		script += "mksquashfs root tiny.sqfs"
	} else {
		b.image = "localhost/tiny"
		b.env = append(b.env, "CONTAINERS_STORAGE_CONF="+dir+"/storage.conf", "CONTAINERS_CONF_OVERRIDE="+dir+"/engine.conf")
		script += `printf '[storage]\ndriver="vfs"\ngraphroot="%s/graph"\nrunroot="%s/run"\n' "$HOME" "$HOME" >storage.conf
			printf '[engine]\ntmp_dir="%s/tmp"\nlock_type="file"\nevents_logger="none"\n' "$HOME" >engine.conf
			mkdir -p .config/containers
			echo '{"default":[{"type":"reject"}],"transports":{"tarball":{"":[{"type":"insecureAcceptAnything"}]}}}' >.config/containers/policy.json
			tar -C root -cf tiny.tar .
			podman import --change 'ENTRYPOINT ["/no-such-entrypoint"]' tiny.tar localhost/tiny`
	}
	build := exec.Command("sh", "-ec", script)
	build.Dir, build.Env = dir, append(slices.Clone(b.env), "PATH="+os.Getenv("PATH"), "BUSYBOX="+busybox)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the image: %v\n%s", err, out)
	}
	return b
}

func (b bench) start(t *testing.T, r Request) (task *shim.Task, log func() string) {
	r.Image, r.Env = b.image, slices.Concat(b.env, r.Env)
	if r.Folder == "" {
		r.Folder = t.TempDir()
	}
	command, env, err := Wrap(b.runtime, r)
	check(t, err)
	if strings.Contains(fmt.Sprint(command), "hunter2") {
		t.Errorf("a value is on the command line: %q", command)
	}
	exe, _ := os.Executable()
	dir := t.TempDir()
	spec := shim.Spec{Command: command, Env: env, Folder: r.Folder, Account: account.Current(), Grace: time.Hour}
	task, err = shim.Start([]string{exe, "shim"}, dir, spec, nil)
	check(t, err)
	t.Cleanup(func() {
		task.Kill()
		<-task.Done()
	})
	return task, func() string {
		text, _ := os.ReadFile(shim.LogPath(dir))
		return string(text)
	}
}

func await(t *testing.T, log func() string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting; the log: %s", log())
		}
	}
}

func ended(task *shim.Task) func() bool {
	return func() bool {
		select {
		case <-task.Done():
			return true
		default:
			return false
		}
	}
}

func TestRealRuntimes(t *testing.T) {
	for _, rt := range runtimes {
		t.Run(rt.name, func(t *testing.T) {
			b := newBench(t, rt.name)
			t.Run("surroundings", b.testSurroundings)
			t.Run("checkpoint", b.testCheckpoint)
			t.Run("nothing left", b.testNothingLeft)
		})
	}
}

func (b bench) testSurroundings(t *testing.T) {
	folder, data := filepath.Join(t.TempDir(), `a b,c`), t.TempDir()
	check(t, errors.Join(os.Mkdir(folder, 0o755), os.WriteFile(data+"/in", []byte("data\n"), 0o644)))
	const secret = "hunter2 $(id) `id` \"a\" 'b' \\ c,d\ne"
	task, log := b.start(t, Request{
		Command: []string{"sh", "-c", `printf '%s\n' "$SECRET" "$1" "${PYTHONPATH-unset}"; cat "$DATA/in" >out
			readlink /proc/self/ns/net; readlink /proc/self/ns/ipc; case $PATH in /host*) exit 1;; esac; exit 7`, "sh", "--$HOME"},
		Env:    []string{"SECRET=" + secret, "DATA=" + data, "PATH=/host/bin", "PYTHONPATH=/host/lib"},
		Folder: folder, Mounts: []string{data, folder},
	})
	await(t, log, ended(task))
	network, _ := os.Readlink("/proc/self/ns/net")
	ipc, _ := os.Readlink("/proc/self/ns/ipc")
	want := strings.Join([]string{secret, "--$HOME", "unset", network, ipc, ""}, "\n")
	if out, _ := os.ReadFile(folder + "/out"); task.Exit().Code != 7 || log() != want || string(out) != "data\n" {
		t.Errorf("exit %d, output %q, log\n%s\nwant\n%s", task.Exit().Code, out, log(), want)
	}
}

func (b bench) testCheckpoint(t *testing.T) {
	const trainer = `trap 'sleep 0.2; echo saved; exit' TERM; echo ready; sleep 600 & wait`
	for _, script := range []string{trainer, `sh -c "$1"; exit 1`} {
		task, log := b.start(t, Request{Command: []string{"sh", "-c", script, "sh", trainer}})
		await(t, log, func() bool { return log() == "ready\n" })
		task.Stop()
		if await(t, log, ended(task)); log() != "ready\nsaved\n" {
			t.Errorf("%s: the log is %q", script, log())
		}
	}
}

func (b bench) testNothingLeft(t *testing.T) {
	task, log := b.start(t, Request{Command: []string{"sh", "-c", `(setsid sleep 600 &); exec sleep 600`}})
	var inside []proc.Process
	await(t, log, func() bool {
		inside = slices.DeleteFunc(proc.Descendants(os.Getpid()), func(p proc.Process) bool { return p.Program() != "sleep" })
		return len(inside) == 2
	})
	ours, _ := os.ReadFile("/proc/self/cgroup")
	if theirs, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", inside[0].PID)); string(theirs) != string(ours) {
		t.Errorf("the container moved to %s", theirs)
	}
	task.Stop()
	await(t, log, ended(task))
	if inside[0].Alive() || inside[1].Alive() {
		t.Error("a process is left")
	}
}
