package api_test

import (
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

func TestOthersSeeTheQueueAndNoMore(t *testing.T) {
	const private = "private"
	c, ctx := newCluster(t), t.Context()
	owner, other, node := c.user("owner"), c.user("other"), c.node("n1")
	id := c.start(owner, node, &schedv1.JobSpec{
		Name: "public", Command: []string{private}, Env: map[string]string{"KEY": private}, Folder: "/" + private,
		Outputs: []*schedv1.Output{{Name: private}},
	})
	c.report(node, &wire.Report{Id: id, Released: true, Outputs: &schedv1.Blob{Digest: private}, Tasks: []*wire.TaskReport{{
		StartedNs: 1, EndedNs: 2, ExitCode: 3, Evidence: []*schedv1.Supply{{Name: private}},
		Failure: &schedv1.Failure{Cause: schedv1.Cause_CAUSE_EXIT, ExitCode: 3, Message: private, LastLines: private},
	}}}, schedv1.JobState_JOB_STATE_FAILED)

	for who, sees := range map[*caller]bool{owner: true, c.admin: true, other: false} {
		for _, answer := range []proto.Message{
			who.job(t, id.GetJob()),
			must(who.ListJobs(ctx, &schedv1.ListJobsRequest{All: true}))(t),
			must(who.ListJobs(ctx, &schedv1.ListJobsRequest{All: true, Array: id.GetJob()}))(t),
		} {
			if text := string(must(proto.Marshal(answer))(t)); !strings.Contains(text, "public") || strings.Contains(text, private) != sees {
				t.Errorf("one who may see all (%v) got %v", sees, answer)
			}
		}
	}
}

func TestADigestOpensNothing(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	owner, other, node := c.user("owner"), c.user("other"), c.node("n1")
	bundle := &schedv1.Blob{Digest: digestOf(content), Size: uint64(len(content))}
	if err := owner.put(ctx, link.BundlePath(bundle.GetDigest()), content); err != nil {
		t.Fatal(err)
	}
	id := c.start(other, node, &schedv1.JobSpec{Command: []string{"work"}})
	for _, who := range []*caller{other, node} {
		if err := (rule{route: http.MethodGet + " " + link.JobBlobPath(id.GetJob(), bundle.GetDigest())}).try(ctx, who); connect.CodeOf(err) != connect.CodeNotFound {
			t.Errorf("another's bundle by way of one's own job: %v", err)
		}
	}
	_, err := other.Submit(ctx, &schedv1.SubmitRequest{Spec: &schedv1.JobSpec{Command: []string{"work"}, Bundle: bundle}})
	if connect.CodeOf(err) != connect.CodeFailedPrecondition {
		t.Errorf("a job with another's bundle: %v", err)
	}
}

func TestANodeLosesAJobThatHasEnded(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	node := c.node("n1")
	id := c.start(c.admin, node, &schedv1.JobSpec{Command: []string{"work"}})
	c.report(node, &wire.Report{Id: id, Released: true, Tasks: []*wire.TaskReport{{StartedNs: 1, EndedNs: 2}}}, schedv1.JobState_JOB_STATE_SUCCEEDED)
	_, appended := node.AppendLog(ctx, &wire.AppendLogRequest{Id: id, Data: []byte("late")})
	for _, err := range []error{appended, node.put(ctx, link.JobBlobPath(id.GetJob(), digestOf(content)), content)} {
		if connect.CodeOf(err) != connect.CodePermissionDenied {
			t.Errorf("got %v", err)
		}
	}
}

func TestRevokingEndsOpenStreams(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	token := c.token(schedv1.Role_ROLE_USER, "owner")
	owner := c.dial(token.GetToken(), nil)
	id := c.start(owner, c.node("n1"), &schedv1.JobSpec{Command: []string{"work"}})
	stream := must(owner.StreamLogs(ctx, &schedv1.StreamLogsRequest{Job: &schedv1.JobRef{Id: id.GetJob()}, Follow: true}))(t)
	stream.ResponseHeader() // waits until it is open
	must(c.admin.RevokeToken(ctx, &schedv1.RevokeTokenRequest{Id: token.GetDetails().GetId()}))(t)
	if stream.Receive() || connect.CodeOf(stream.Err()) != connect.CodeUnauthenticated {
		t.Errorf("the stream ended with %v", stream.Err())
	}
}
