package broker

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sched/sched/internal/wire"
)

// flood is more pages than NATS buffers for one reader, on either side.
const flood = 96 << 20 / wire.PageBytes

// JetStream could not grow from one server to three. Core NATS does, and the first two need no restart.
func TestServersJoinARunningOne(t *testing.T) {
	t.Parallel()
	c := embeddedCluster(t)
	second, third := c.embed("s2", c.Route), c.embed("s3", c.Route)
	node, heard := must(c.dial(third.Addresses[0], c.join("n1"))), &lines{}
	node.listen("down.n1.desired")
	must(second.Subscribe(wire.AllStatusSubjects, heard.hear))
	eventually(t, "messages pass both ways between the later servers", func() bool {
		check(node.Publish("up.n1.status", []byte("up")))
		check(second.Publish("down.n1.desired", []byte("down")))
		return heard.has("=up") && node.heard.has("=down")
	})
}

func TestNothingIsStoredInNATS(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		if enabled, _ := c.conn.ConnectedServerJetStream(); enabled {
			t.Error("JetStream is on")
		}
		check(c.Publish("down.n1.desired", []byte("early")))
		node := c.node("n1")
		node.listen("down.n1.desired")
		check(c.Publish("down.n1.desired", []byte("now")))
		eventually(t, "the node hears", func() bool { return node.heard.has("now") })
		if node.heard.has("early") {
			t.Error("a message waited for its node")
		}
	})
}

func TestABlockedHandlerLosesMessagesAloudAndRecovers(t *testing.T) {
	t.Parallel()
	c := embeddedCluster(t)
	node, heard, blocked := c.node("n1"), &lines{}, make(chan struct{})
	must(c.Subscribe(wire.AllStatusSubjects, func(subject string, data []byte) { <-blocked; heard.hear(subject, data) }))
	check(c.conn.FlushTimeout(patience))
	for page := make([]byte, wire.PageBytes); !c.log.has("slow consumer"); {
		check(node.Publish("up.n1.status", page))
		check(errors.Join(node.FlushTimeout(patience), c.conn.FlushTimeout(patience)))
		if node.Stats().OutMsgs > 10*flood {
			t.Fatal("the loss is not logged")
		}
	}
	close(blocked)
	eventually(t, "the node is heard again", func() bool {
		check(node.Publish("up.n1.status", []byte("again")))
		return heard.has("again")
	})
}

func TestAFrozenNodeIsCutOffAndTheOthersAreNot(t *testing.T) {
	t.Parallel()
	c, ice := embeddedCluster(t), &freezer{}
	frozen, other := c.node("n1", nats.SetCustomDialer(ice)), c.node("n2")
	frozen.listen("down.n1.desired")
	other.listen("down.n2.desired")
	ice.Lock()
	for page, sent := make([]byte, wire.PageBytes), 0; sent < flood; sent++ {
		check(c.Publish("down.n1.desired", page))
	}
	eventually(t, "the other node hears", func() bool {
		_ = c.Publish("down.n2.desired", []byte("still")) // sent again if it fails
		return other.heard.has("still")
	})
	ice.Unlock()
	eventually(t, "the frozen node is cut off", frozen.IsClosed)
}

func TestAnOversizedMessageFailsAndTheLargestOfOursDoesNot(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		node, heard := c.node("n1"), c.listen(wire.AllStatusSubjects)
		if err := c.Publish("down.n1.desired", make([]byte, 2<<20)); !errors.Is(err, nats.ErrMaxPayload) {
			t.Fatalf("publishing 2 MiB: %v", err)
		}
		check(node.Publish("up.n1.status", make([]byte, wire.PageBytes+wire.MaxInventoryBytes)))
		eventually(t, "the largest status arrives", func() bool { return heard.has("up.n1.status") })
	})
}

func TestAnOutageQueuesNothingAndIsOutlasted(t *testing.T) {
	t.Parallel()
	c := externalCluster(t)
	heard := c.listen(">")
	c.stock.Shutdown()
	eventually(t, "the broker notices", c.conn.IsReconnecting)
	if err := c.Publish("down.n1.desired", []byte("stale")); err == nil {
		t.Error("a message was taken while NATS was down")
	}
	c.startStock()
	eventually(t, "the broker is back", func() bool { return c.Publish("down.n1.desired", []byte("fresh")) == nil && heard.has("fresh") })
	if heard.has("stale") {
		t.Error("a message from the outage arrived late")
	}
	c.node("n1") // its questions are answered again
}

// The library's defaults give up after 60 tries or two refusals, and take minutes to notice a hung server.
func TestTheBrokerNeverGivesUp(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		o := c.conn.Opts
		if o.MaxReconnect >= 0 || !o.IgnoreAuthErrorAbort || o.PingInterval.Seconds()*float64(o.MaxPingsOut) > 5 {
			t.Fatalf("it reconnects %d times, ignores refusals: %v, and allows %d pings %v apart", o.MaxReconnect, o.IgnoreAuthErrorAbort, o.MaxPingsOut, o.PingInterval)
		}
	})
}
