package broker

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
)

// subjects are all that sched or NATS itself uses, and the wildcards that would cover them.
var subjects = []string{
	"up.n1.status", "down.n1.desired", "up.n2.status", "down.n2.desired", "up.n1.other", "down.n1.other",
	wire.AllStatusSubjects, "down.*.desired", "down.n1.>", "up.>", "*.*.*", ">",
	"_INBOX.>", "_INBOX.a", calloutSubject, "$SYS.>", "$SYS.REQ.SERVER.PING", fmt.Sprintf(kickSubject, "any"), "$JS.API.INFO",
}

// Whoever is refused at the door has no subject at all.
func TestOnlyNodesConnect(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		removed, replaced := c.join("removed"), c.join("n1")
		c.keys.Delete("removed")
		c.node("n1")
		token := must(identity.FormatToken(&wire.Invitation{Servers: c.Addresses, Pin: identity.Digest(c.trust.Authority.Certificate.Raw), Secret: identity.NewSecret()}))
		foreign := certify(newAuthority(), "foreign")
		c.keys.Store("foreign", foreign.Leaf.RawSubjectPublicKeyInfo)

		for who, certificate := range map[string]*tls.Certificate{
			"no certificate": nil, "a removed node": removed, "a name's earlier holder": replaced, "another cluster's node": foreign,
			"a node that never joined": certify(c.trust.Authority, "n9"), "a server's certificate alone": c.trust.Own(),
			"a node called *": c.join("*"), "a node called >": c.join(">"), "a node called n1.x": c.join("n1.x"),
		} {
			for with, option := range map[string]nats.Option{
				"nothing else": nats.Name("n1"), "a user's token": nats.Token(token),
				"the servers' user": nats.UserInfo(serverUser, token), "the system's user": nats.UserInfo(systemUser, ""),
			} {
				if _, err := c.dial(c.Addresses[0], certificate, option); err == nil {
					t.Errorf("%s, with %s, is let in", who, with)
				}
			}
		}
	})
}

func TestNothingIsSaidInTheClear(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		conn := must(net.Dial("tcp", c.Addresses[0]))
		defer conn.Close()
		fmt.Fprint(conn, "CONNECT {}\r\nPING\r\n")
		if answer, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(answer, "INFO") || strings.Contains(answer, "PONG") {
			t.Fatalf("a client without TLS is told %q", answer)
		}
	})
}

func TestANodeSpeaksForItselfAlone(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		n1, n2 := c.node("n1"), c.node("n2")
		n2.listen("down.n2.desired")
		heard := c.listen(">")
		for _, subject := range subjects {
			if subject == "up.n1.status" {
				continue
			}
			check(n1.Publish(subject, []byte("forged"))) // the refusal comes later
			eventually(t, "publishing to "+subject+" is refused", func() bool { return n1.errors.has(fmt.Sprintf("Publish to %q", subject)) })
		}
		check(n1.Publish("up.n1.status", []byte("own")))
		eventually(t, "the node is heard", func() bool { return heard.has("own") })
		if heard.String() != "up.n1.status=own" {
			t.Fatalf("the server heard:\n%s", heard)
		}
		check(c.Publish("down.n2.desired", []byte("true")))
		eventually(t, "the other node hears the server", func() bool { return n2.heard.has("true") })
		if n2.heard.String() != "down.n2.desired=true" {
			t.Fatalf("the other node heard:\n%s", &n2.heard)
		}
	})
}

func TestANodeListensForItselfAlone(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		n1 := c.node("n1")
		n1.listen("down.n1.desired")
		for _, subject := range subjects {
			if subject == "down.n1.desired" {
				continue
			}
			n1.listen(subject)
			must(n1.QueueSubscribe(subject, serverUser, func(m *nats.Msg) { n1.heard.hear(m.Subject, m.Data) }))
			eventually(t, "subscribing to "+subject+" is refused", func() bool {
				return strings.Count(n1.errors.String(), fmt.Sprintf("Subscription to %q", subject)) == 2
			})
		}
		n2 := c.node("n2")
		check(n2.Publish("up.n2.status", []byte("private")))
		check(n2.FlushTimeout(patience))
		check(c.Publish("down.n2.desired", []byte("private")))
		check(c.Publish("down.n1.desired", []byte("own")))
		eventually(t, "the node hears the server", func() bool { return n1.heard.has("own") })
		if n1.heard.String() != "down.n1.desired=own" {
			t.Fatalf("the node heard:\n%s", &n1.heard)
		}
	})
}

func TestAReplySubjectReachesNobody(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		n1, n2 := c.node("n1"), c.node("n2")
		n2.listen("down.n2.desired")
		// Also with no leader listening, when NATS itself answers that there are no responders.
		check(n1.PublishRequest("up.n1.status", "down.n2.desired", []byte("unheard")))
		check(n1.FlushTimeout(patience))
		heard := c.listen(wire.AllStatusSubjects)
		check(n1.PublishRequest("up.n1.status", "down.n2.desired", []byte("aimed")))
		eventually(t, "the node is heard", func() bool { return heard.has("aimed") })
		check(c.Publish("down.n2.desired", []byte("true")))
		eventually(t, "the other node hears the server", func() bool { return n2.heard.has("true") })
		if n2.heard.String() != "down.n2.desired=true" {
			t.Fatalf("the other node heard:\n%s", &n2.heard)
		}
	})
}

func TestRemovalEndsEveryConnection(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		certificate, other := c.join("n1"), c.node("n2")
		first, second := must(c.dial(c.Addresses[0], certificate)), must(c.dial(c.Addresses[0], certificate))
		c.keys.Delete("n1")
		eventually(t, "the removed node is disconnected", func() bool { return first.IsClosed() && second.IsClosed() })
		check(other.FlushTimeout(patience))
	})
}

// route reports whether the route port answers a PING from the holder of the certificate.
func (c *cluster) route(certificate *tls.Certificate) bool {
	conn := tls.Client(must(net.Dial("tcp", c.Route)), c.tlsAs(certificate))
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(patience)))
	fmt.Fprint(conn, `CONNECT {"name":"peer","cluster":"sched","tls_required":true}`+"\r\nPING\r\n")
	for answers := bufio.NewScanner(conn); answers.Scan(); {
		if answers.Text() == "PONG" {
			return true
		}
	}
	return false
}

func TestOnlyServersGetARoute(t *testing.T) {
	inBothModes(t, func(t *testing.T, c *cluster) {
		for who, certificate := range map[string]*tls.Certificate{
			"no certificate": nil, "a node": c.join("n1"), "another cluster's server": must(newAuthority().IssueServer("s2")),
		} {
			if c.route(certificate) {
				t.Errorf("%s gets a route", who)
			}
		}
		// An external NATS wants its password as well.
		if routed, embedded := c.route(c.trust.Own()), c.stock == nil; routed != embedded {
			t.Errorf("whether a server's certificate alone gets a route: %v", routed)
		}
	})
}
