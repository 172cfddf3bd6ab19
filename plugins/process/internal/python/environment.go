// Package python finds the GPU libraries that a Python script loads, without running any Python.
package python

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/internal/memo"
	"github.com/sched/sched/protocol/schedv1"
)

// Framework is a package whose import loads machine code.
type Framework struct {
	Module string
	// Each pattern, beneath a folder of packages, names one library.
	libraries []string
}

// Frameworks lists those that are known.
var Frameworks = []Framework{
	{"torch", []string{"torch/lib/libtorch_cpu.so", "torch/lib/libtorch_cuda.so", "torch/lib/libtorch_hip.so"}},
	{"jax", []string{"jax_plugins/*/xla_*_plugin.so"}},
}

// Environment lists the folders in which an interpreter looks for modules, in order.
type Environment []string

// IsInterpreter judges a program by its name.
func IsInterpreter(path string) bool { return interpreterName.MatchString(filepath.Base(path)) }

var (
	interpreterName = regexp.MustCompile(`^python(\d(\.\d+t?)?)?$`)
	venvHome        = regexp.MustCompile(`(?m)^home\s*=\s*(.*\S)`)
	venvVersion     = regexp.MustCompile(`(?m)^version(?:_info)?\s*=\s*(\d\.\d+)`)
	venvIsOpen      = regexp.MustCompile(`(?mi)^include-system-site-packages\s*=\s*true`)
)

// EnvironmentOf follows Python's own rules, for the job's variables.
func EnvironmentOf(interpreter string, variables map[string]string) (env Environment) {
	prefix, version := filepath.Dir(filepath.Dir(interpreter)), "3*"
	base := prefix
	if real, err := filepath.EvalSymlinks(interpreter); err == nil && IsInterpreter(real) {
		base = filepath.Dir(filepath.Dir(real))
		if name := filepath.Base(real); strings.Contains(name, ".") {
			version = strings.TrimPrefix(name, "python")
		}
	}
	if config := filepath.Join(prefix, "pyvenv.cfg"); exists(config) {
		text := ReadStart(config)
		if found := venvVersion.FindStringSubmatch(text); found != nil && version == "3*" {
			version = found[1]
		}
		// The base interpreter may differ between this machine and the nodes.
		if env = sites(prefix, version); len(env) == 0 {
			env = sites(prefix, "3*")
		}
		if !venvIsOpen.MatchString(text) {
			return env
		} else if found := venvHome.FindStringSubmatch(text); found != nil {
			base = filepath.Dir(found[1])
		}
	}
	if home, _ := os.UserHomeDir(); variables["PYTHONNOUSERSITE"] == "" && version != "3*" {
		env = append(env, sites(cmp.Or(variables["PYTHONUSERBASE"], filepath.Join(home, ".local")), version)...)
	}
	if base = cmp.Or(variables["PYTHONHOME"], base); base == "/usr" {
		env = append(env, sites("/usr/local", version)...)
	}
	return append(env, sites(base, version)...)
}

// EnvironmentAt takes the root of an environment, or a folder of packages. It is empty for any other folder.
func EnvironmentAt(folder string) Environment {
	if name := filepath.Base(folder); name == "site-packages" || name == "dist-packages" {
		return Environment{folder}
	} else if interpreter := filepath.Join(folder, "bin/python"); exists(interpreter) && exists(filepath.Join(folder, "pyvenv.cfg")) {
		return EnvironmentOf(interpreter, nil)
	}
	return sites(folder, "3*")
}

func sites(prefix, version string) (folders []string) {
	for _, lib := range []string{"lib/python" + version, "lib64/python" + version, "lib/python3"} {
		matches := []string{filepath.Join(prefix, lib)}
		if strings.Contains(lib, "*") {
			matches = glob(prefix, lib)
		}
		for _, match := range matches {
			folders = append(folders, filepath.Join(match, "site-packages"), filepath.Join(match, "dist-packages"))
		}
	}
	return slices.DeleteFunc(folders, func(folder string) bool { return !exists(folder) })
}

// Libraries lists those of the copy of a framework that an import would find. They are doubtful if there are several of a kind.
func (e Environment) Libraries(f Framework) (found []*schedv1.Binary) {
	for _, folder := range e {
		for _, pattern := range f.libraries {
			matches := glob(folder, pattern)
			for _, path := range matches {
				library := &schedv1.Binary{Path: path, Name: strings.TrimPrefix(path, filepath.Clean(folder)+"/")}
				if found = append(found, library); len(matches) > 1 {
					library.Doubt = f.Module + " has several such libraries to choose from"
				}
			}
		}
		if len(found) > 0 || exists(filepath.Join(folder, f.Module, "__init__.py")) || exists(filepath.Join(folder, f.Module+".py")) {
			break
		}
	}
	return found
}

// glob takes no part of the folder's own name for a pattern.
func glob(folder, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(folder), pattern)
	for i := range matches {
		matches[i] = filepath.Join(folder, matches[i])
	}
	return matches
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// ReadStart gives as much of a script as is ever searched, or nothing if it cannot be read.
func ReadStart(path string) string {
	file, whole, _ := memo.Open(path)
	if file == nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(whole, 256<<10))
	return strings.TrimPrefix(string(text), "\uFEFF")
}
