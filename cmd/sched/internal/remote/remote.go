// Package remote joins this process's streams, or its terminal, to a command inside a job.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

const inputBytes = 32 << 10

// Streams are the local ends of a command.
type Streams struct {
	In       *os.File
	Out, Err io.Writer
	// Terminal gives the command a terminal, and puts In in raw mode if it is one.
	Terminal bool
}

// Run runs a command, and returns its exit code.
func Run(ctx context.Context, cluster *client.Client, open *schedv1.ExecOpen, local Streams) (code int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := cluster.Exec(ctx)
	if err != nil {
		return 0, err
	}
	// A cancelled request is not torn down while its body waits for more input.
	context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
	var sending sync.Mutex
	send := func(frame *schedv1.ExecRequest) bool {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(frame) == nil // Receive tells why not
	}

	resized := make(chan os.Signal, 1)
	if fd := int(local.In.Fd()); local.Terminal && term.IsTerminal(fd) {
		before, err := term.MakeRaw(fd)
		if err != nil {
			return 0, fmt.Errorf("cannot take over the terminal: %w", err)
		}
		defer func() { _ = term.Restore(fd, before) }()
		signal.Notify(resized, syscall.SIGWINCH)
		defer signal.Stop(resized)
	}
	if local.Terminal {
		open.Terminal, open.TerminalType = sizeOf(local.In), os.Getenv("TERM")
	}
	if send(&schedv1.ExecRequest{Open: open}) {
		go sendInput(local.In, send)
		go sendSizes(ctx, local.In, resized, send)
	}

	for {
		frame, err := stream.Receive()
		switch {
		case ctx.Err() != nil:
			return 0, ctx.Err()
		case errors.Is(err, io.EOF):
			return 0, errors.New("the connection to the command ended without its exit code")
		case link.Transient(err):
			return 0, fmt.Errorf("the connection to the command was lost: %w", err)
		case err != nil:
			return 0, err
		}
		if err := errors.Join(write(local.Out, frame.GetOutput()), write(local.Err, frame.GetErrorOutput())); err != nil {
			return 0, err
		}
		if frame.GetFailure() != "" {
			return 0, errors.New(frame.GetFailure())
		}
		if frame.ExitCode != nil {
			return int(frame.GetExitCode()), nil
		}
	}
}

func write(w io.Writer, data []byte) (err error) {
	if len(data) > 0 {
		_, err = w.Write(data)
	}
	return err
}

func sendInput(in io.Reader, send func(*schedv1.ExecRequest) bool) {
	buffer := make([]byte, inputBytes)
	for {
		n, err := in.Read(buffer)
		if !send(&schedv1.ExecRequest{Input: buffer[:n], InputEnded: err != nil}) || err != nil {
			return
		}
	}
}

func sendSizes(ctx context.Context, terminal *os.File, resized <-chan os.Signal, send func(*schedv1.ExecRequest) bool) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-resized:
			send(&schedv1.ExecRequest{Size: sizeOf(terminal)})
		}
	}
}

func sizeOf(terminal *os.File) *schedv1.TerminalSize {
	columns, rows, err := term.GetSize(int(terminal.Fd()))
	if err != nil || rows == 0 || columns == 0 {
		columns, rows = 80, 24
	}
	return &schedv1.TerminalSize{Rows: uint32(rows), Columns: uint32(columns)}
}
