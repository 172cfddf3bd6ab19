package process

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/protocol/backendv1"
)

// How far back from the end of a rank's output its last error is looked for.
const errorBytes = 8 << 10

var (
	// What gloo, NCCL and PyTorch's store say when the process at the other end has gone.
	peerGone = regexp.MustCompile(`gloo/transport/.*(Connection (closed|reset) by peer|Broken pipe)|` +
		`ncclRemoteError|remote process exited|DistNetworkError`)

	// torchrun's own lines, and in its closing summary one worker's entry.
	launcherLine = regexp.MustCompile(`^[IWE]\d{4} [\d:.]+ \d+ \S*torch/distributed/elastic/`)
	workerEntry  = regexp.MustCompile(`(?m)^  rank +: (\d+) \(local_rank: \d+\)\s*\n  exitcode +: (-?\d+) \(pid: (\d+)\)`)
	// PyTorch begins each line of a worker's traceback so.
	rankPrefix = regexp.MustCompile(`^\[rank(\d+)\]:`)
)

const (
	failureLine = "] failed (exitcode: "
	rootCause   = "\nRoot Cause (first observed failure):\n"
)

// explain reads the end of a failed task's log. torchrun exits 1 whatever befell its workers, and
// buries their last words under its own; and a rank whose peer crashed fails as loudly as that peer.
func explain(log string, exitCode int32) *backendv1.CollectResponse {
	log = strings.ToValidUTF8(log, "?")
	output, workers := splitSummary(log)
	if len(workers) == 0 {
		return &backendv1.CollectResponse{LostPeer: lostPeer(log)}
	}
	first := slices.IndexFunc(workers, func(w worker) bool { return w.failedByItself(output) })
	w := workers[max(first, 0)]
	return &backendv1.CollectResponse{
		Failure:   fmt.Sprintf("its worker of rank %s %s, and the launcher exited with code %d", w.rank, w.end(), exitCode),
		LastLines: w.linesOf(output), LostPeer: first < 0,
	}
}

func lostPeer(output string) bool {
	return peerGone.MatchString(output[max(len(output)-errorBytes, 0):])
}

// worker is one that torchrun lists as failed.
type worker struct {
	rank, pid string
	code      int // minus the number of a signal
}

// splitSummary gives what came before torchrun's closing words, and the workers that those list,
// with the one that it blames first.
func splitSummary(log string) (output string, workers []worker) {
	at := strings.LastIndex(log, failureLine)
	if at < 0 {
		return log, nil
	}
	others, blamed, _ := strings.Cut(log[at:], rootCause)
	for _, entry := range workerEntry.FindAllStringSubmatch(blamed+"\n"+others, -1) {
		code, _ := strconv.Atoi(entry[2])
		workers = append(workers, worker{rank: entry[1], code: code, pid: entry[3]})
	}
	return log[:strings.LastIndexByte(log[:at], '\n')+1], workers
}

// failedByItself is false for a worker that lost a peer, or that was sound until torchrun ended it.
func (w worker) failedByItself(output string) bool {
	own := w.linesOf(output)
	ended := strings.Contains(output, "Sending process "+w.pid+" closing signal")
	return !lostPeer(own) && (!ended || strings.Contains(own, "[rank"+w.rank+"]: Traceback"))
}

// linesOf leaves out the lines that are known to be another process's.
func (w worker) linesOf(output string) string {
	var kept strings.Builder
	for line := range strings.Lines(output) {
		if prefix := rankPrefix.FindStringSubmatch(line); !launcherLine.MatchString(line) && (prefix == nil || prefix[1] == w.rank) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func (w worker) end() string {
	if name := unix.SignalName(syscall.Signal(-w.code)); w.code < 0 && name != "" {
		return "died of " + name
	}
	return fmt.Sprint("exited with code ", w.code)
}
