package place

import (
	"iter"
	"time"
)

// Policy decides which waiting jobs start now, and where. It changes nothing that it is given.
type Policy interface {
	Place(Round) Outcome
}

// Round is what one decision sees.
type Round struct {
	Now   time.Time
	Nodes []*Node // by name
	// Silent names nodes that are ready, but have missed their last heartbeats.
	Silent map[string]bool
	// Queue yields jobs by falling priority, then by age.
	Queue iter.Seq[Waiting]
	// Limit bounds the shares placed in one round, and so the size of a raft entry.
	Limit int
}

// Waiting is a job with elements that could start.
type Waiting struct {
	Job      uint64
	Priority int32
	Shape    *Shape
	Elements iter.Seq[Element]
}

// Element is one run of a job: its only one, or one of an array's.
type Element struct {
	Position  uint32
	NotBefore time.Time // set while it backs off before a restart
}

// Placement starts one element.
type Placement struct {
	Job      uint64
	Position uint32
	Shares   []Share
}

// Outcome is a policy's decision.
type Outcome struct {
	Placements []Placement
	// Revisit is when time alone changes the answer; zero if it never does.
	Revisit time.Time
}
