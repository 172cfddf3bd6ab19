package process

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/sched/sched/protocol/backendv1"
)

func traceback(rank int, last string) string {
	return fmt.Sprintf("[rank%d]: Traceback (most recent call last):\n[rank%[1]d]: %s\n", rank, last)
}

func launcherSays(text string) string {
	return "W0102 03:04:05.678000 99 site-packages/torch/distributed/elastic/multiprocessing/api.py:1010] " + text + "\n"
}

// summary has the form of torchrun's closing words. A worker's pid is 100 plus its rank.
func summary(blamed, blamedCode, other, otherCode int) string {
	entry := func(rank, code int) string {
		return fmt.Sprintf("[0]:\n  rank      : %d (local_rank: 0)\n  exitcode  : %d (pid: %d)\n  error_file: <N/A>\n", rank, code, 100+rank)
	}
	return launcherSays("failed (exitcode: 1) local_rank: 0 (pid: 1) of binary: python") + "Traceback (most recent call last):\nFailures:\n" +
		entry(other, otherCode) + "-----" + rootCause + entry(blamed, blamedCode) + "=====\n"
}

func TestExplain(t *testing.T) {
	const closed = "RuntimeError: [third_party/gloo/gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:19375"
	nan, endedThird := traceback(3, "ValueError: NaN"), launcherSays("Sending process 103 closing signal SIGTERM")
	says := func(rank int, end, lines string, lostPeer bool) *backendv1.CollectResponse {
		return &backendv1.CollectResponse{
			Failure: fmt.Sprintf("its worker of rank %d %s, and the launcher exited with code 1", rank, end), LastLines: lines, LostPeer: lostPeer,
		}
	}
	for name, c := range map[string]struct {
		log  string
		want *backendv1.CollectResponse
	}{
		"a plain failure":    {nan, &backendv1.CollectResponse{}},
		"a lost data server": {traceback(0, "OSError: Connection reset by peer"), &backendv1.CollectResponse{}},
		"a lost peer":        {traceback(0, closed), &backendv1.CollectResponse{LostPeer: true}},
		"a summary cut off":  {launcherSays("failed (exitcode: 1)"), &backendv1.CollectResponse{}},
		"a killed worker": {
			"step \xff\n" + traceback(2, closed) + summary(3, -9, 2, 1), says(3, "died of SIGKILL", "step ?\n", false),
		},
		"torchrun blames the wrong worker": {
			nan + traceback(2, closed) + summary(2, 1, 3, 17), says(3, "exited with code 17", nan, false),
		},
		"torchrun ends the worker that raised": {
			nan + traceback(2, closed) + endedThird + summary(2, 1, 3, -15), says(3, "died of SIGTERM", nan, false),
		},
		"the cause is on another node": {
			traceback(2, closed) + endedThird + summary(2, 1, 3, -15), says(2, "exited with code 1", traceback(2, closed), true),
		},
	} {
		if diff := cmp.Diff(c.want, explain(c.log, 1), protocmp.Transform()); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
