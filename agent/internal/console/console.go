// Package console gives a command its input and output, on pipes or on a terminal, and carries
// them over an exec's stream.
package console

import (
	"errors"
	"math"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sched/sched/protocol/schedv1"
)

const (
	frameBytes = 32 << 10
	endOfFile  = 4 // Ctrl-D
	// While a command leaves its input unread, only a frame of ours can show that the stream has broken.
	probeEvery = time.Second
)

// Stream is the node's end of an exec. Send must be safe for concurrent use.
type Stream interface {
	Send(*schedv1.ExecResponse) error
	Receive() (*schedv1.ExecRequest, error)
}

// Console is the agent's side of one command's standard files.
type Console struct {
	// Files are the command's three, to be closed by HandedOver.
	Files []*os.File

	input, output *os.File // one file for a terminal
	errors        *os.File // nil for a terminal
}

// Open makes a terminal of that size, or pipes if it is nil.
func Open(size *schedv1.TerminalSize) (*Console, error) {
	if size != nil {
		return openTerminal(size)
	}
	c := &Console{Files: make([]*os.File, 3)}
	var failed [3]error
	c.Files[0], c.input, failed[0] = os.Pipe()
	c.output, c.Files[1], failed[1] = os.Pipe()
	c.errors, c.Files[2], failed[2] = os.Pipe()
	if err := errors.Join(failed[:]...); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func openTerminal(size *schedv1.TerminalSize) (*Console, error) {
	blocking, terminal, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer blocking.Close()
	// Only a file that does not block has deadlines, and can be closed under a reader.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		terminal.Close()
		return nil, err
	}
	err = unix.SetNonblock(fd, true)
	ours := os.NewFile(uintptr(fd), "terminal")
	c := &Console{Files: []*os.File{terminal, terminal, terminal}, input: ours, output: ours}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.resize(size)
	return c, nil
}

func (c *Console) isTerminal() bool { return c.errors == nil }

func (c *Console) resize(size *schedv1.TerminalSize) {
	if raw, err := c.input.SyscallConn(); err == nil && c.isTerminal() {
		window := unix.Winsize{Row: uint16(min(size.GetRows(), math.MaxUint16)), Col: uint16(min(size.GetColumns(), math.MaxUint16))}
		_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &window) }) // fails once the command is gone
	}
}

// HandedOver closes our copies of the command's files, so that its output ends when it does.
func (c *Console) HandedOver() {
	for _, f := range c.Files {
		f.Close()
	}
}

// Close ends Feed's writing and Drain. It may be called twice.
func (c *Console) Close() {
	c.HandedOver()
	c.input.Close()
	c.output.Close()
	c.errors.Close()
}

// Feed passes on input and changes of size, until the stream ends.
func (c *Console) Feed(stream Stream) {
	for {
		frame, err := stream.Receive()
		if err != nil || c.write(stream, frame.GetInput()) != nil {
			return
		}
		if frame.GetSize() != nil {
			c.resize(frame.GetSize())
		}
		switch {
		case !frame.GetInputEnded():
		case !c.isTerminal():
			c.input.Close()
		case c.write(stream, []byte{endOfFile}) != nil:
			return
		}
	}
}

// write fails only if the stream does. Input that the command will never read is dropped.
func (c *Console) write(stream Stream, input []byte) error {
	for len(input) > 0 {
		_ = c.input.SetWriteDeadline(time.Now().Add(probeEvery)) // a closed file fails the write too
		n, err := c.input.Write(input)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if err := stream.Send(&schedv1.ExecResponse{}); err != nil {
			return err
		}
		input = input[n:]
	}
	return nil
}

// Drain passes on output, until that or the stream ends.
func (c *Console) Drain(stream Stream) {
	pump := func(from *os.File, frame func([]byte) *schedv1.ExecResponse) {
		buffer := make([]byte, frameBytes)
		for {
			n, err := from.Read(buffer)
			if err != nil || stream.Send(frame(buffer[:n])) != nil {
				return
			}
		}
	}
	var pumps sync.WaitGroup
	if !c.isTerminal() {
		pumps.Go(func() {
			pump(c.errors, func(b []byte) *schedv1.ExecResponse { return &schedv1.ExecResponse{ErrorOutput: b} })
		})
	}
	pump(c.output, func(b []byte) *schedv1.ExecResponse { return &schedv1.ExecResponse{Output: b} })
	pumps.Wait()
}
