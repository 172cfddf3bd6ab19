package care

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1"
)

func TestWhatAScriptSays(t *testing.T) {
	for script, want := range map[string]string{
		`echo supply  scratch-bytes 2GiB; echo hello; printf 'supply fans 4\r\n'`: "OUTCOME_PASSED [scratch-bytes=2147483648 fans=4] ",
		`echo supply on-$SCHED_NODE-${SCHED_CHECKED_DEVICES#*,} 1`:                "OUTCOME_PASSED [on-n1-b=1] ",
		`echo supply fans many`: `OUTCOME_PASSED [] "supply fans many" is left out`,
		`echo supply fans -1`:   `OUTCOME_PASSED [] "supply fans -1" is left out`,
		`for i in 1 2 3 4 5 6 7 8 9; do echo supply s$i 1; done`: "s8=1] only its first 8 supplies count",
		`echo supply fans 4; printf 'no \377 disk' >&2; exit 3`:  "OUTCOME_FAILED [] exit status 3: supply fans 4\nno ? disk",
	} {
		path := filepath.Join(t.TempDir(), "check")
		if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
		check := (&Carer{Config: Config{Name: "n1"}}).runScript(t.Context(), path, []string{"a", "b"})
		var supplies []string
		for _, s := range check.GetSupplies() {
			supplies = append(supplies, fmt.Sprint(s.GetName(), "=", s.GetAmount()))
		}
		if got := fmt.Sprintf("%v %v %s", check.GetOutcome(), supplies, check.GetDetail()); !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", script, got, want)
		}
	}
}

func TestAHugeFindingKeepsItsOutcome(t *testing.T) {
	f := bounded(&wire.Finding{Checks: []*schedv1.Check{
		{Name: strings.Repeat("x", wire.MaxFindingBytes), Outcome: schedv1.Outcome_OUTCOME_PASSED}, {Outcome: schedv1.Outcome_OUTCOME_FAILED},
	}})
	if proto.Size(f) > wire.MaxFindingBytes || f.Outcome() != schedv1.Outcome_OUTCOME_FAILED {
		t.Errorf("got %.200v", f)
	}
}

// switchboard plays the servers, and the nodes that call.
type switchboard struct {
	wireconnect.FleetClient
	invited func(*wire.Call)
}

func (s switchboard) InvitePeer(_ context.Context, req *wire.InvitePeerRequest) (*wire.InvitePeerResponse, error) {
	s.invited(req.GetCall())
	return &wire.InvitePeerResponse{Peer: "n2"}, nil
}

func TestOnlyTheInvitedPeerIsMeasured(t *testing.T) {
	var callers sync.WaitGroup
	defer callers.Wait()
	c := &Carer{Config: Config{Address: "127.0.0.1", Log: slog.New(slog.DiscardHandler)}}
	c.Fleet = switchboard{invited: func(call *wire.Call) {
		callers.Go(func() {
			stranger, err := net.Dial("tcp", addressOf(call))
			if err != nil {
				t.Error(err)
				return
			}
			defer stranger.Close()
			_, _ = stranger.Write(make([]byte, wire.SecretBytes/2))
			if told, _ := io.ReadAll(stranger); len(told) > 0 {
				t.Errorf("a caller without the secret was told % x", told)
			}
			c.call(t.Context(), call)
		})
	}}
	check := c.measureNetwork(t.Context(), &wire.Round{Network: true})
	if len(check.GetSupplies()) != 1 || check.GetSupplies()[0].GetAmount() == 0 || !strings.Contains(check.GetSupplies()[0].GetSource(), "n2") {
		t.Errorf("got %v", check)
	}
}
