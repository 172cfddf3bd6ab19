package depot

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/google/renameio/v2"
)

// format is the version of this layout:
//
//	format.json
//	tmp/                              blobs on their way in
//	spaces/SPACE/blobs/DIGEST
//	spaces/SPACE/logs/NAME/OFFSET     a segment: the log's bytes from OFFSET on
const format = 1

const (
	labelName    = "format.json"
	maxNameBytes = 255
)

type label struct {
	Format int `json:"format"`
}

func labelText() []byte { return fmt.Appendf(nil, "{\"format\":%d}\n", format) }

func checkLabel(source string, text []byte) error {
	var l label
	if err := json.Unmarshal(text, &l); err != nil || l.Format < 1 {
		return fmt.Errorf("%s is damaged: it should name the depot's format, but reads %.40q", source, text)
	}
	if l.Format > format {
		return fmt.Errorf("%s says depot format %d, but this program reads up to format %d; run the newer release that wrote it", source, l.Format, format)
	}
	return nil
}

type layout struct{ dir string }

func (l layout) tmpDir() string               { return filepath.Join(l.dir, "tmp") }
func (l layout) spacesDir() string            { return filepath.Join(l.dir, "spaces") }
func (l layout) spaceDir(space string) string { return filepath.Join(l.spacesDir(), space) }
func (l layout) blobsDir(space string) string { return filepath.Join(l.spaceDir(space), "blobs") }
func (l layout) logsDir(space string) string  { return filepath.Join(l.spaceDir(space), "logs") }

func (l layout) blobPath(b blobID) string { return filepath.Join(l.blobsDir(b.space), b.digest) }
func (l layout) logDir(id logID) string   { return filepath.Join(l.logsDir(id.space), id.name) }

// prepare checks the folder's format, or gives it one.
func (l layout) prepare() error {
	path := filepath.Join(l.dir, labelName)
	text, err := os.ReadFile(path)
	if err == nil {
		err = checkLabel(path, text)
	} else if errors.Is(err, fs.ErrNotExist) {
		if err = makeDir(l.dir); err == nil {
			err = renameio.WriteFile(path, labelText(), 0o600, renameio.WithTempDir(l.dir))
		}
	}
	if err != nil {
		return err
	}
	return os.MkdirAll(l.tmpDir(), 0o700)
}

func (l layout) statFree() (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(l.dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: l.dir, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, nil
}

type blobID struct{ space, digest string }

func (b blobID) String() string { return fmt.Sprintf("blob %s in %s", b.digest, b.space) }

func (b blobID) check() error {
	if len(b.digest) != 2*sha256.Size || strings.Trim(b.digest, "0123456789abcdef") != "" {
		return fmt.Errorf("%w: the digest %.80q is not a SHA-256 in 64 lower-case hex digits", ErrInvalid, b.digest)
	}
	return checkName("space", b.space)
}

type logID struct{ space, name string }

func (id logID) String() string { return fmt.Sprintf("log %s in %s", id.name, id.space) }

func (id logID) check() error {
	return errors.Join(checkName("space", id.space), checkName("log", id.name))
}

func checkName(kind, name string) error {
	forbidden := func(r rune) bool { return r == '/' || r == '\\' || unicode.IsControl(r) }
	if name == "" || name == "." || name == ".." || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, forbidden) {
		return fmt.Errorf("%w: %.80q cannot name a %s; use a plain file name of up to %d bytes", ErrInvalid, name, kind, maxNameBytes)
	}
	return nil
}

// list returns the names in dir, in order. A missing folder is an empty one.
func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// walkSpace visits each blob and each log of a space, and passes over files that are neither.
func (l layout) walkSpace(space string, blob func(blobID) error, log func(logID) error) error {
	digests, err := list(l.blobsDir(space))
	for _, digest := range digests {
		if b := (blobID{space, digest}); err == nil && b.check() == nil {
			err = blob(b)
		}
	}
	if err != nil {
		return err
	}
	names, err := list(l.logsDir(space))
	for _, name := range names {
		if id := (logID{space, name}); err == nil && id.check() == nil {
			err = log(id)
		}
	}
	return err
}

func (l layout) walk(blob func(blobID) error, log func(logID) error) error {
	spaces, err := list(l.spacesDir())
	for _, space := range spaces {
		if err == nil {
			err = l.walkSpace(space, blob, log)
		}
	}
	return err
}

// makeDir is os.MkdirAll, made to survive a power cut.
func makeDir(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDir(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncPath(filepath.Dir(dir))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func outOfRoom(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
