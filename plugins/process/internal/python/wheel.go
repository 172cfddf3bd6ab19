package python

import (
	"archive/zip"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/schedv1"
)

const (
	maxWheelFiles = 4096
	maxWheelBytes = 16 << 30
)

var codeFile = regexp.MustCompile(`\.(so(\.\d+)*|cubin|fatbin|ptx|hsaco)$`)

func startsWith(r io.Reader, magic string) bool {
	start := make([]byte, len(magic))
	_, err := io.ReadFull(r, start)
	return err == nil && string(start) == magic
}

// IsWheel recognises any zip archive.
func IsWheel(file *io.SectionReader) bool {
	return startsWith(io.NewSectionReader(file, 0, file.Size()), "PK\x03\x04")
}

// UnpackWheel copies a wheel's files of machine code into a folder, under names of its own choosing.
func UnpackWheel(ctx context.Context, file *io.SectionReader, folder string) (contents []*schedv1.Binary, err error) {
	wheel, err := zip.NewReader(file, file.Size())
	if err != nil {
		return nil, fmt.Errorf("the wheel is truncated or damaged: %w", err)
	}
	members := slices.DeleteFunc(wheel.File, func(member *zip.File) bool { return !holdsCode(member) })
	var total uint64
	for _, member := range members {
		total += min(member.UncompressedSize64, maxWheelBytes+1)
	}
	if len(members) > maxWheelFiles || total > maxWheelBytes {
		return nil, fmt.Errorf("the wheel's machine code is past the limit of %d files and %d GiB", maxWheelFiles, maxWheelBytes>>30)
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	for _, member := range members {
		copied, err := unpack(member, folder)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return nil, fmt.Errorf("cannot unpack %s from the wheel: %w", member.Name, err)
		}
		contents = append(contents, &schedv1.Binary{Path: copied, Name: strings.ToValidUTF8(member.Name, "?")})
	}
	return contents, nil
}

func holdsCode(member *zip.File) bool {
	if path.Ext(member.Name) != "" {
		return codeFile.MatchString(member.Name)
	}
	r, err := member.Open()
	if err != nil {
		return false
	}
	defer r.Close()
	return startsWith(r, "\x7fELF")
}

func unpack(member *zip.File, folder string) (string, error) {
	from, err := member.Open()
	if err != nil {
		return "", err
	}
	defer from.Close()
	to, err := os.CreateTemp(folder, "")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(to, from) // package zip stops at the size that the member declares
	return to.Name(), cmp.Or(err, to.Close())
}
