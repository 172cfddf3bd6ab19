// Package memo remembers on disk what was found in a file, for as long as the file stays the same.
package memo

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Files share this many slots, which bounds the folder with no need to evict.
const slots = 1024

type record[T any] struct {
	Key   string
	Value T
}

// Open opens a regular file, and is nil for a folder. It never waits for the writer of a pipe.
func Open(path string) (*os.File, *io.SectionReader, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, nil, err
	}
	return file, io.NewSectionReader(file, 0, info.Size()), nil
}

// Of gives what read returned for this file before, or else calls it. Kind names read and its version.
// A folder that is unset or cannot be used only makes that slower.
func Of[T any](folder, kind string, file *os.File, read func() (T, error)) (T, error) {
	var stat syscall.Stat_t
	if folder == "" || syscall.Fstat(int(file.Fd()), &stat) != nil {
		return read()
	}
	// Unlike the other times, that of the last change cannot be set back.
	key := fmt.Sprint(kind, " ", stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
	slot := filepath.Join(folder, fmt.Sprintf("%03x", crc32.ChecksumIEEE(fmt.Append(nil, kind, " ", stat.Dev, stat.Ino))%slots))
	var saved record[T]
	if text, err := os.ReadFile(slot); err == nil && json.Unmarshal(text, &saved) == nil && saved.Key == key {
		return saved.Value, nil
	}
	settled := isSettled(time.Unix(stat.Ctim.Unix()), time.Now())
	value, err := read()
	if err == nil && settled {
		save(slot, record[T]{key, value})
	}
	return value, err
}

// isSettled is false while a further write could leave the file with the same time.
func isSettled(changed, now time.Time) bool {
	tick := 20 * time.Millisecond
	if changed.Nanosecond() == 0 { // the file system counts in seconds
		tick = 2 * time.Second
	}
	return now.Sub(changed) > tick
}

func save(slot string, v any) {
	if os.MkdirAll(filepath.Dir(slot), 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(filepath.Dir(slot), "new-")
	if err != nil {
		return
	}
	written := json.NewEncoder(file).Encode(v)
	if file.Close() != nil || written != nil || os.Rename(file.Name(), slot) != nil {
		os.Remove(file.Name())
	}
}
