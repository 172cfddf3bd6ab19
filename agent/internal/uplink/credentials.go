package uplink

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const formatVersion = 1

// credentials are what a node keeps of its cluster. Keys and certificates are in DER.
type credentials struct {
	Version     int      `json:"version"`
	Name        string   `json:"name"`
	Key         []byte   `json:"key"`
	Certificate []byte   `json:"certificate"` // empty until the node has joined
	CA          []byte   `json:"ca"`
	APIs        []string `json:"apis"`
	NATS        []string `json:"nats"`
}

// load gives empty credentials if the file does not exist.
func load(path string) (c credentials, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	err = json.Unmarshal(text, &c)
	if c.Version > formatVersion {
		return c, fmt.Errorf("%s has format %d, and this sched reads up to %d; upgrade it", path, c.Version, formatVersion)
	}
	if err == nil && (len(c.Key) == 0 || len(c.Certificate) > 0 && len(c.APIs) == 0) {
		err = errors.New("parts are missing")
	}
	if err != nil {
		return c, damaged(path, err)
	}
	return c, nil
}

func damaged(path string, why error) error {
	return fmt.Errorf("%s is damaged: %w; delete it, remove the node from the cluster, and join again", path, why)
}

func (c credentials) save(path string) error {
	c.Version = formatVersion
	text, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(path, append(text, '\n'), 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
