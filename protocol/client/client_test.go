package client

import (
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/schedv1"
)

var errNoLeader = connect.NewError(connect.CodeUnavailable, errors.New("no leader"))

func TestFailsOverToAServerThatAnswers(t *testing.T) {
	c := newCluster(t)
	stranger := newCluster(t).serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the token was sent to a server of another cluster")
	}))
	me, err := c.client(c.dead(), stranger, c.serve(api{}.handler())).WhoAmI(t.Context(), &schedv1.WhoAmIRequest{})
	if me.GetUser() != "alice" {
		t.Fatalf("got %v, %v", me, err)
	}
}

func TestGivesUpNamingEveryAddress(t *testing.T) {
	c := newCluster(t)
	dead, stranger := c.dead(), newCluster(t).serve(api{}.handler())
	_, err := impatient(c.client(dead, stranger)).Submit(t.Context(), &schedv1.SubmitRequest{})
	if connect.CodeOf(err) != connect.CodeUnavailable || !errors.Is(err, identity.ErrWrongCluster) ||
		!strings.Contains(err.Error(), address(dead)) || !strings.Contains(err.Error(), address(stranger)) {
		t.Errorf("got %v", err)
	}
	if errors.Is(err, ErrOutcomeUnknown) {
		t.Errorf("nothing was sent, yet: %v", err)
	}
}

func TestSubmitRepeatsOneKey(t *testing.T) {
	var mu sync.Mutex
	var keys []string
	c := newCluster(t)
	client := c.client(c.serve(api{submit: func(req *schedv1.SubmitRequest) (*schedv1.SubmitResponse, error) {
		mu.Lock()
		defer mu.Unlock()
		switch keys = append(keys, req.GetIdempotencyKey()); len(keys) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			return nil, errNoLeader
		}
		return &schedv1.SubmitResponse{Id: 17}, nil
	}}.handler()))
	request := &schedv1.SubmitRequest{}
	for range 2 {
		if resp, err := client.Submit(t.Context(), request); resp.GetId() != 17 {
			t.Fatalf("got %v, %v", resp, err)
		}
	}
	if len(keys) != 4 || keys[0] == "" || len(slices.Compact(slices.Clone(keys[:3]))) != 1 || keys[3] == keys[0] {
		t.Errorf("want one key three times, and then another; got %q", keys)
	}
}

func TestSubmitTellsAnUnknownOutcomeFromARejection(t *testing.T) {
	for answer, unknown := range map[*connect.Error]bool{
		errNoLeader: true,
		connect.NewError(connect.CodeInvalidArgument, errors.New("no command")): false,
	} {
		var calls atomic.Int32
		c := newCluster(t)
		client := impatient(c.client(c.serve(api{submit: func(*schedv1.SubmitRequest) (*schedv1.SubmitResponse, error) {
			calls.Add(1)
			return nil, answer
		}}.handler())))
		_, err := client.Submit(t.Context(), &schedv1.SubmitRequest{})
		if err == nil || errors.Is(err, ErrOutcomeUnknown) != unknown || (calls.Load() > 1) != unknown {
			t.Errorf("after %v, %d times: %v", answer, calls.Load(), err)
		}
	}
}

func TestWaitingOutlastsAnOutage(t *testing.T) {
	var announced, afterwards atomic.Int32
	c := newCluster(t)
	client := impatient(c.client(c.serve(api{getJob: func() (*schedv1.GetJobResponse, error) {
		// Ten more pauses add up to more than the client's patience with other calls.
		if announced.Load() == 0 || afterwards.Add(1) < 10 {
			return nil, errNoLeader
		}
		return &schedv1.GetJobResponse{Job: &schedv1.Job{Id: 17}}, nil
	}}.handler())))
	client.OnOutage = func(error) { announced.Add(1) }
	resp, err := client.GetJob(t.Context(), &schedv1.GetJobRequest{WaitFor: schedv1.JobState_JOB_STATE_SUCCEEDED})
	if resp.GetJob().GetId() != 17 || announced.Load() == 0 {
		t.Errorf("got %v, %v, after %d announcements", resp, err, announced.Load())
	}
}

func TestOpenRemembersTheServers(t *testing.T) {
	c, path := newCluster(t), filepath.Join(t.TempDir(), "config.yaml")
	second := c.serve(api{}.handler())
	first := c.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(link.ServersHeader, address(second))
		api{}.handler().ServeHTTP(w, r)
	}))
	if err := c.config(first).Save(path); err != nil {
		t.Fatal(err)
	}
	client := must(Open(path))
	defer client.Close()
	must(client.WhoAmI(t.Context(), &schedv1.WhoAmIRequest{}))
	if got, want := must(LoadConfig(path)).Servers, []string{address(first), address(second)}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
