package care

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sched/sched/protocol/schedv1"
)

const afflictLimit = 10 * time.Second

// illness names the backend too, which discovery no longer does for a device that is absent.
type illness struct {
	Backend string          `json:"backend"`
	Ailment schedv1.Ailment `json:"ailment"`
}

func (c *Carer) illnessFile() string { return filepath.Join(c.Data, "ailments.json") }

func (c *Carer) illnesses() map[string]illness {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ill
}

func (c *Carer) loadIllnesses() (ill map[string]illness) {
	encoded, err := os.ReadFile(c.illnessFile())
	if err == nil {
		err = json.Unmarshal(encoded, &ill)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.Log.Warn("cannot read which modelled devices are ill", "error", err)
	}
	return ill
}

// afflict makes the modelled devices as ill as the cluster wants them.
func (c *Carer) afflict(ctx context.Context, wanted map[string]schedv1.Ailment) {
	before, ill := c.illnesses(), map[string]illness{}
	maps.Copy(ill, before)
	set := func(device string) {
		i := before[device]
		if i.Ailment == wanted[device] {
			return
		}
		if i.Ailment = wanted[device]; i.Backend == "" {
			if i.Backend = c.Backends.Discovery().Device(device).GetDevice().GetBackend(); i.Backend == "" {
				return // the agent was started again without it
			}
		}
		ctx, cancel := context.WithTimeout(ctx, afflictLimit)
		defer cancel()
		if err := c.Backends.Afflict(ctx, i.Backend, device, i.Ailment); err != nil {
			c.Log.Error("cannot change a modelled device's health", "device", device, "error", err)
		} else if ill[device] = i; i.Ailment == 0 {
			delete(ill, device)
		}
	}
	for device := range wanted {
		set(device)
	}
	for device := range before {
		if wanted[device] == 0 {
			set(device)
		}
	}
	if maps.Equal(ill, before) {
		return
	}
	encoded, err := json.Marshal(ill)
	if err == nil {
		err = renameio.WriteFile(c.illnessFile(), encoded, 0o600, renameio.WithTempDir(c.Data))
	}
	if err != nil {
		c.Log.Warn("cannot note which modelled devices are ill", "error", err)
	}
	c.mu.Lock()
	c.ill = ill
	c.mu.Unlock()
	select {
	case c.changed <- struct{}{}:
	default:
	}
}
