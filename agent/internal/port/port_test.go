package port

import (
	"fmt"
	"net"
	"testing"
)

func TestReservationKeepsOutAgentsAndNotTheJob(t *testing.T) {
	r, err := Reserve()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Hold(r.Number); err == nil {
		t.Error("the port was reserved twice")
	}
	job, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", r.Number))
	if err != nil {
		t.Fatal(err)
	}
	defer job.Close()
	if !inUse(int(r.Number)) {
		t.Error("a port with a listener passes for free")
	}
	r.Release()
	r.Release()
	again, err := Hold(r.Number)
	if err != nil {
		t.Errorf("a restarted agent cannot hold its job's port: %v", err)
	}
	again.Release()
}
