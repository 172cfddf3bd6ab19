package replication

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestUnreadableFoldersAreRefusedByName(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 0)
	c.Submit("--name", "in-the-log", "--queue-anyway", "--", "true")
	c.Servers[0].Stop()
	raise := func(key string) func(*testing.T, string) {
		return func(t *testing.T, path string) { editJSON(t, path, func(fields map[string]any) { fields[key] = 99 }) }
	}
	rewrite := func(change func(string) string) func(*testing.T, string) {
		return func(t *testing.T, path string) { rig.Write(t, path, change(read(path))) }
	}
	cut := rewrite(func(text string) string { return text[:len(text)/8] })
	flip := rewrite(func(text string) string { return strings.ReplaceAll(text, "in-the-log", "in-the-fog") })
	remove := func(t *testing.T, path string) { rig.Must(t, os.RemoveAll(path)) }
	for name, bad := range map[string]struct {
		file    string
		spoil   func(*testing.T, string)
		refusal string
	}{
		"newer server": {"server.json", raise("version"), "server.json has version 99"},
		"newer raft":   {"raft/format.json", raise("format"), "raft has store format 99"},
		"newer depot":  {"depot/format.json", raise("format"), "format 99"},
		"cut identity": {"server.json", cut, "server.json is damaged"},
		"cut log":      {"raft/log.db", cut, "log.db is damaged"},
		"changed log":  {"raft/log.db", flip, "log.db is damaged"},
		"no identity":  {"server.json", remove, "no server.json"},
		"no raft":      {"raft", remove, "has lost its raft log"},
		"no log":       {"raft/log.db", remove, "log.db"},
	} {
		t.Run(name, func(t *testing.T) {
			data := t.TempDir()
			rig.Must(t, os.CopyFS(data, os.DirFS(c.Servers[0].Data)))
			bad.spoil(t, filepath.Join(data, bad.file))
			rig.Contains(t, rig.Shell{T: t}.Exits(125, "server", "--data", data).Stderr, data, bad.refusal)
		})
	}
}

func TestDamagedFileIsMendedFromAPeer(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	kept, leader := keepsake(t, c.Shell), c.Leader()
	blobs, err := filepath.Glob(filepath.Join(leader.Data, "depot", "spaces", "job-1", "blobs", "*"))
	rig.Must(t, err)
	wantEqual(t, "the number of the job's blobs", len(blobs), 1)
	rig.Write(t, blobs[0], strings.Repeat("x", len(read(blobs[0]))))
	kept(c.Shell)
}
