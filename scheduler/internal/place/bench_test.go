package place

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// busyCluster is full, and its queue is kept at one length.
type busyCluster struct {
	*Rehearsal
	random          *rand.Rand
	shapes          []*Shape
	jobs, backlog   int
	waiting, placed int
}

func newBusyCluster(b *testing.B, nodes, backlog int) *busyCluster {
	s := newSim(b, Default())
	s.addNodes(nodes, 8)
	c := &busyCluster{Rehearsal: NewRehearsal(s.Cluster, epoch), random: rand.New(rand.NewPCG(1, 0))}
	c.Started = func(*Job, Placement) { c.waiting, c.placed = c.waiting-1, c.placed+1 }
	for user := range 20 {
		for _, size := range []struct{ nodes, cards, milli int }{{1, 1, 250}, {1, 1, 500}, {1, 1, 1000}, {1, 2, 1000}, {1, 4, 1000}, {1, 8, 1000}, {4, 8, 1000}} {
			c.shapes = append(c.shapes, &Shape{
				Owner: fmt.Sprint("user", user), MinNodes: size.nodes, MaxNodes: size.nodes,
				Cards: size.cards, CardMilli: int64(size.milli), CPUMilli: int64(size.cards * size.milli / 2),
			})
		}
	}
	for c.backlog = 200; c.waiting < 100; c.Decide() {
		c.topUp()
	}
	c.backlog = backlog
	for range 2000 {
		c.step()
	}
	return c
}

func (c *busyCluster) topUp() {
	for ; c.waiting < c.backlog; c.waiting++ {
		c.jobs++
		j := &Job{ID: uint64(c.jobs), Shape: pick(c.random, c.shapes...), Submitted: c.Now, Limit: pick[time.Duration](c.random, 1, 4, 12, 24) * time.Hour}
		c.Submit(j, time.Duration(1+c.random.Int64N(int64(j.Limit))), Element{})
		c.Learn(j.Shape, 1)
	}
}

// step ends the next run, decides, books what starts, and submits as many jobs again.
func (c *busyCluster) step() {
	at, _ := c.Next()
	c.Advance(at)
	c.Decide()
	c.topUp()
}

func BenchmarkDecision(b *testing.B) {
	for _, size := range []struct{ nodes, queue int }{{1000, 2000}, {10_000, 2000}, {1000, 20_000}, {1000, 200_000}, {10_000, 200_000}} {
		b.Run(fmt.Sprintf("nodes=%d/queue=%d", size.nodes, size.queue), func(b *testing.B) {
			c := newBusyCluster(b, size.nodes, size.queue)
			c.placed = 0
			for b.Loop() {
				c.step()
			}
			b.ReportMetric(float64(c.placed)/float64(b.N), "starts/op")
			b.ReportMetric(100*float64(c.Loads()[""].Milli)/float64(size.nodes*8*WholeCard), "%busy")
		})
	}
}
