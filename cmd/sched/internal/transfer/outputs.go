package transfer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// Destination says where a job's outputs go.
type Destination struct {
	Folder  string
	Outputs []*schedv1.Output
	// Trusted lets a target lie outside Folder. It is for the caller's own
	// job: someone else's must not choose which of the caller's files to replace.
	Trusted bool
}

// Fetched tells what came back.
type Fetched struct {
	Written  []string // paths on this machine
	Missing  []string // outputs that named nothing
	Shadowed []string // names that a node of a lower rank sent too
}

// Fetch unpacks a job's outputs, replacing older ones. Each element of a whole
// array gets a folder of its own. Where nodes send the same name, the first wins.
func Fetch(ctx context.Context, cluster *client.Client, job *schedv1.Job, to Destination, terminal io.Writer) (Fetched, error) {
	var size int64
	for _, a := range job.GetOutputs() {
		size += int64(a.GetBlob().GetSize())
	}
	meter := newMeter(ctx, terminal, "fetching outputs", size)
	defer meter.close()
	return unpack(job, to, func(blob *schedv1.Blob, w io.Writer) error {
		return cluster.Download(ctx, job.GetId(), blob, io.MultiWriter(w, meter))
	})
}

func unpack(job *schedv1.Job, to Destination, download func(*schedv1.Blob, io.Writer) error) (Fetched, error) {
	var result Fetched
	byName := map[string]*schedv1.Output{}
	for _, o := range to.Outputs {
		byName[o.GetName()] = o
	}
	missing := slices.Clone(to.Outputs)
	unpacked := map[[2]string]bool{} // by folder and digest: nodes that share a disk send the same archive
	taken := map[string]bool{}
	for _, a := range job.GetOutputs() {
		to := to
		if a.ArrayIndex != nil && job.ArrayIndex == nil {
			element := jobspec.FormatRef(&schedv1.JobRef{Id: job.GetId(), ArrayIndex: a.ArrayIndex})
			to.Folder, to.Trusted = filepath.Join(to.Folder, element), false
		}
		key := [2]string{to.Folder, a.GetBlob().GetDigest()}
		if unpacked[key] {
			continue
		}
		unpacked[key] = true
		written, err := extract(func(w io.Writer) error { return download(a.GetBlob(), w) }, func(name string) (string, string, bool) {
			missing = slices.DeleteFunc(missing, func(o *schedv1.Output) bool { return covers(o.GetName(), name) })
			folder, rel := to.place(name, byName[name].GetTarget())
			if taken[filepath.Join(folder, rel)] {
				result.Shadowed = append(result.Shadowed, name)
				return "", "", false
			}
			return folder, rel, true
		})
		for _, file := range written {
			taken[file] = true
		}
		if result.Written = append(result.Written, written...); err != nil {
			return result, fmt.Errorf("cannot fetch the outputs of job %d: %w", job.GetId(), err)
		}
	}
	for _, o := range missing {
		result.Missing = append(result.Missing, cmp.Or(o.GetTarget(), o.GetName()))
	}
	slices.Sort(result.Shadowed)
	result.Shadowed = slices.Compact(result.Shadowed)
	return result, nil
}

func (d Destination) place(name, target string) (folder, rel string) {
	switch {
	case target == "":
		return d.Folder, name
	case d.Trusted:
		if !filepath.IsAbs(target) {
			target = filepath.Join(d.Folder, target)
		}
		return filepath.Dir(target), filepath.Base(target)
	case filepath.IsLocal(target):
		return d.Folder, target
	}
	return d.Folder, name
}

// covers reports whether an output, which may be a pattern, names an entry or a folder above it.
func covers(output, name string) bool {
	for ; ; name = path.Dir(name) {
		if name == output || doublestar.MatchUnvalidated(output, name) {
			return true
		} else if name == "." {
			return false
		}
	}
}

func extract(download func(io.Writer) error, place func(string) (folder, rel string, ok bool)) ([]string, error) {
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(download(w))
	}()
	written, err := archive.Extract(r, place)
	r.Close()
	<-done
	return written, err
}
