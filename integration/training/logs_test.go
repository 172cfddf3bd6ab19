package training

import (
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestEveryByteOfEveryRankAndAttemptIsKept(t *testing.T) {
	c := start(t, 2)
	random, written := rand.NewChaCha8([32]byte{}), map[string]string{}
	for _, name := range []string{"1.0", "1.1", "2.0", "2.1"} {
		noise := make([]byte, 3<<19)
		_, _ = random.Read(noise)
		written[name] = " 10%\r\x1b[32m100%\x1b[0m\r\n\xff\x00" + string(noise)
		rig.Write(t, filepath.Join(c.Dir, name), written[name])
	}
	run(c, 0, `cat $SCHED_ATTEMPT.$RANK >&$((RANK + 1)); touch up.$RANK; await up.0; await up.1; [ $SCHED_ATTEMPT = 2 ]`, "--nodes", "2", "--retries", "1")
	alone := run(c, 0, `cat 1.0`).Stdout
	equal(t, "run passes one task's bytes on", alone == written["1.0"], true)

	for _, agent := range c.Agents {
		cutPower(agent)
	}
	for name, want := range written {
		attempt, rank, _ := strings.Cut(name, ".")
		got := c.Exits(0, "logs", "1", "--attempt", attempt, "--rank", rank).Stdout
		equal(t, fmt.Sprintf("log %s, of %d bytes, is whole", name, len(got)), got == want, true)
	}
}

func TestMergedLogsKeepEachRanksLinesWholeAndInOrder(t *testing.T) {
	c := start(t, 2, "--devices", "sm86:2")
	const lines = 20_000
	counts := map[string]int{}
	for line := range strings.Lines(run(c, 0, fmt.Sprint("seq ", lines), "--nodes", "2", "--gpus", "2", "--per", "gpu").Stdout) {
		prefix, number, _ := strings.Cut(line, " ")
		counts[prefix]++
		equal(t, "the next line of "+prefix, number, fmt.Sprintln(counts[prefix]))
	}
	equal(t, "the counts", fmt.Sprint(counts), fmt.Sprintf("map[[0]:%d [1]:%[1]d [2]:%[1]d [3]:%[1]d]", lines))
}

func TestAReaderThatStallsDoesNotHoldUpTheJob(t *testing.T) {
	c := start(t, 1)
	const size = 64 << 20 // more than all buffers on the way
	id := submit(c, fmt.Sprintf(`echo up; await go; yes | head -c %d`, size))
	reader := c.Command(t.Context(), "logs", "-f", id)
	output, err := reader.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, reader.Start())
	_, err = io.ReadFull(output, make([]byte, len("up\n")))
	rig.Must(t, err)
	touch(c, "go")
	c.Run("wait", id)
	rest, err := io.Copy(io.Discard, output)
	rig.Must(t, err)
	rig.Must(t, reader.Wait())
	equal(t, "the bytes that it reads afterwards", rest, size)
}
