// Package derive turns what backends read in a job's binaries into the job's
// demands and preferences. The client and the agent share it, and it knows no vendor.
package derive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// Backend asks one backend about one file.
type Backend func(context.Context, *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error)

// Reader shows files to backends. Its other fields are those of the request.
type Reader struct {
	Backends       []Backend
	InImage        bool
	Cache, Scratch string
}

// File is what the backends found in one file, with its contents.
type File struct {
	Binary    *schedv1.Binary
	Summaries []string // empty if no backend knows the file
	Code      []*backendv1.Code
	Contents  []*File
	Warnings  []string

	host choice
	// The devices that run all of it, and those that run some. Both are empty if it has no device code.
	whole, part choice
}

// Read fails with an error that names the file.
func (r Reader) Read(ctx context.Context, binary *schedv1.Binary) (*File, error) {
	f, contents, err := r.readOne(ctx, binary)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", binary.GetName(), err)
	}
	r.Scratch = ""
	for _, member := range contents {
		member.LibraryPath = binary.GetLibraryPath()
		inner, _, err := r.readOne(ctx, member)
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", binary.GetName(), member.GetName(), err)
		}
		f.Contents = append(f.Contents, inner)
	}
	f.gather()
	return f, nil
}

func (r Reader) readOne(ctx context.Context, binary *schedv1.Binary) (f *File, contents []*schedv1.Binary, err error) {
	info, err := os.Stat(binary.GetPath())
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, nil, cause.Err
	} else if !info.Mode().IsRegular() && !info.IsDir() {
		return nil, nil, errors.New("it is neither a regular file nor a folder")
	}
	f = &File{Binary: binary, host: all()}
	for _, ask := range r.Backends {
		found, err := ask(ctx, &backendv1.InspectFileRequest{File: binary, InImage: r.InImage, Cache: r.Cache, Scratch: r.Scratch})
		if err != nil {
			return nil, nil, err
		}
		if found.GetSummary() != "" {
			f.Summaries = append(f.Summaries, found.GetSummary())
		}
		if !binary.GetDevicesOnly() {
			f.host = f.host.and(all(found.GetHost()...))
		}
		// A file with code for two vendors runs on either.
		f.whole, f.part = f.whole.or(found.GetDevices()), f.part.or(found.GetDevicesInPart())
		f.Code, f.Warnings = append(f.Code, found.GetCode()...), append(f.Warnings, found.GetWarnings()...)
		contents = append(contents, found.GetContents()...)
	}
	return f, contents, nil
}

// gather takes a folder or an archive to run in part wherever the code of one of its files does:
// a package often holds several builds of a library, and loads the one that fits.
func (f *File) gather() {
	host, whole := f.host, all()
	members := codeFirst(f.Contents)
	for _, member := range members {
		host, f.Warnings = host.and(member.host), append(f.Warnings, member.Warnings...)
		if !member.asksOfDevices() {
			continue
		}
		whole = whole.and(member.whole)
		if f.whole = whole; len(member.Code) > 0 || len(members[0].Code) == 0 {
			f.part = f.part.or(slices.Concat(member.whole, member.part))
		}
	}
	if len(host) > 0 {
		f.host = host
	}
}

// codeFirst puts files with device code before those that only need a driver, so that a refusal names the card first.
func codeFirst(files []*File) []*File {
	return slices.SortedStableFunc(slices.Values(files), func(a, b *File) int { return min(len(b.Code), 1) - min(len(a.Code), 1) })
}

func (f *File) asksOfDevices() bool { return len(f.whole)+len(f.part) > 0 }
