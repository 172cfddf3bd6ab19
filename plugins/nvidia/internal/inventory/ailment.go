package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/nvml"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// A modelled card's ailment lies in a file, since each task has a model of its own, in its own process.

// rereadEvery is how soon a running task notices a new ailment.
const rereadEvery = 20 * time.Millisecond

var conditions = map[schedv1.Ailment]model.Condition{
	schedv1.Ailment_AILMENT_SLOW:   {Slowdown: 8},
	schedv1.Ailment_AILMENT_WRONG:  {Flip: 1 << 4},
	schedv1.Ailment_AILMENT_BROKEN: {Xid: 48},
	schedv1.Ailment_AILMENT_ABSENT: {Xid: 79},
}

// Afflict gives a modelled card an ailment, or none.
func Afflict(folder, device string, ailment schedv1.Ailment) error {
	if folder == "" || device != filepath.Base(device) || !filepath.IsLocal(device) {
		return fmt.Errorf("there is no place for the ailment of card %q", device)
	}
	path := filepath.Join(folder, device)
	if _, ill := conditions[ailment]; !ill {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	// Tasks run as other accounts, whatever the umask.
	if err := errors.Join(os.MkdirAll(folder, 0o755), os.Chmod(folder, 0o755)); err != nil {
		return err
	}
	return renameio.WriteFile(path, []byte(ailment.String()), 0o644, renameio.WithTempDir(folder), renameio.IgnoreUmask())
}

func ailmentOf(card *backendv1.Found) schedv1.Ailment {
	text, _ := os.ReadFile(card.GetHandle()) // a card that is well has no file
	return schedv1.Ailment(schedv1.Ailment_value[string(text)])
}

// WithAilments gives modelled cards as discovery would see them, if they were real and had their ailments.
func WithAilments(cards []*backendv1.Found, folder string) []*backendv1.Found {
	if folder == "" {
		return cards
	}
	return slices.DeleteFunc(cards, func(card *backendv1.Found) bool {
		card.Handle = filepath.Join(folder, card.GetDevice().GetId())
		ailment := ailmentOf(card)
		if verdict, cause := judge(nvml.Event{Kind: nvml.Xid, Xid: uint64(conditions[ailment].Xid)}); verdict == drainCard {
			card.Device.Fault, card.Device.Failed = cause, true
		}
		return ailment == schedv1.Ailment_AILMENT_ABSENT
	})
}

// followCondition is nil for a card that cannot be made ill.
func followCondition(card *backendv1.Found) func() model.Condition {
	if card.GetHandle() == "" {
		return nil
	}
	var mu sync.Mutex
	var read time.Time
	var condition model.Condition
	return func() model.Condition {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) > rereadEvery {
			condition, read = conditions[ailmentOf(card)], time.Now()
		}
		return condition
	}
}
