package training

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

const gibibyte = 1 << 30

// BenchmarkResidentMemory reports how far 1 GiB of logs, files or outputs raises the peak resident
// memory of a server and an agent. The baseline is their peak after a job that moves 1 KiB.
func BenchmarkResidentMemory(b *testing.B) {
	for _, load := range []struct {
		name string
		args []string
	}{
		{"log", []string{"--", "cat", "data"}},
		{"bundle", []string{"--files", "data", "--", "test", "-s", "data"}},
		{"outputs", []string{"--outputs", "data", "--", "true"}},
	} {
		b.Run(load.name, func(b *testing.B) {
			c := rig.Start(b, 1, 1)
			random := rand.NewChaCha8([32]byte{})
			move := func(size int64) {
				b.StopTimer()
				data, err := os.Create(filepath.Join(c.Dir, "data"))
				rig.Must(b, err)
				_, err = io.CopyN(data, random, size)
				rig.Must(b, errors.Join(err, data.Close()))
				b.StartTimer()
				var shown counting
				cmd := c.Command(b.Context(), append([]string{"run"}, load.args...)...)
				cmd.Stdout = &shown
				rig.Must(b, cmd.Run())
				if load.name == "log" {
					equal(b, "the bytes shown", int64(shown), size)
				}
			}
			move(1 << 10)
			daemons := map[string]*rig.Daemon{"server": c.Servers[0], "agent": c.Agents[0]}
			before := map[string]uint64{}
			for name, d := range daemons {
				before[name] = d.PeakMemory()
			}
			b.SetBytes(gibibyte)
			for b.Loop() {
				move(gibibyte)
			}
			for name, d := range daemons {
				b.ReportMetric(float64(before[name])/(1<<20), name+"-before-MiB")
				b.ReportMetric(float64(d.PeakMemory()-before[name])/(1<<20), name+"-rise-MiB")
			}
		})
	}
}

type counting int64

func (c *counting) Write(p []byte) (int, error) {
	*c += counting(len(p))
	return len(p), nil
}
