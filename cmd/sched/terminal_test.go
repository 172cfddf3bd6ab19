package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// screen is a sched command on a terminal.
type screen struct {
	t        *testing.T
	cmd      *exec.Cmd
	terminal *os.File

	mu    sync.Mutex
	shown bytes.Buffer
}

func onTerminal(t *testing.T, folder string, args ...string) *screen {
	config, stop, err := startDev(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	s := &screen{t: t, cmd: exec.CommandContext(t.Context(), "sched", args...)}
	s.cmd.Dir, s.cmd.Env = folder, append(os.Environ(), "SCHED_CONFIG="+config, "TERM=vt100")
	if s.terminal, err = pty.StartWithSize(s.cmd, &pty.Winsize{Rows: 31, Cols: 101}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.terminal.Close() })
	go func() { _, _ = s.terminal.WriteTo(s) }() // it ends with the terminal
	return s
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.Write(p)
}

func (s *screen) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.String()
}

func (s *screen) await(want string) {
	s.t.Helper()
	if !eventually(func() bool { return strings.Contains(s.text(), want) }) {
		s.t.Fatalf("no %q in %q", want, s.text())
	}
}

func (s *screen) press(keys string) {
	if _, err := s.terminal.WriteString(keys); err != nil {
		s.t.Fatal(err)
	}
}

func TestShellPassesOnSizeAndKeysAndRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	s := onTerminal(t, t.TempDir(), "shell", "--", "sh", "-c",
		`trap 'stty size' WINCH; trap 'exit 6' INT; echo $TERM $(stty size); while :; do sleep 0.02; done`)
	s.await("vt100 31 101")
	if err := pty.Setsize(s.terminal, &pty.Winsize{Rows: 40, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	s.await("40 120")
	s.press("\x03")
	if err := s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != 6 {
		t.Errorf("Ctrl-C did not reach the command: %v, after %q", err, s.text())
	}
	if modes, err := unix.IoctlGetTermios(int(s.terminal.Fd()), unix.TCGETS); err != nil || modes.Lflag&unix.ECHO == 0 {
		t.Errorf("the terminal is left raw: %+v, %v", modes, err)
	}
}

func TestLargeBundleShowsProgress(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "data"), make([]byte, 8<<20), 0o644); err != nil {
		t.Fatal(err)
	}
	s := onTerminal(t, folder, "run", "--files", "data", "--", "wc", "-c", "data")
	s.await("sending files")
	s.await("8388608 data")
	if err := s.cmd.Wait(); err != nil {
		t.Errorf("%v, after %q", err, s.text())
	}
}
