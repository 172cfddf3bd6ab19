package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/protocol/client"
)

// Cluster is a set of daemons, and its admin's shell in an empty folder.
type Cluster struct {
	Shell
	Base            string
	Dev             *Daemon
	Servers, Agents []*Daemon
}

// New makes a cluster with no daemon yet.
func New(t testing.TB) *Cluster {
	base := t.TempDir()
	for _, dir := range []string{filepath.Dir(base), base} {
		Must(t, os.Chmod(dir, 0o755)) // for jobs of other accounts
	}
	c := &Cluster{Shell: Shell{T: t, Dir: filepath.Join(base, "home")}, Base: base}
	Must(t, os.Mkdir(c.Dir, 0o755))
	return c
}

// Dev starts sched dev with the flags.
func Dev(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	c := New(t)
	c.Dev = NewDaemon(t, c.Base, "dev", append([]string{"dev"}, flags...)...).Start()
	c.Config = filepath.Join(c.Dev.Data, "admin.yaml")
	return c
}

// Start starts servers s1, s2… and agents n1, n2…, which run root's jobs.
func Start(t testing.TB, servers, agents int, agentFlags ...string) *Cluster {
	t.Helper()
	c := New(t)
	for range servers {
		c.AddServer()
	}
	c.Run("cluster", "settings", "--allow-root")
	for range agents {
		c.AddAgent(agentFlags...)
	}
	return c
}

// AddServer founds the cluster, or joins it.
func (c *Cluster) AddServer(flags ...string) *Daemon {
	c.T.Helper()
	name := fmt.Sprintf("s%d", len(c.Servers)+1)
	args := append([]string{"server", "--name", name, "--listen", "127.0.0.1:0"}, flags...)
	if len(c.Servers) > 0 {
		args = append(args, "--join", c.Run("token", "create", "--role", "server"))
	}
	d := NewDaemon(c.T, c.Base, name, args...).Start()
	if c.Servers = append(c.Servers, d); len(c.Servers) == 1 {
		c.Config = filepath.Join(d.Data, "admin.yaml")
	}
	return d
}

// AddAgent joins a node. It has no cards unless the flags give it some.
func (c *Cluster) AddAgent(flags ...string) *Daemon {
	c.T.Helper()
	name := fmt.Sprintf("n%d", len(c.Agents)+1)
	args := []string{"agent", "--name", name, "--devices", "none", "--join", c.Run("token", "create", "--role", "agent")}
	d := NewDaemon(c.T, c.Base, name, append(args, flags...)...).Start()
	c.Agents = append(c.Agents, d)
	return d
}

// Named finds a server or an agent.
func (c *Cluster) Named(name string) *Daemon {
	c.T.Helper()
	all := slices.Concat(c.Servers, c.Agents)
	i := slices.IndexFunc(all, func(d *Daemon) bool { return d.Name == name })
	if i < 0 {
		c.T.Fatalf("there is no daemon %q", name)
	}
	return all[i]
}

// Login gives the shell of a new user.
func (c *Cluster) Login(user string) Shell {
	c.T.Helper()
	shell := Shell{T: c.T, Dir: c.Dir, Config: filepath.Join(c.Base, user+".yaml")}
	shell.Run("login", c.Run("token", "create", "--role", "user", "--user", user))
	return shell
}

// Client calls the API as the shell's user.
func (s Shell) Client() *client.Client {
	s.T.Helper()
	config, err := client.LoadConfig(s.Config)
	Must(s.T, err)
	c, err := client.New(config)
	Must(s.T, err)
	s.T.Cleanup(c.Close)
	return c
}

// Job has the fields of a job's JSON that tests read.
type Job struct {
	ID       int
	State    string
	Reason   string
	Attempt  int
	ExitCode *int `json:"exit_code"`
	Tasks    []struct {
		Rank    int
		Node    string
		Devices []string
	}
	Evidence []struct {
		Name, Kind, Source string
		Amount             uint64
	}
	Failure struct {
		Cause, Node, Signal string
		Rank                *int
	}
}

// JSON runs sched with --json, and decodes what it prints.
func JSON[T any](s Shell, args ...string) (result T) {
	s.T.Helper()
	Must(s.T, json.Unmarshal([]byte(s.Run(append([]string{"--json"}, args...)...)), &result))
	return result
}

// Submit returns the new job's id.
func (s Shell) Submit(args ...string) string {
	s.T.Helper()
	return s.Run(append([]string{"submit"}, args...)...)
}

// Status describes a job.
func (s Shell) Status(id string) Job {
	s.T.Helper()
	return JSON[Job](s, "status", id)
}

// AwaitLog follows a job's log until it has the text count times, and returns it so far.
func (s Shell) AwaitLog(id, text string, count int) string {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	cmd := s.Command(ctx, "logs", "-f", id)
	output, err := cmd.StdoutPipe()
	Must(s.T, err)
	Must(s.T, cmd.Start())
	defer func() {
		cancel()
		_ = cmd.Wait() // it is killed
	}()
	var log strings.Builder
	for buffer := make([]byte, 1<<16); strings.Count(log.String(), text) < count; {
		n, err := output.Read(buffer)
		if log.Write(buffer[:n]); err != nil {
			s.T.Fatalf("the log of job %s ended without %d of %q:\n%s\n%s", id, count, text, &log, s.Run("status", id))
		}
	}
	return log.String()
}
