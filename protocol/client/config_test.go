package client

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestConfigIsSavedForItsOwnerAlone(t *testing.T) {
	c, path := newCluster(t), filepath.Join(t.TempDir(), "new", "config.yaml")
	if _, err := LoadConfig(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	config := c.config(c.dead())
	config.Servers = []string{"[::1]:7070"}
	if err := config.Save(path); err != nil {
		t.Fatal(err)
	}
	config.Version = configVersion
	if diff := cmp.Diff(config, must(LoadConfig(path))); diff != "" {
		t.Error(diff)
	}
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("the file has mode %v", mode)
	}
}

func TestBadConfigNamesItsFault(t *testing.T) {
	c := newCluster(t)
	token := c.config(c.dead()).Token
	for text, want := range map[string]string{
		"":                                   "is empty",
		"version: 2\nnew_key: 1":             "has version 2",
		"tokn: x":                            "not a config file",
		"version: 1":                         "no token",
		"token: " + token[:len(token)-9]:     "cut short",
		"servers: [gpu-01]\ntoken: " + token: `"gpu-01" is not HOST:PORT`,
		strings.Repeat("#", 1<<17):           "too large",
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadConfig(path); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), path) {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
}

func TestDefaultConfigPath(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", "/home/alice/.config")
	for variable, want := range map[string]string{"": "/home/alice/.config/sched/config.yaml", "admin.yaml": "admin.yaml"} {
		t.Setenv("SCHED_CONFIG", variable)
		if got := must(DefaultConfigPath()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
