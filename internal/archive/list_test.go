package archive

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// files names the entries that are not folders.
func files(entries []Entry) string {
	var names []string
	for _, e := range entries {
		if !e.Mode.IsDir() {
			names = append(names, e.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestSelect(t *testing.T) {
	repository := tree{
		".git/config": "", ".gitignore": "\ufeff*.log\r\n/job/data/\r\nscratch\r\n",
		"job/.gitignore": "!keep.log\n", "job/a.py": "", "job/a.log": "", "job/keep.log": "",
		"job/data/x.log": "", "job/sub/.git": "", "job/sub/.gitignore": "*\n!b.py", "job/sub/b.py": "", "job/sub/c.py": "",
		"scratch/a.log": "",
	}.create(t)
	job := filepath.Join(repository, "job")
	must(t, syscall.Mkfifo(filepath.Join(job, "pipe"), 0o600))
	for paths, want := range map[string]string{
		".":              ".gitignore a.py keep.log sub/b.py",
		"a.log ./a.log":  "a.log",
		"data/ sub/c.py": "data/x.log sub/c.py",
		"*.py sub":       "a.py sub/b.py",
		job + "/a.py":    "a.py",
	} {
		entries, err := Select(job, strings.Fields(paths))
		must(t, err)
		same(t, paths, want, files(entries))
	}
	same(t, "a job in an ignored folder", "a.log", files(selectAll(t, filepath.Join(repository, "scratch"))))
	for path, want := range map[string]string{
		"b.py": "b.py: no such file or folder in " + job, "../scratch": `"../scratch" is outside`, repository: "is outside", "pipe": "cannot be shipped",
	} {
		_, err := Select(job, []string{path})
		refused(t, err, want)
	}
}

func TestIgnoreRulesOutsideARepositoryStopAtTheFolder(t *testing.T) {
	top := tree{".gitignore": "*.py", "job/.gitignore": "*.log", "job/src/a.py": "", "job/src/a.log": ""}.create(t)
	entries, err := Select(filepath.Join(top, "job"), []string{"src"})
	must(t, err)
	same(t, "selected", "src/a.py", files(entries))
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("SCHED_REQUIRE_TOOLS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("needs git on PATH")
	}
	content := tree{}
	for _, folder := range []string{"", "a/", "a/b/", "a/b/a/", "b/", "b/a/"} {
		for _, name := range []string{"x.py", "y.log", "{c}", "#d", "e "} {
			content[folder+name] = ""
		}
	}
	folder := content.create(t)
	git := func(args ...string) string {
		command := exec.Command("git", args...)
		command.Dir, command.Env = folder, []string{"GIT_CONFIG_NOSYSTEM=1"}
		output, err := command.Output()
		must(t, err)
		return string(output)
	}
	git("init")
	globs := []string{
		"*", "*/", "/*", "a", "a/", "/b", "a/b", "a/*", "a/**", "a/**/", "**/a", "**/a/x.py", "a/**/y.log", "*/x.py", "**", "x.py/",
		"*.py", "*.log  ", "?.p[xy]", "[!x].*", "{c}", "{a,b}", "#d", `\#d`, `e\ `, "[", "x**",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 150 {
		var all []string
		for _, where := range []string{".gitignore", "a/.gitignore"} {
			var text string
			for range random.IntN(5) {
				text += []string{"", "", "!"}[random.IntN(3)] + globs[random.IntN(len(globs))] + "\n"
			}
			must(t, os.WriteFile(filepath.Join(folder, where), []byte(text), 0o644))
			all = append(all, text)
		}
		want := strings.Split(strings.TrimSuffix(git("ls-files", "-z", "--others", "--exclude-standard"), "\x00"), "\x00")
		slices.Sort(want)
		if got := files(selectAll(t, folder)); got != strings.Join(want, " ") {
			t.Fatalf("with %q\n got %s\nwant %s", all, got, strings.Join(want, " "))
		}
	}
}

func TestMatch(t *testing.T) {
	folder := tree{".gitignore": "*", "m[1].json": "", "runs/1/a.pt": "", "runs/1/a.txt": "", "logs/x": "", "loop": "->."}.create(t)
	entries, missing, err := Match(folder, []string{"m[1].json", "**/*.pt", "logs", "*.npy", "logs/x/y"})
	must(t, err)
	same(t, "matched", "logs/x m[1].json runs/1/a.pt", files(entries))
	same(t, "missing", []string{"*.npy", "logs/x/y"}, missing)

	_, missing, err = Match(filepath.Join(folder, "none"), []string{"."})
	must(t, err)
	same(t, "missing folder", []string{"."}, missing)
}

func TestFilesNamedThroughLinks(t *testing.T) {
	elsewhere := tree{"x.npy": "numbers"}.create(t)
	folder := tree{"data": "->" + elsewhere, "alias": "->data/x.npy"}.create(t)
	entries, err := Select(folder, []string{"data", "data/x.npy"})
	must(t, err)
	single, err := File(filepath.Join(folder, "alias"), "./in/x")
	must(t, err)
	target := t.TempDir()
	must(t, Unpack(bytes.NewReader(pack(t, append(entries, single))), target))
	same(t, "unpacked", tree{"data": "/", "data/x.npy": "numbers", "in": "/", "in/x": "numbers"}, read(t, target))

	_, err = File(folder, "x")
	refused(t, err, "not a regular file")
	_, err = File(single.Source, "../x")
	refused(t, err, "not a name inside")
}
