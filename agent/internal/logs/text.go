package logs

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// The most that Tail returns.
const (
	tailBytes = 2 << 10
	tailLines = 20
)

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
	end := make([]byte, min(size, tailBytes))
	n, _ := f.ReadAt(end, size-int64(len(end)))
	text := string(end[:n])
	if _, whole, _ := strings.Cut(text, "\n"); size > tailBytes && strings.TrimSpace(whole) != "" {
		text = whole
	}
	lines := slices.Collect(strings.Lines(text))
	text = strings.Join(lines[max(len(lines)-tailLines, 0):], "")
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
