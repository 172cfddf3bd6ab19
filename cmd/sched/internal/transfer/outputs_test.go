package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/protocol/schedv1"
)

// sent stands for an archive by the list of its files, each as NAME=CONTENT.
func sent(index *uint32, files string) *schedv1.OutputArchive {
	return &schedv1.OutputArchive{ArrayIndex: index, Blob: &schedv1.Blob{Digest: files}}
}

func download(blob *schedv1.Blob, w io.Writer) error {
	out := tar.NewWriter(w)
	for file := range strings.FieldsSeq(blob.GetDigest()) {
		name, content, _ := strings.Cut(file, "=")
		if err := out.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o644}); err != nil {
			return err
		}
		if _, err := io.WriteString(out, content); err != nil {
			return err
		}
	}
	return out.Close()
}

func filesBeneath(t *testing.T, root string) string {
	var files []string
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(root, path))
		files = append(files, path+"="+string(content))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(files, " ")
}

func TestUnpack(t *testing.T) {
	type archives = []*schedv1.OutputArchive
	moved := []*schedv1.Output{{Name: "p/1", Target: "../up"}, {Name: "p/2", Target: "ROOT/abs"}, {Name: "p/3", Target: "in/side"}}
	for name, c := range map[string]struct {
		job               *schedv1.Job
		outputs           []*schedv1.Output
		trusted           bool
		want              string
		missing, shadowed []string
	}{
		"the first node wins": {
			job:     &schedv1.Job{Outputs: archives{sent(nil, "a=0 d/x=0"), sent(nil, "a=1 d/y=1"), sent(nil, "a=0 d/x=0")}},
			outputs: []*schedv1.Output{{Name: "a"}, {Name: "d"}, {Name: "**/y"}, {Name: "*.png"}},
			want:    "to/a=0 to/d/x=0 to/d/y=1", missing: []string{"*.png"}, shadowed: []string{"a"},
		},
		"elements keep apart": {
			job:  &schedv1.Job{Id: 17, Outputs: archives{sent(new(uint32(0)), "a=x"), sent(new(uint32(3)), "a=x")}},
			want: "to/17_0/a=x to/17_3/a=x",
		},
		"one element needs no folder": {
			job:  &schedv1.Job{Id: 17, ArrayIndex: new(uint32(3)), Outputs: archives{sent(new(uint32(3)), "a=x")}},
			want: "to/a=x",
		},
		"one's own targets may be anywhere": {
			job: &schedv1.Job{Outputs: archives{sent(nil, "p/1=1 p/2=2 p/3=3")}}, outputs: moved, trusted: true,
			want: "abs=2 to/in/side=3 up=1",
		},
		"another's stay inside": {
			job: &schedv1.Job{Outputs: archives{sent(nil, "p/1=1 p/2=2 p/3=3")}}, outputs: moved,
			want: "to/in/side=3 to/p/1=1 to/p/2=2",
		},
	} {
		root := t.TempDir()
		to := Destination{Folder: filepath.Join(root, "to"), Trusted: c.trusted}
		for _, o := range c.outputs {
			to.Outputs = append(to.Outputs, &schedv1.Output{Name: o.GetName(), Target: strings.Replace(o.GetTarget(), "ROOT", root, 1)})
		}
		fetched, err := unpack(c.job, to, download)
		diff := cmp.Diff(c.want, filesBeneath(t, root)) + cmp.Diff(c.missing, append([]string(nil), fetched.Missing...)) + cmp.Diff(c.shadowed, fetched.Shadowed)
		if err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestBrokenDownloadKeepsTheOlderFile(t *testing.T) {
	to, lost := Destination{Folder: t.TempDir()}, errors.New("lost")
	if _, err := unpack(&schedv1.Job{Outputs: []*schedv1.OutputArchive{sent(nil, "a=old")}}, to, download); err != nil {
		t.Fatal(err)
	}
	_, err := unpack(&schedv1.Job{Outputs: []*schedv1.OutputArchive{sent(nil, "a=new")}}, to, func(blob *schedv1.Blob, w io.Writer) error {
		var whole bytes.Buffer
		_ = download(blob, &whole)
		_, _ = w.Write(whole.Bytes()[:513])
		return lost
	})
	if got := filesBeneath(t, to.Folder); !errors.Is(err, lost) || got != "a=old" {
		t.Errorf("got %q and %v", got, err)
	}
}
