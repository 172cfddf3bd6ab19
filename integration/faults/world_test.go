package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/integration/internal/rig"
)

const (
	grace        = 4 * time.Second
	cardsPerNode = 4
	diskSize     = "size=4g" // only what is written takes memory
	diskFull     = "the disk is full"
)

// world is six hosts on one bridge. The test has an address on the bridge too, and is never cut off.
type world struct {
	*rig.Cluster
	servers, agents []*host
}

type host struct {
	*rig.Daemon
	address string
	enter   []string // runs a command in its network namespace
}

func newWorld(t *testing.T) *world {
	w := &world{Cluster: rig.New(t)}
	if err := ip(nil, "link set lo up", "link add name switch type bridge", "address add 10.77.0.1/24 dev switch", "link set switch up"); err != nil {
		t.Skip(err)
	}
	for i := range 3 {
		args := []string{"server"}
		if i > 0 {
			args = append(args, "--join", w.Run("token", "create", "--role", "server"))
		}
		w.servers = append(w.servers, w.addHost(fmt.Sprint("s", i+1), args...))
		w.Servers = append(w.Servers, w.servers[i].Daemon)
		w.Config = filepath.Join(w.servers[0].Data, "admin.yaml")
	}
	// Off the disks that are filled.
	token := w.Run("token", "create", "--role", "admin")
	w.Config = filepath.Join(w.Base, "admin.yaml")
	w.Run("login", token)
	w.Run("cluster", "settings", "--allow-root", "--node-grace", grace.String())
	for i := range 3 {
		join := w.Run("token", "create", "--role", "agent")
		w.agents = append(w.agents, w.addHost(fmt.Sprint("n", i+1), "agent", "--join", join, "--cpus", "8", "--devices", fmt.Sprint("sm86:", cardsPerNode)))
	}
	return w
}

func (w *world) hosts() []*host { return slices.Concat(w.servers, w.agents) }

func (w *world) named(name string) *host {
	hosts := w.hosts()
	return hosts[slices.IndexFunc(hosts, func(h *host) bool { return h.Name == name })]
}

func (w *world) addHost(name string, args ...string) *host {
	t, data := w.T, filepath.Join(w.Base, name)
	holder := exec.Command("sleep", "1000000")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	rig.Must(t, holder.Start())
	t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	pid := strconv.Itoa(holder.Process.Pid)
	h := &host{address: fmt.Sprint("10.77.0.", 11+len(w.hosts())), enter: []string{"nsenter", "--net", "--target", pid}}

	rig.Must(t, os.Mkdir(data, 0o755))
	err := errors.Join(syscall.Mount("tmpfs", data, "tmpfs", 0, diskSize+",mode=755"),
		ip(nil, "link add name "+name+" type veth peer name eth0 netns "+pid, "link set "+name+" master switch up"))
	t.Cleanup(func() { _ = syscall.Unmount(data, syscall.MNT_DETACH) }) // it may not be mounted
	if err != nil {
		t.Skip(err)
	}
	rig.Must(t, ip(h, "link set lo up", "address add "+h.address+"/24 dev eth0", "link set eth0 up"))

	h.Daemon = rig.NewDaemon(t, w.Base, name, append(args, "--name", name)...)
	h.Wrap = h.enter
	h.Start()
	return h
}

func (h *host) api() string { return net.JoinHostPort(h.address, "7420") }

// ip runs commands on a host, or beside the bridge.
func ip(on *host, commands ...string) error {
	words := []string{"ip", "-batch", "-"}
	if on != nil {
		words = slices.Concat(on.enter, words)
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, output)
	}
	return nil
}

// cut silently drops the packets in one direction, by addressing them to a card that nobody has.
func (w *world) cut(from, to []*host) {
	for _, sender := range from {
		var commands []string
		for _, receiver := range to {
			commands = append(commands, "neighbour replace "+receiver.address+" dev eth0 lladdr 02:00:00:00:00:00 nud permanent")
		}
		rig.Must(w.T, ip(sender, commands...))
	}
}

func (w *world) reconnect() {
	for _, h := range w.hosts() {
		rig.Must(w.T, ip(h, "neighbour flush dev eth0 nud permanent"))
	}
}

func (h *host) resize(size string) error {
	return syscall.Mount("tmpfs", h.Data, "tmpfs", syscall.MS_REMOUNT, size)
}

// fill shrinks the disk to what is on it. That fails if the host writes meanwhile.
func (w *world) fill(h *host) {
	rig.Eventually(w.T, "the disk of "+h.Name+" is full", func() bool {
		var disk syscall.Statfs_t
		rig.Must(w.T, syscall.Statfs(h.Data, &disk))
		return h.resize(fmt.Sprint("nr_blocks=", disk.Blocks-disk.Bfree)) == nil
	})
}
