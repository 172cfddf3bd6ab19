package api_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/protocol/schedv1/schedv1connect"
)

func expectError(t *testing.T, err error, code connect.Code, text string) {
	t.Helper()
	if connect.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("wanted %v with %q, got %v", code, text, err)
	}
}

func (c *cluster) configure(change *schedv1.Settings) {
	must(c.admin.Configure(c.t.Context(), &schedv1.ConfigureRequest{Change: change}))(c.t)
}

func TestLimits(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	submit := func(who *caller, key string, spec *schedv1.JobSpec) error {
		spec.Command, spec.QueueAnyway = append(spec.Command, "work"), true
		_, err := who.Submit(ctx, &schedv1.SubmitRequest{Spec: spec, IdempotencyKey: key})
		return err
	}
	busy, calm := c.user("busy"), c.user("calm")
	expectError(t, submit(busy, "", &schedv1.JobSpec{Plan: strings.Repeat("x", 3<<20)}), connect.CodeResourceExhausted, "larger than")
	expectError(t, submit(busy, strings.Repeat("k", 129), &schedv1.JobSpec{}), connect.CodeInvalidArgument, "idempotency key")
	huge := &schedv1.Array{Ranges: []*schedv1.IndexRange{{Last: 1 << 31, Step: 1}}}
	expectError(t, submit(busy, "", &schedv1.JobSpec{Array: huge}), connect.CodeInvalidArgument, "array")
	_, err := busy.Submit(ctx, &schedv1.SubmitRequest{})
	expectError(t, err, connect.CodeInvalidArgument, "")

	c.configure(&schedv1.Settings{JobsPerUser: new(uint32(1))})
	for _, who := range []*caller{busy, busy, calm} { // a repeat is no second job
		if err := submit(who, "first", &schedv1.JobSpec{}); err != nil {
			t.Fatal(err)
		}
	}
	expectError(t, submit(busy, "second", &schedv1.JobSpec{}), connect.CodeResourceExhausted, "busy has 1 jobs")

	c.configure(&schedv1.Settings{RequestsPerSecond: new(uint32(1))})
	eventually(t, "the busy user is held back", func() bool {
		_, err = busy.WhoAmI(ctx, &schedv1.WhoAmIRequest{})
		return err != nil
	})
	expectError(t, err, connect.CodeResourceExhausted, "1 requests a second")
	must(calm.WhoAmI(ctx, &schedv1.WhoAmIRequest{}))(t)
	for range 3 { // an admin can always undo the limit
		c.configure(&schedv1.Settings{RequestsPerSecond: new(uint32(1))})
	}
}

func TestJSONHasTheCommandLinesKeys(t *testing.T) {
	c := newCluster(t)
	post := func(procedure, body string) string {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, link.BaseURL+procedure, strings.NewReader(body)))(t)
		req.Header.Set("Content-Type", "application/json")
		resp, err := c.admin.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return strings.ReplaceAll(string(must(io.ReadAll(resp.Body))(t)), " ", "")
	}
	if got := post(schedv1connect.SchedulerListJobsProcedure, "{}"); !strings.Contains(got, `"jobs":[]`) {
		t.Errorf("no jobs are %s", got)
	}
	post(schedv1connect.SchedulerSubmitProcedure, `{"spec": {"command": ["work"], "queue_anyway": true}}`)
	if got := post(schedv1connect.SchedulerGetJobProcedure, `{"job": {"id": 1}}`); !strings.Contains(got, `"submitted_at":`) {
		t.Errorf("the job is %s", got)
	}
	if got := post(schedv1connect.SchedulerSubmitProcedure, `{"spec": {"comand": ["work"]}}`); !strings.Contains(got, "comand") {
		t.Errorf("a wrong key gave %s", got)
	}
}
