package derive

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// parse reads alternatives such as "a=1 b>2 | a=2 #1", where > is at least and # gives the rank.
func parse(text string) (c choice) {
	for alternative := range strings.SplitSeq(text, "|") {
		a := &schedv1.Alternative{}
		for word := range strings.FieldsSeq(alternative) {
			if word[0] == '#' {
				a.Rank = uint32(word[1] - '0')
			} else {
				bound := map[byte]string{'=': "exactly", '>': "at_least"}[word[1]]
				a.Demands = append(a.Demands, &schedv1.Demand{Name: word[:1], Bound: bound, Amount: uint64(word[2] - '0')})
			}
		}
		if text != "" {
			c = append(c, a)
		}
	}
	return c
}

func show(c choice) string {
	var alternatives []string
	for _, a := range c {
		var words []string
		for _, d := range a.GetDemands() {
			words = append(words, fmt.Sprint(d.GetName(), map[string]string{"exactly": "=", "at_least": ">"}[d.GetBound()], d.GetAmount()))
		}
		if a.GetRank() > 0 {
			words = append(words, fmt.Sprint("#", a.GetRank()))
		}
		alternatives = append(alternatives, strings.Join(words, " "))
	}
	return strings.Join(alternatives, " | ")
}

// best is the least rank at which the supplies are admitted, or 9.
func best(c choice, supplies []contract.Supply) uint32 {
	rank := uint32(9)
	for _, a := range c {
		if _, ok := contract.Admit(schedv1.ToDemands(a.GetDemands()), supplies); ok {
			rank = min(rank, a.GetRank())
		}
	}
	return rank
}

func TestChoicesAgreeWithAdmission(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	random := func() choice {
		var alternatives []string
		for range 1 + rng.IntN(4) {
			text := fmt.Sprint("#", rng.IntN(3))
			for _, name := range "ab" {
				if rng.IntN(4) > 0 {
					text += fmt.Sprintf(" %c%c%d", name, "=>"[rng.IntN(2)], rng.IntN(3))
				}
			}
			alternatives = append(alternatives, text)
		}
		return parse(strings.Join(alternatives, "|"))
	}
	for range 2000 {
		x, y := random(), random()
		and, or := x.and(y), x.or(y)
		for amounts := range uint64(16) {
			s := []contract.Supply{{Name: "a", Amount: amounts / 4}, {Name: "b", Amount: amounts % 4}}
			if best(and, s) != max(best(x, s), best(y, s)) || best(or, s) != min(best(x, s), best(y, s)) || x.within(y) && best(x, s) < 9 && best(y, s) == 9 {
				t.Fatalf("on %v, with %q and %q: both are %q, and either is %q", s, show(x), show(y), show(and), show(or))
			}
		}
	}
}

// toy reads files of the form "HOST;DEVICES;IN PART", and the files in a folder.
func toy(_ context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
	resp, path := &backendv1.InspectFileResponse{}, req.GetFile().GetPath()
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		resp.Contents = append(resp.Contents, &schedv1.Binary{Path: filepath.Join(path, entry.Name()), Name: entry.Name()})
	}
	text, _ := os.ReadFile(path)
	parts := strings.Split(string(text)+";;", ";")
	resp.Host, resp.Devices, resp.DevicesInPart = parse(parts[0] + " ")[0].GetDemands(), parse(parts[1]), parse(parts[2])
	if strings.Contains(parts[1], "c") {
		resp.Code = []*backendv1.Code{{}}
	}
	return resp, nil
}

// read makes a file, or a folder of those between plus signs. A question mark makes it doubtful.
func read(t *testing.T, text string, backends ...Backend) *File {
	b := &schedv1.Binary{Path: t.TempDir(), Name: text}
	text, doubtful := strings.CutPrefix(text, "?")
	if doubtful {
		b.Doubt = "who knows"
	}
	for i, member := range strings.Split(text, "+") {
		if err := os.WriteFile(filepath.Join(b.GetPath(), fmt.Sprint(i)), []byte(member), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if !strings.Contains(text, "+") {
		b.Path += "/0"
	}
	f, err := Reader{Backends: append(backends, toy)}.Read(t.Context(), b)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestCombine(t *testing.T) {
	for _, c := range []struct {
		name, own, files             string
		noCards                      bool
		required, preferred, trouble string
	}{
		{name: "nothing", files: ";"},
		{name: "host, card and then driver", files: "h>1;d>2,h>2;c=1|c>1 d>3 #1", required: "h>2 c=1 d>2 | h>2 c>1 d>3 #1"},
		{name: "no cards", files: "h>1;c=1,?h>2;c=2", noCards: true, required: "h>1"},
		{name: "with the backend's own", own: "c=1 m>4|c=2 m>4", files: ";c=2|c=3", required: "c=2 m>4"},
		{name: "doubtful", files: "h>1,?h>2;c=1", required: "h>1", preferred: "h>2 c=1"},
		{name: "doubtful host code", files: "?h>2"},
		{name: "in part", files: ";c=1;c=1|c=2", required: "c=1 | c=2 #1", preferred: "c=1"},
		{name: "never in full", files: ";;c=1|c=2", required: "c=1 | c=2", trouble: "no one device runs all"},
		{name: "doubt yields", files: ";c=1,?;c=2", required: "c=1", trouble: "?;c=2 does not run in full"},
		{name: "conflict", files: ";c=1,;c=2", trouble: ";c=2 runs nowhere that suits ;c=1"},
		{name: "package", files: "h>1;c=1|c=2+h>2;c=2|c=3+;d>1", required: "h>2 c=2 d>1 | h>2 c=1 #1 | h>2 c=2 #1 | h>2 c=3 #1", preferred: "c=2 d>1"},
		{name: "package for two CPUs", files: "h=1+h=2"},
	} {
		var files []*File
		for text := range strings.SplitSeq(c.files, ",") {
			files = append(files, read(t, text))
		}
		n, err := Combine(parse(c.own), files, !c.noCards)
		trouble := strings.Join(n.Warnings, "")
		if err != nil {
			trouble = err.Error()
		}
		if show(n.Alternatives) != c.required || show(n.Preferred) != c.preferred || !strings.Contains(trouble, c.trouble) || c.trouble == "" && trouble != "" {
			t.Errorf("%s: it requires %q and prefers %q; %s", c.name, show(n.Alternatives), show(n.Preferred), trouble)
		}
	}
}

func TestCodeForTwoVendorsRunsOnEither(t *testing.T) {
	other := func(context.Context, *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
		return &backendv1.InspectFileResponse{Devices: parse("x=1")}, nil
	}
	if n, err := Combine(nil, []*File{read(t, "h>1;c=1", other)}, true); err != nil || show(n.Alternatives) != "h>1 x=1 | h>1 c=1" {
		t.Error(show(n.Alternatives), err)
	}
}

func TestAPipeIsNotRead(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := (Reader{Backends: []Backend{toy}}).Read(t.Context(), &schedv1.Binary{Path: pipe, Name: "p"}); fmt.Sprint(err) != "p: it is neither a regular file nor a folder" {
		t.Error(err)
	}
}

func TestForNodes(t *testing.T) {
	sure := read(t, "h>1")
	folder := filepath.Dir(sure.Binary.GetPath())
	sure.Binary.LibraryPath = []string{folder + "/lib", folder + "2"}
	got := ForNodes([]*File{sure, read(t, "?h>1"), read(t, "h>1+h>1")}, folder)
	if len(got) != 1 || got[0].GetPath() != "0" || !slices.Equal(got[0].GetLibraryPath(), []string{"lib", folder + "2"}) {
		t.Error(got)
	}
}
