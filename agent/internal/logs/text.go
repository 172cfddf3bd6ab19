package logs

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

const (
	// The most that End returns.
	endBytes = 64 << 10
	// The most that LastLines returns.
	lastBytes = 2 << 10
	lastLines = 20
)

// End gives the last bytes of a log, or nothing if it cannot be read.
func End(path string) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil
	}
	end := make([]byte, min(size, endBytes))
	n, _ := f.ReadAt(end, size-int64(len(end)))
	return end[:n]
}

// LastLines cuts output down to what fits in a report, as valid UTF-8.
func LastLines(output string) string {
	text := output[max(len(output)-lastBytes, 0):]
	if _, whole, _ := strings.Cut(text, "\n"); len(output) > lastBytes && strings.TrimSpace(whole) != "" {
		text = whole
	}
	lines := slices.Collect(strings.Lines(text))
	text = strings.Join(lines[max(len(lines)-lastLines, 0):], "")
	return strings.ToValidUTF8(text, "?") // one byte, so that the text cannot grow
}

// Note adds a line of the agent's own to a task's log.
func Note(path, text string) error {
	start := ""
	if end := End(path); len(end) > 0 && end[len(end)-1] != '\n' {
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
