package agent

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sched/sched/agent/internal/attempt"
	"github.com/sched/sched/agent/internal/journal"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/agent/internal/uplink"
	"github.com/sched/sched/internal/mirror"
	"github.com/sched/sched/internal/wire"
)

// Attempts do not wait for the loop while it has fewer than this many events to read.
const eventQueue = 256

// loop owns the mirror: it feeds it what the cluster and the attempts say, and does what it decides.
type loop struct {
	node   *attempt.Node
	uplink *uplink.Uplink
	stock  *stock
	ready  func() // nil once called

	mirror   *mirror.Mirror
	attempts map[wire.Key]*attempt.Attempt
	running  sync.WaitGroup
	events   chan event
}

// event is an attempt's latest report or, without one, the news that nothing is left of it.
type event struct {
	key    wire.Key
	report *wire.Report
}

func newLoop(node *attempt.Node, up *uplink.Uplink, stock *stock, ready func()) *loop {
	return &loop{
		node: node, uplink: up, stock: stock, ready: ready,
		mirror: mirror.New(rand.Uint64()), attempts: map[wire.Key]*attempt.Attempt{}, events: make(chan event, eventQueue),
	}
}

func (l *loop) run(ctx context.Context, journalled []journal.Entry) error {
	var known []string
	for _, entry := range journalled {
		known = append(known, entry.Report.GetId().Key().String())
	}
	if err := attempt.Sweep(ctx, l.node, known); err != nil {
		l.node.Log.Warn("cannot remove what earlier jobs left", "error", err)
	}
	channel, err := l.uplink.Connect()
	if err != nil {
		return err
	}
	defer channel.Close()
	defer l.running.Wait()
	for _, entry := range journalled {
		id := entry.Report.GetId()
		l.mirror.Adopt(id)
		l.launch(ctx, id.Key(), attempt.Adopt(ctx, l.node, entry, l.publisher(ctx)))
	}
	l.mirror.SetInventory(l.stock.inventory())
	l.running.Go(func() { l.stock.carer.Run(ctx) })

	due := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-due.C:
		case <-channel.Connected:
			l.mirror.Connected()
		case <-l.node.Backends.Changed():
			l.mirror.SetInventory(l.stock.inventory())
		case <-l.stock.carer.Changed():
			l.mirror.SetInventory(l.stock.inventory())
		case desired := <-channel.Desired:
			l.apply(ctx, l.mirror.Receive(desired))
		case e := <-l.events:
			l.handle(ctx, e)
			for range len(l.events) { // they share a message
				l.handle(ctx, <-l.events)
			}
		}
		now := shim.Uptime()
		messages, next := l.mirror.Outgoing(now)
		for _, status := range messages {
			channel.Send(status)
		}
		due.Reset(next - now)
		if l.ready != nil && l.mirror.Registered() {
			l.ready()
			l.ready = nil
		}
	}
}

func (l *loop) handle(ctx context.Context, e event) {
	if e.report != nil {
		l.mirror.Report(e.report)
		return
	}
	delete(l.attempts, e.key)
	l.apply(ctx, l.mirror.Forget(e.key))
}

func (l *loop) apply(ctx context.Context, changes mirror.Changes) {
	for _, key := range changes.Abandon {
		l.attempts[key].Abandon()
	}
	for _, assignment := range changes.Assignments {
		key := assignment.GetId().Key()
		if a := l.attempts[key]; a != nil {
			a.Update(assignment)
		} else {
			l.launch(ctx, key, attempt.New(ctx, l.node, assignment, l.publisher(ctx)))
		}
	}
	l.node.Lease.Extend(changes.Lease)
	l.uplink.Learn(changes.Servers)
	if changes.Care != nil {
		l.stock.carer.Update(changes.Care)
	}
}

func (l *loop) launch(ctx context.Context, key wire.Key, a *attempt.Attempt) {
	l.attempts[key] = a
	l.running.Go(func() {
		if a.Run() {
			l.post(ctx, event{key: key})
		}
	})
}

func (l *loop) publisher(ctx context.Context) func(*wire.Report) {
	return func(r *wire.Report) { l.post(ctx, event{report: r}) }
}

func (l *loop) post(ctx context.Context, e event) {
	select {
	case l.events <- e:
	case <-ctx.Done():
	}
}
