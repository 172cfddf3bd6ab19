package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/integration/internal/rig"
)

const taskCommand = "task"

// witness is a folder that no fault touches. Tasks say there what really ran, whatever the cluster believes.
// The kernel's locks tell who ran at once, and the order of one file's lines what came first, so no clock is needed.
type witness string

const (
	started   = "started"
	finished  = "finished"
	committed = "committed" // the cluster has told its client that the job succeeded
)

type event struct {
	What                 string
	Job                  uint64
	Attempt, Rank, World int
	Node                 string
	Fenced               bool
	Lasts                time.Duration
	Cards                int
	Clashes              []string // cards that another task held
	Overlaps             bool     // a task of another attempt ran
}

func (w witness) path(name ...any) string { return filepath.Join(string(w), fmt.Sprint(name...)) }

func (w witness) note(e event) {
	file := must(os.OpenFile(w.path("events"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644))
	defer file.Close()
	must(file.Write(append(must(json.Marshal(e)), '\n')))
}

func (w witness) events(t testing.TB) (events []event) {
	text, _ := os.ReadFile(w.path("events")) // empty until a task starts
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var e event
		rig.Must(t, json.Unmarshal(line, &e))
		events = append(events, e)
	}
	return events
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// lockFile stays open until the process ends.
func (w witness) lockFile(name ...any) uintptr {
	return uintptr(must(unix.Open(w.path(name...), unix.O_CREAT|unix.O_RDWR, 0o644)))
}

// overlaps locks the attempt's byte of the job's file, and looks for locks on the others.
func (w witness) overlaps(job uint64, attempt int64) (found bool) {
	file := w.lockFile("job-", job)
	must(0, unix.FcntlFlock(file, unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: attempt, Len: 1}))
	for _, others := range []unix.Flock_t{{Type: unix.F_WRLCK, Len: attempt}, {Type: unix.F_WRLCK, Start: attempt + 1}} {
		must(0, unix.FcntlFlock(file, unix.F_GETLK, &others))
		found = found || others.Type != unix.F_UNLCK
	}
	return found
}

// runTask is the command of every job: FOLDER DURATION FENCED.
func runTask(args []string) int {
	number := func(name string) int { return must(strconv.Atoi(os.Getenv(name))) }
	w, e := witness(args[0]), event{
		What: started, Job: uint64(number("SCHED_JOB_ID")), Attempt: number("SCHED_ATTEMPT"), Rank: number("RANK"), World: number("WORLD_SIZE"),
		Node: os.Getenv("SCHED_NODE"), Lasts: must(time.ParseDuration(args[1])), Fenced: must(strconv.ParseBool(args[2])),
	}
	for _, card := range strings.FieldsFunc(os.Getenv("CUDA_VISIBLE_DEVICES"), func(r rune) bool { return r == ',' }) {
		if e.Cards++; unix.FcntlFlock(w.lockFile("card-", e.Node, "-", card), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
			e.Clashes = append(e.Clashes, card)
		}
	}
	e.Overlaps = w.overlaps(e.Job, int64(e.Attempt))
	w.note(e)
	for end := time.Now().Add(e.Lasts); time.Now().Before(end) && unix.Access(w.path("enough"), unix.F_OK) != nil; {
		time.Sleep(min(time.Until(end), 200*time.Millisecond))
	}
	fmt.Println("done") // so that there are logs to ship
	e.What = finished
	w.note(e)
	return 0
}
