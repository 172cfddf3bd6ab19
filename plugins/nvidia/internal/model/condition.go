package model

import (
	"context"
	"time"
)

// Condition is how ill the cards are. The zero value is well.
type Condition struct {
	// Slowdown, if above 1, is how many times as long kernels and copies take.
	Slowdown int
	// Flip is the bits that are inverted in each word that a kernel stores to global memory.
	Flip uint32
	// Xid, if set, kills every channel at its next kernel or copy.
	Xid uint32
}

// What work costs a nominal card. These are no card's figures: they make models comparable on a busy host.
const (
	launchCost      = 5 * time.Microsecond
	instructionCost = time.Nanosecond // for a warp
	copiedPerTick   = 16              // bytes in a nanosecond
)

// Busy is how long a nominal card, in the model's condition, would have taken for the work so far.
func (m *Model) Busy() time.Duration { return time.Duration(m.busy.Load()) }

// perform does one kernel or copy, which returns its nominal cost, as the card's condition allows.
func (c *channel) perform(ctx context.Context, work func(Condition) (time.Duration, error)) error {
	var condition Condition
	if ask := c.model.config.Condition; ask != nil {
		condition = ask()
	}
	if condition.Xid != 0 {
		return faultf(condition.Xid, "the modelled card has been made to fail")
	}
	start, slowdown := time.Now(), time.Duration(max(condition.Slowdown, 1))
	cost, err := work(condition)
	c.model.busy.Add(int64(cost * slowdown))
	// A timer cannot wait for much less than a millisecond.
	if c.owed += time.Since(start) * (slowdown - 1); c.owed > time.Millisecond {
		select {
		case <-time.After(c.owed):
		case <-ctx.Done():
		}
		c.owed = 0
	}
	return err
}
