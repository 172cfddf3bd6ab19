package care

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/sched/sched/agent/internal/port"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// The peer dials, and each end proves itself with half of the secret. The peer then sends zeros
// until the node hangs up.
const (
	callPatience = 15 * time.Second
	proofLimit   = 5 * time.Second
	// TCP's slow start falls in the warm-up, which is not counted.
	warmUp, timed = 100 * time.Millisecond, 400 * time.Millisecond
	pieceBytes    = 256 << 10
)

// measureNetwork never fails: nothing says which end, if either, is to blame.
func (c *Carer) measureNetwork(ctx context.Context, round *wire.Round) *schedv1.Check {
	peer, rate, err := c.awaitCall(ctx, round)
	if err != nil {
		return ended("network", schedv1.Outcome_OUTCOME_SKIPPED, err)
	}
	return &schedv1.Check{Name: "network", Outcome: schedv1.Outcome_OUTCOME_PASSED, Supplies: []*schedv1.Supply{{
		Name: wire.NetworkSupply, Amount: rate, Text: jobspec.FormatBytes(rate) + "/s", Noisy: true,
		Kind: string(contract.Measured), Source: fmt.Sprintf("one TCP stream from %s to %s", peer, c.Address),
	}}}
}

func (c *Carer) awaitCall(ctx context.Context, round *wire.Round) (peer string, bytesPerSecond uint64, err error) {
	if !round.GetNetwork() {
		return "", 0, errors.New("jobs are running here")
	}
	reserved, err := port.Reserve()
	if err != nil {
		return "", 0, err
	}
	defer reserved.Release()
	call := &wire.Call{Address: c.Address, Port: reserved.Number, Secret: make([]byte, wire.SecretBytes)}
	_, _ = rand.Read(call.Secret) // never fails
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addressOf(call))
	if err != nil {
		return "", 0, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var invited *wire.InvitePeerResponse
	if err := link.Retry(ctx, func() (err error) {
		invited, err = c.Fleet.InvitePeer(ctx, &wire.InvitePeerRequest{Round: round.GetId(), Call: call})
		return err
	}); err != nil {
		return "", 0, err
	} else if invited.GetPeer() == "" {
		return "", 0, errors.New("no other node is idle")
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return "", 0, fmt.Errorf("%s did not get through to %s within %v", invited.GetPeer(), addressOf(call), callPatience)
		}
		if bytesPerSecond, err = receive(conn, call.GetSecret()); err == nil {
			return invited.GetPeer(), bytesPerSecond, nil
		}
	}
}

func addressOf(call *wire.Call) string {
	return net.JoinHostPort(call.GetAddress(), strconv.Itoa(int(call.GetPort())))
}

func expect(conn net.Conn, proof []byte) error {
	got := make([]byte, len(proof))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	} else if subtle.ConstantTimeCompare(got, proof) != 1 {
		return errors.New("the other end is not the node that the cluster named")
	}
	return nil
}

func receive(conn net.Conn, secret []byte) (bytesPerSecond uint64, err error) {
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(proofLimit)), expect(conn, secret[:len(secret)/2])); err != nil {
		return 0, err
	}
	if _, err := conn.Write(secret[len(secret)/2:]); err != nil {
		return 0, err
	}
	piece := make([]byte, pieceBytes)
	for _, period := range []time.Duration{warmUp, timed} {
		start, count := time.Now(), 0
		if err := conn.SetDeadline(start.Add(callPatience)); err != nil {
			return 0, err
		}
		for count == 0 || time.Since(start) < period {
			n, err := conn.Read(piece)
			if count += n; err != nil {
				return 0, err
			}
		}
		bytesPerSecond = uint64(float64(count) / time.Since(start).Seconds())
	}
	return bytesPerSecond, nil
}

// call is the peer's part.
func (c *Carer) call(ctx context.Context, call *wire.Call) {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addressOf(call))
	if secret := call.GetSecret(); err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if _, err = conn.Write(secret[:len(secret)/2]); err == nil {
			err = expect(conn, secret[len(secret)/2:])
		}
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.Log.Warn("cannot reach a node that wants to measure the network", "address", addressOf(call), "error", err)
	}
	for zeros := make([]byte, pieceBytes); err == nil; {
		_, err = conn.Write(zeros)
	}
}
