package replication

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

// natsAddress finds a free port whose next is free too, below the range that the kernel hands out.
func natsAddress(host string) string {
	free := func(port int) bool {
		listener, err := net.Listen("tcp", fmt.Sprint(host, ":", port))
		return err == nil && listener.Close() == nil
	}
	for {
		if port := 10000 + rand.N(10000); free(port) && free(port+1) {
			return fmt.Sprint(host, ":", port)
		}
	}
}

// startNATS runs a stock server on its generated config, and returns what kills it.
func startNATS(t *testing.T, binary, dir string, number int) (kill func()) {
	path := filepath.Join(dir, fmt.Sprintf("nats-%d.log", number))
	log, err := os.Create(path)
	rig.Must(t, err)
	defer log.Close()
	cmd := exec.Command(binary, "-c", fmt.Sprintf("nats-%d.conf", number))
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	rig.Must(t, cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // it may be gone already
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Logf("%s begins:\n%.3000s", path, read(path))
		}
	})
	rig.Eventually(t, "NATS is ready", func() bool { return strings.Contains(read(path), "Server is ready") })
	return kill
}

func TestExternalNATS(t *testing.T) {
	t.Parallel()
	binary := rig.Build(t, "github.com/nats-io/nats-server/v2")
	c := rig.Start(t, 2, 1)
	counter := startCounter(c.Shell)
	addresses := []string{natsAddress("127.0.0.11"), natsAddress("127.0.0.12"), natsAddress("127.0.0.13")}
	dir := filepath.Join(c.Base, "nats")
	c.Run(append([]string{"cluster", "nats-config", dir, "--data", c.Servers[1].Data}, addresses...)...)
	var kill []func()
	for i := range addresses {
		kill = append(kill, startNATS(t, binary, dir, i+1))
	}
	restartWith := func(nats string) {
		for _, server := range c.Servers {
			server.Stop()
			server.Args = append([]string{"server", "--data", server.Data}, "--nats", nats)
			server.Start()
		}
	}
	restartWith(strings.Join(addresses, ","))
	c.AddServer() // takes the cluster's NATS without being told
	c.AddAgent()
	onBothNodes := func() {
		t.Helper()
		rig.Contains(t, c.Run("run", "--nodes", "2", "--cpus", "0.1", "--", "printenv", "SCHED_NODE"), "n1", "n2")
	}
	onBothNodes()

	// Whichever servers the nodes were on, each is lost once.
	kill[0]()
	kill[1]()
	onBothNodes()
	startNATS(t, binary, dir, 1)
	kill[2]()
	leader := c.Leader()
	leader.Kill()
	onBothNodes()
	leader.Start()

	restartWith("embedded")
	onBothNodes()
	counter.finish()
}
