// Package rig runs the built binary for tests: commands, dev clusters, and
// servers and agents in processes of their own. Everything listens on loopback.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait. It is long, since it only ends a test that has failed.
const Patience = 3 * time.Minute

// Binary is the path of sched, once Main has built it.
var Binary string

// Root is the folder of the module.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Main builds the binary, and runs the tests.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "sched-rig-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.Chmod(dir, 0o755) // jobs of other accounts run its shim
	}
	if err == nil {
		Binary = filepath.Join(dir, "sched")
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", Binary, "./cmd/sched")
		build.Dir, build.Stderr = Root(), os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build sched:", err)
		return 1
	}
	return m.Run()
}

// noteSources shows go test the files that the binary is built from. Otherwise it would reuse a result after they have changed.
var noteSources = sync.OnceFunc(func() {
	_ = filepath.Walk(Root(), func(_ string, info os.FileInfo, err error) error { // it takes note of each Lstat
		if err == nil && info.Name() == ".git" && info.IsDir() {
			return filepath.SkipDir
		}
		return nil
	})
})

// Long reports whether the long suites are wanted.
func Long() bool { return os.Getenv("SCHED_LONG") != "" }

// Missing skips a test that lacks an outside tool, or fails it where tools are required.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("SCHED_REQUIRE_TOOLS") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// NeedPython checks for a python that has the module.
func NeedPython(t testing.TB, module string) {
	t.Helper()
	if exec.Command("python", "-c", "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))", module).Run() != nil {
		Missing(t, "python with "+module)
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write makes a file, with its folder, and returns its path.
func Write(t testing.TB, path, text string) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout:\n%s\nstderr:\n%s", r.Code, r.Stdout, r.Stderr)
}

// Shell runs sched as one user in one folder.
type Shell struct {
	T           testing.TB
	Dir, Config string
}

// Command prepares a call of sched.
func (s Shell) Command(ctx context.Context, args ...string) *exec.Cmd {
	noteSources()
	cmd := exec.CommandContext(ctx, Binary, args...)
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), "SCHED_CONFIG="+s.Config)
	return cmd
}

// Try runs sched, however it ends.
func (s Shell) Try(args ...string) Result {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := s.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); ctx.Err() != nil || err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.T.Fatalf("sched %s: %v\n%s%s", strings.Join(args, " "), errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Exits runs sched, which must end with the code.
func (s Shell) Exits(code int, args ...string) Result {
	s.T.Helper()
	r := s.Try(args...)
	if r.Code != code {
		s.T.Fatalf("sched %s: wanted exit code %d, got %v", strings.Join(args, " "), code, r)
	}
	return r
}

// Run runs sched, which must succeed, and returns its output without the last newline.
func (s Shell) Run(args ...string) string {
	s.T.Helper()
	return strings.TrimSuffix(s.Exits(0, args...).Stdout, "\n")
}

// Contains checks that text has each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}
