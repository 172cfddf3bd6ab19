package logs

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// TailBytes is the most that Tail returns.
const TailBytes = 2 << 10

// Tail gives the last lines of a log as valid UTF-8, or nothing if it cannot be read.
func Tail(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return ""
	}
	end := make([]byte, min(size, TailBytes))
	n, _ := f.ReadAt(end, size-int64(len(end)))
	text := string(end[:n])
	if _, whole, _ := strings.Cut(text, "\n"); size > TailBytes && strings.TrimSpace(whole) != "" {
		text = whole
	}
	return strings.ToValidUTF8(text, "?") // one byte, so that the text cannot grow
}

// Note adds a line of the agent's own to a task's log.
func Note(path, text string) error {
	start := ""
	if tail := Tail(path); tail != "" && !strings.HasSuffix(tail, "\n") {
		start = "\n"
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = fmt.Fprintf(f, "%ssched: %s\n", start, text)
	return err
}
