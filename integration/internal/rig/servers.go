package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/sched/sched/protocol/client"
)

// Member has the fields of a server's JSON.
type Member struct {
	Name, Address string
	Leader, Voter bool
	Unreachable   bool
}

// Members lists the servers.
func (s Shell) Members() []Member {
	s.T.Helper()
	return JSON[[]Member](s, "cluster", "members")
}

// Leader finds the server that leads now.
func (c *Cluster) Leader() *Daemon {
	c.T.Helper()
	var members []Member
	leads := func(m Member) bool { return m.Leader }
	Eventually(c.T, "a server leads", func() bool {
		members = c.Members()
		return slices.ContainsFunc(members, leads)
	})
	return c.Named(members[slices.IndexFunc(members, leads)].Name)
}

// Followers lists the running servers that do not lead.
func (c *Cluster) Followers() []*Daemon {
	c.T.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(slices.Clone(c.Servers), func(d *Daemon) bool { return d == leader || !d.Running() })
}

var readyOn = regexp.MustCompile(` is ready on (\S+)\.`)

// Address is where a server's API last listened.
func (d *Daemon) Address() string {
	found := readyOn.FindAllStringSubmatch(d.Log(), -1)
	return found[len(found)-1][1]
}

// AwaitExit waits for the last start to end by itself, and returns what it printed.
func (d *Daemon) AwaitExit() string {
	d.t.Helper()
	Eventually(d.t, d.Name+" has exited", func() bool { return !d.Running() })
	return d.Log()[d.from:]
}

// Token is the one in the shell's config.
func (s Shell) Token() string {
	s.T.Helper()
	config, err := client.LoadConfig(s.Config)
	Must(s.T, err)
	return config.Token
}

// Via gives a shell that knows of one server only, and calls it for as long as it answers.
func (s Shell) Via(server *Daemon) Shell {
	s.T.Helper()
	config := &client.Config{Token: s.Token(), Servers: []string{server.Address()}}
	s.Config = filepath.Join(s.T.TempDir(), "config.yaml")
	Must(s.T, config.Save(s.Config))
	return s
}

// Build compiles a program. The last argument names its package.
func Build(t testing.TB, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	Must(t, os.Chmod(dir, 0o755))
	path := filepath.Join(dir, filepath.Base(args[len(args)-1]))
	build := exec.Command("go", append([]string{"build", "-ldflags=-s -w", "-o", path}, args...)...)
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", build, err, output)
	}
	return path
}
