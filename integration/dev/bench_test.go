package dev

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/raftstore"
)

// BenchmarkSubmitToStart times a submit until its process says that it runs. It takes turns with
// the floor: the same parts with nothing of sched's between them, and no plugin, journal or shim.
func BenchmarkSubmitToStart(b *testing.B) {
	c := rig.Dev(b, "--devices", "none")
	fifo := filepath.Join(c.Dir, "started")
	rig.Must(b, syscall.Mkfifo(fifo, 0o600))
	pipe, err := os.OpenFile(fifo, os.O_RDWR, 0)
	rig.Must(b, err)
	defer pipe.Close()
	started, command := bufio.NewReader(pipe), []string{"/bin/sh", "-c", "echo >" + fifo}
	api, floor := c.Client(), startFloor(b, command)

	times := map[string][]time.Duration{}
	measure := func(name string, submit func() (awaitEnd func())) {
		began, submitted := time.Now(), make(chan func())
		go func() { submitted <- submit() }()
		rig.Must(b, pipe.SetReadDeadline(began.Add(rig.Patience)))
		_, err := started.ReadString('\n')
		times[name] = append(times[name], time.Since(began))
		(<-submitted)()
		rig.Must(b, err)
	}
	for b.Loop() {
		measure("floor", floor)
		measure("sched", func() func() {
			resp, err := api.Submit(b.Context(), &schedv1.SubmitRequest{Spec: &schedv1.JobSpec{Command: command, Folder: c.Dir}})
			return func() {
				rig.Must(b, err)
				_, err = api.GetJob(b.Context(), &schedv1.GetJobRequest{Job: &schedv1.JobRef{Id: resp.GetId()}, WaitFor: schedv1.JobState_JOB_STATE_SUCCEEDED})
				rig.Must(b, err)
			}
		})
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, name+"-p50-ms")
		b.ReportMetric(all[len(all)*99/100].Seconds()*1000, name+"-p99-ms")
	}
}

type noState struct{}

func (noState) Apply(uint64, []byte) (any, error) { return nil, nil }
func (noState) Snapshot() func(io.Writer) error   { return func(io.Writer) error { return nil } }
func (noState) Restore(io.Reader) error           { return nil }

// startFloor wires one HTTPS call to one raft commit, one NATS message and the start of the command.
func startFloor(b *testing.B, command []string) (submit func() (awaitEnd func())) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(b, err)
	store, err := raftstore.Open(raftstore.Config{
		Dir: b.TempDir(), Name: "floor", Listener: listener, Bootstrap: true,
		Dial: func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed },
	}, noState{})
	rig.Must(b, err)
	b.Cleanup(func() { store.Close() })

	broker, err := natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, NoSigs: true})
	rig.Must(b, err)
	broker.Start()
	b.Cleanup(broker.Shutdown)
	broker.ReadyForConnections(rig.Patience)
	connect := func() *nats.Conn {
		conn, err := nats.Connect(broker.ClientURL())
		rig.Must(b, err)
		b.Cleanup(conn.Close)
		return conn
	}
	server, agent, ended := connect(), connect(), make(chan error, 1)
	_, err = agent.Subscribe("start", func(*nats.Msg) { ended <- exec.Command(command[0], command[1:]...).Run() })
	rig.Must(b, err)
	rig.Must(b, agent.Flush())

	web := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, err := store.Apply(r.Context(), make([]byte, 256))
		if err == nil {
			err = server.Publish("start", make([]byte, 256))
		}
		if err != nil {
			ended <- err
		}
	}))
	web.EnableHTTP2 = true
	web.StartTLS()
	b.Cleanup(web.Close)
	return func() func() {
		resp, err := web.Client().Post(web.URL, "application/proto", nil)
		if err == nil {
			resp.Body.Close()
		}
		return func() {
			rig.Must(b, err)
			rig.Must(b, <-ended)
		}
	}
}
