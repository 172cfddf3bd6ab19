// Package command finds the files of code that a command runs, without running it.
// What it cannot be sure of it lists with a doubt, and what it cannot find it leaves out.
package command

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/sched/sched/plugins/process/internal/python"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	// defaultPath is what a node gives a job that has none.
	defaultPath = "/usr/local/bin:/usr/bin:/bin"
	maxBinaries = 32
	maxWords    = 2048

	indirect = "the command does not start it directly"
)

type search struct {
	folder    string
	variables map[string]string
	inImage   bool
	cards     bool
	found     []*schedv1.Binary
}

// Binaries lists the files of a job whose task's folder stands at folder on this machine.
func Binaries(spec *schedv1.JobSpec, folder string) []*schedv1.Binary {
	s := &search{folder: folder, variables: map[string]string{}, inImage: spec.GetImage() != "", cards: spec.GetGpuMilli() > 0}
	maps.Copy(s.variables, spec.GetEnv())
	if words := s.unwrap(spec.GetCommand()); len(words) == 0 || !s.start(words) {
		s.guess(spec.GetCommand())
	}
	return s.found
}

var (
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
	// What is left of a script without these holds all of its operators.
	harmless = regexp.MustCompile(`(?s)'[^']*'|"(?:[^"\\]|\\.)*"|\\.|>&\d`)
	shells   = []string{"sh", "bash", "dash", "zsh"}
	wrappers = []string{"env", "exec", "nice", "nohup", "time"}
)

// unwrap looks past shells and wrappers that run just one command. It gives nothing if they may do more.
func (s *search) unwrap(words []string) []string {
	for len(words) > 0 {
		name, value, _ := strings.Cut(words[0], "=")
		switch program := filepath.Base(words[0]); {
		case assignment.MatchString(words[0]):
			if strings.ContainsAny(value, "$~") && (name == "PATH" || strings.HasPrefix(name, "LD_") || strings.HasPrefix(name, "PYTHON")) {
				return nil
			}
			s.variables[name], words = value, words[1:]
		case slices.Contains(wrappers, program) && !isRelative(words[0]):
			words = words[1:]
		case slices.Contains(shells, program) && len(words) > 2 && words[1] == "-c":
			script := strings.TrimSpace(words[2])
			if strings.ContainsAny(harmless.ReplaceAllString(script, ""), ";&|\n`(#") {
				return nil
			}
			words, _ = shellquote.Split(script)
		default:
			return words
		}
	}
	return nil
}

func isRelative(word string) bool { return strings.Contains(word, "/") && !filepath.IsAbs(word) }

// start takes in the program that the job is sure to run. It is false if that may start others.
func (s *search) start(words []string) (complete bool) {
	program := s.lookPath(words[0])
	if program == "" {
		return false
	} else if s.startPython(program, words) {
		return true
	} else if !isELF(program) {
		return false
	}
	s.addProgram(program, words[0], "")
	// A tool of the system or of an environment, such as bash or mpirun, is there to start others.
	return strings.Contains(words[0], "/") && !isNodesOwn(program) && !slices.ContainsFunc(words, suggestsPython)
}

func suggestsPython(word string) bool {
	return python.IsInterpreter(word) || filepath.Ext(word) == ".py"
}

// guess takes in, as doubtful, the programs that a command or a script of its names, and its Python environment.
func (s *search) guess(command []string) {
	if !s.cards {
		return
	}
	split := func(text string) []string {
		return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n;&|()<>'\"`", r) })
	}
	words := split(strings.Join(command, " "))
	for i, word := range words[:min(len(words), maxWords)] {
		if path := s.inFolder(word); path != "" && (filepath.Ext(word) == ".sh" || i == 0 && isRelative(word)) && !isELF(path) {
			words = append(words, split(python.ReadStart(path))...)
		}
	}
	var interpreter string
	for _, word := range words[:min(len(words), maxWords)] {
		switch {
		case strings.HasSuffix(word, "bin/activate"):
			word = filepath.Join(filepath.Dir(word), "python")
		case word == "uv":
			word = ".venv/bin/python"
		case !strings.Contains(word, "/"):
			continue
		}
		if path := s.lookPath(word); path != "" && python.IsInterpreter(path) {
			interpreter = cmp.Or(interpreter, path)
		} else if path != "" && !isNodesOwn(path) && isELF(path) {
			s.addProgram(path, word, indirect)
		}
	}
	if interpreter = cmp.Or(interpreter, s.lookPath("python"), s.lookPath("python3")); interpreter != "" {
		s.addFrameworks(interpreter, &python.Imports{Own: s.folders("PYTHONPATH")}, "the command is not the environment's interpreter or launcher")
	}
}

// inFolder is empty for a path that only the job's image has.
func (s *search) inFolder(path string) string {
	switch {
	case !filepath.IsAbs(path):
		return filepath.Join(s.folder, path)
	case s.inImage && !strings.HasPrefix(path, s.folder+"/"):
		return ""
	}
	return path
}

// folders reads a variable that lists some.
func (s *search) folders(variable string) (folders []string) {
	for _, folder := range filepath.SplitList(s.variables[variable]) {
		if folder = s.inFolder(folder); folder != "" {
			folders = append(folders, folder)
		}
	}
	return folders
}

func (s *search) lookPath(word string) string {
	candidates := []string{word}
	if !strings.Contains(word, "/") {
		candidates = filepath.SplitList(cmp.Or(s.variables["PATH"], defaultPath))
		for i := range candidates {
			candidates[i] = filepath.Join(candidates[i], word)
		}
	}
	for _, path := range candidates {
		if info, err := os.Stat(s.inFolder(path)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return s.inFolder(path)
		}
	}
	return ""
}

func (s *search) add(b *schedv1.Binary) (added bool) {
	listed := slices.ContainsFunc(s.found, func(other *schedv1.Binary) bool { return other.GetPath() == b.GetPath() })
	if listed || len(s.found) >= maxBinaries || b.GetDoubt() != "" && !s.cards {
		return false
	}
	b.DevicesOnly = b.DevicesOnly || isNodesOwn(b.GetPath()) && !strings.HasPrefix(b.GetPath(), s.folder+"/") || isSystems(b.GetPath())
	b.LibraryPath = s.folders("LD_LIBRARY_PATH")
	for _, library := range strings.FieldsFunc(s.variables["LD_PRELOAD"], func(r rune) bool { return r == ':' || r == ' ' }) {
		b.LibraryPath = slices.Insert(b.LibraryPath, 0, filepath.Dir(s.inFolder(library)))
	}
	s.found = append(s.found, b)
	return true
}

// isSystems recognises the files that a node's own distribution provides, wherever a link to one lies.
func isSystems(path string) bool {
	return isBeneath(path, "/usr/bin/", "/usr/lib", "/usr/sbin/", "/bin/", "/sbin/", "/lib")
}

// isNodesOwn recognises where software is installed on each machine, so that a node's copy may be another build.
func isNodesOwn(path string) bool {
	return isSystems(path) || isBeneath(path, "/usr/", "/opt/", "/snap/")
}

func isBeneath(path string, prefixes ...string) bool {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}
