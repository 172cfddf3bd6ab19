package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"go.yaml.in/yaml/v4"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
)

const (
	configVersion  = 1
	maxConfigBytes = 64 << 10
)

// Config says which cluster to call, and as whom.
type Config struct {
	// Version is that of the file's format. Save fills it in.
	Version int `yaml:"version"`
	// Servers, as HOST:PORT, are called instead of the addresses in the token.
	Servers []string `yaml:"servers,omitempty"`
	// Token carries the cluster's first addresses, its CA's pin and a secret.
	Token string `yaml:"token"`
}

// DefaultConfigPath is the value of SCHED_CONFIG, or else sched/config.yaml in
// the user's config directory.
func DefaultConfigPath() (string, error) {
	if path := os.Getenv("SCHED_CONFIG"); path != "" {
		return path, nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("cannot find the config directory (%w); name a config file in SCHED_CONFIG", err)
	}
	return filepath.Join(dir, "sched", "config.yaml"), nil
}

// LoadConfig reads and checks a config file. For a missing file the error wraps fs.ErrNotExist.
func LoadConfig(path string) (*Config, error) {
	var text []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%s: cannot read the config file: %w", path, cause.Err)
	}
	config, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func parseConfig(text []byte) (*Config, error) {
	const remedy = "sched login writes a new one"
	if len(text) > maxConfigBytes {
		return nil, errors.New("it is too large to be a config file; " + remedy)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the config file is empty; " + remedy)
	}
	// The version first: a newer format may have other keys.
	var head struct{ Version int }
	if yaml.Load(text, &head) == nil && head.Version > configVersion {
		return nil, fmt.Errorf("the config file has version %d, and this sched reads up to %d; upgrade sched", head.Version, configVersion)
	}
	config := &Config{}
	if err := yaml.Load(text, config, yaml.WithKnownFields()); err != nil {
		return nil, fmt.Errorf("it is not a config file (%w); %s", err, remedy)
	}
	_, err := config.invitation()
	return config, err
}

// invitation is the token's content, with the addresses that are to be called.
func (c *Config) invitation() (*wire.Invitation, error) {
	if c.Token == "" {
		return nil, errors.New("no token is given; ask an admin for one, and run sched login TOKEN")
	}
	invitation, err := identity.ParseToken(c.Token)
	if err != nil {
		return nil, err
	}
	if len(c.Servers) > 0 {
		invitation.Servers = c.Servers
	}
	for _, server := range invitation.GetServers() {
		if host, port, err := net.SplitHostPort(server); err != nil || host == "" || port == "" {
			return nil, fmt.Errorf("the server address %q is not HOST:PORT", server)
		}
	}
	return invitation, nil
}

// Save replaces the file at path atomically, with one that only its owner can read.
func (c *Config) Save(path string) error {
	text, err := yaml.Dump(&Config{Version: configVersion, Servers: c.Servers, Token: c.Token})
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s: cannot write the config file: it is not a regular file", path)
	}
	dir := filepath.Dir(path)
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = renameio.WriteFile(path, text, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(dir))
	}
	if err != nil {
		return fmt.Errorf("%s: cannot write the config file: %w", path, err)
	}
	return nil
}

// rememberServers is best effort. It leaves alone a file that is read-only or
// someone else's, or that a login has replaced meanwhile.
func rememberServers(path, token string, servers []string) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o200 == 0 {
		return
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		return
	}
	if config, err := LoadConfig(path); err == nil && config.Token == token {
		config.Servers = servers
		_ = config.Save(path)
	}
}
