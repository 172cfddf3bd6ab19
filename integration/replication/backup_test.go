package replication

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/jobspec"
)

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	user := c.Login("ada")
	// The leader that takes the backup has missed these files.
	absent := c.Followers()[0]
	absent.Kill()
	kept := keepsake(t, c.Shell)
	rig.Write(t, filepath.Join(c.Dir, "job.yaml"), "command: cat job.yaml\nfiles: [job.yaml]\nhold: true\n")
	waiting, counter := c.Submit("job.yaml"), startCounter(c.Shell)
	absent.Start()
	for c.Leader() != absent {
		leader := c.Leader()
		leader.Stop()
		leader.Start()
	}
	c.Via(c.Followers()[0]).Run("cluster", "backup", "backup.tar")
	forgotten := c.Submit("--cpus", "0.1", "--", "sh", "-c", "echo $$ up; exec sleep 600")
	orphan, err := strconv.Atoi(strings.Fields(c.AwaitLog(forgotten, "up", 1))[0])
	rig.Must(t, err)

	for _, server := range c.Servers {
		server.Kill()
	}
	restored := rig.NewDaemon(t, c.Base, "restored", "server", "--listen", c.Servers[1].Address())
	c.Run("cluster", "restore", "backup.tar", "--data", restored.Data, "--name", restored.Name)
	takeOver(t, c, restored)

	kept(c.Shell)
	user.Run("jobs")
	c.Run("release", waiting)
	c.Run("wait", waiting)
	rig.Contains(t, c.Run("logs", waiting), "hold: true")
	rig.Eventually(t, "the job that the backup lacks is killed", func() bool { return !rig.Alive(orphan) })
	rig.Contains(t, c.Exits(125, "status", forgotten).Stderr, forgotten)
	if fresh := c.Submit("--", "true"); len(fresh) <= len(forgotten) {
		t.Fatalf("the restored cluster gave out id %s, though the old one had reached %s", fresh, forgotten)
	}
	// What it printed between the backup and the restore is gone, but not silently.
	id, printed := counter.outcome()
	log := c.Exits(0, "logs", id)
	if log.Stdout != printed {
		rig.Contains(t, log.Stderr, jobspec.FormatBytes(uint64(len(printed)-len(log.Stdout)))+" of the log of job "+id, "restore")
	}
	wantEqual(t, "the log's first line", log.Stdout[:2], "1\n")
	wantEqual(t, "the log's end", log.Stdout[len(log.Stdout)-2:], printed[len(printed)-2:])
}

// takeOver starts the only server of a cluster, and checks that it can grow again.
func takeOver(t *testing.T, c *rig.Cluster, server *rig.Daemon) {
	t.Helper()
	server.Start()
	c.Config = filepath.Join(server.Data, "admin.yaml")
	wantMembers(t, c.Shell, server.Name)
	wantMembers(t, c.Via(c.AddServer()), server.Name, "s4")
}

func TestRecoverAfterALostQuorum(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	survivor, lost := c.Leader(), c.Followers()
	kept, counter := keepsake(t, c.Shell), startCounter(c.Shell)
	rig.Contains(t, c.Exits(125, "cluster", "recover", "--data", survivor.Data).Stderr, "stop it first")
	for _, server := range lost {
		server.Kill()
	}
	survivor.Stop()
	c.Run("cluster", "recover", "--data", survivor.Data)
	takeOver(t, c, survivor)
	kept(c.Shell)

	lost[0].Launch()
	rig.Contains(t, lost[0].AwaitExit(), "has been removed from the cluster")
	counter.finish()
	keepsake(t, c.Shell)(c.Shell)
}

func TestRestoreRefusesABadBackup(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 1)
	id := c.Submit("--name", "in-the-state", "--", "sh", "-c", "echo in-the'-'log")
	c.Run("wait", id)
	whole := c.Exits(0, "cluster", "backup", "-").Stdout
	for name, bad := range map[string]struct{ backup, refusal string }{
		"newer":         {strings.Replace(whole, `"version":1`, `"version":2`, 1), "the backup has version 2"},
		"cut short":     {whole[:len(whole)-1536], "cut short"},
		"changed state": {strings.Replace(whole, "in-the-state", "in-the-slate", 1), "damaged"},
		"changed log":   {strings.Replace(whole, "in-the-log", "in-the-fog", 1), "damaged"},
		"empty":         {"", "not a backup"},
	} {
		t.Run(name, func(t *testing.T) {
			shell, data := rig.Shell{T: t}, t.TempDir()
			file := rig.Write(t, filepath.Join(t.TempDir(), "backup"), bad.backup)
			rig.Contains(t, shell.Exits(125, "cluster", "restore", file, "--data", data).Stderr, bad.refusal)
			left, err := os.ReadDir(data)
			rig.Must(t, err)
			wantEqual(t, "the files left behind", len(left), 0)
		})
	}
}
