package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// hung is how long a test waits for what must happen, before it calls that a failure.
const hung = time.Minute

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"sched": main}) }

func TestScripts(t *testing.T) {
	// Under nohup, children inherit an ignored SIGHUP. A caught signal reaches them with its default action.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("SCHED_CONFIG", filepath.Join(env.WorkDir, "config.yaml"))
			env.Setenv("EXAMPLES", examples)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": scriptCluster, "exits": scriptExits, "await": scriptAwait, "capture": scriptCapture,
		},
	})
}

// cluster [FLAGS] starts sched dev for the rest of the script, and makes the script its admin.
func scriptCluster(ts *testscript.TestScript, _ bool, flags []string) {
	config, stop, err := startDev(ts.MkAbs(".cluster"), flags...)
	ts.Check(err)
	ts.Defer(stop)
	ts.Setenv("SCHED_CONFIG", config)
}

// exits CODE PROGRAM ARGS... runs a program that must exit with just that code.
func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("it exited with %d, and not %s", code, args[0])
	}
}

// await PATTERN PROGRAM ARGS... runs a program until its output matches.
func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	if !eventually(func() bool { return ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) }) {
		ts.Fatalf("the output never matched %s", args[0])
	}
}

// capture NAME sets a variable to the latest output.
func scriptCapture(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(hung); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if holds() {
			return true
		}
	}
	return false
}

// startDev returns once the cluster is ready.
func startDev(data string, flags ...string) (config string, stop func(), err error) {
	var log bytes.Buffer
	dev := exec.Command("sched", append([]string{"dev", "--data", data, "--listen", "127.0.0.1:0", "--cpus", "8", "--devices", "none"}, flags...)...)
	dev.Stdout, dev.Stderr, dev.WaitDelay = &log, &log, time.Second
	if err := dev.Start(); err != nil {
		return "", nil, err
	}
	exited := make(chan error, 1)
	go func() { exited <- dev.Wait() }()
	config = filepath.Join(data, "admin.yaml")
	stop = func() {
		_ = dev.Process.Signal(syscall.SIGTERM)
		<-exited
	}
	ready := func() bool {
		_, err := os.Stat(config)
		return err == nil
	}
	if eventually(func() bool { return ready() || len(exited) > 0 }); !ready() {
		stop()
		return "", nil, fmt.Errorf("sched dev did not get ready:\n%s", &log)
	}
	return config, stop, nil
}
