package command

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/internal/hostelf"
	"github.com/sched/sched/plugins/process/internal/python"
	"github.com/sched/sched/protocol/schedv1"
)

var (
	// Launchers run the first script among their arguments, under their own interpreter.
	launchers       = []string{"torchrun", "accelerate", "deepspeed", "fabric"}
	launcherModules = []string{"torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch", "deepspeed.launcher.runner"}
	// The second form is pip's, for an interpreter whose path is long or has spaces.
	shebang = regexp.MustCompile(`^#!(?:/bin/sh\n'''exec' (?:"([^"]+)"|(\S+))| *(?:\S*/env +(?:-S +)?)?(\S+))`)
)

// startPython is false unless the program is an interpreter, a launcher or a Python script.
func (s *search) startPython(program string, words []string) bool {
	imports, interpreter, name := &python.Imports{Own: s.folders("PYTHONPATH")}, program, words[0]
	if python.IsInterpreter(program) {
		s.readArguments(imports, words[1:])
	} else if name = interpreterOf(program); slices.Contains(launchers, filepath.Base(program)) {
		if !python.IsInterpreter(name) {
			name = filepath.Join(filepath.Dir(program), "python")
		}
		interpreter = s.lookPath(name)
		s.readLaunched(imports, words[1:])
	} else if python.IsInterpreter(name) {
		interpreter = s.lookPath(name)
		s.readScript(imports, program)
	} else {
		return false
	}
	if interpreter != "" {
		s.add(&schedv1.Binary{Path: interpreter, Name: name})
		s.addFrameworks(interpreter, imports, "the script is not sure to import it")
	}
	return true
}

func interpreterOf(script string) string {
	if isELF(script) {
		return ""
	} else if found := shebang.FindStringSubmatch(python.ReadStart(script)); found != nil {
		return cmp.Or(found[1:]...)
	}
	return ""
}

// readArguments finds the program among an interpreter's arguments. It gives up at an option that may change the environment.
func (s *search) readArguments(imports *python.Imports, args []string) {
	for ; len(args) > 0; args = args[1:] {
		if !strings.HasPrefix(args[0], "-") {
			s.readScript(imports, s.inFolder(args[0]))
			return
		}
		option := strings.TrimLeft(args[0][1:], "bBdOquv")
		if option == "" && args[0] != "-" {
			continue
		} else if option == "" || !strings.Contains("cmWX", option[:1]) {
			return
		}
		value := option[1:]
		if value == "" && len(args) > 1 {
			args = args[1:]
			value = args[0]
		}
		switch {
		case option[0] == 'c':
			imports.Own = slices.Insert(imports.Own, 0, s.folder)
			imports.Source(value, s.folder)
		case option[0] != 'm':
			continue
		case slices.Contains(launcherModules, value):
			s.readLaunched(imports, args[1:])
		default:
			s.readModule(imports, value)
		}
		return
	}
}

func (s *search) readLaunched(imports *python.Imports, args []string) {
	for i, arg := range args {
		switch {
		case arg == "--no-python" || arg == "--no_python":
			return
		case (arg == "-m" || arg == "--module") && i+1 < len(args):
			s.readModule(imports, args[i+1])
			return
		case filepath.Ext(arg) == ".py":
			s.readScript(imports, s.inFolder(arg))
			return
		}
	}
}

func (s *search) readModule(imports *python.Imports, name string) {
	imports.Own = slices.Insert(imports.Own, 0, s.folder)
	imports.Module(name + ".__main__")
}

func (s *search) readScript(imports *python.Imports, path string) {
	if real, err := filepath.EvalSymlinks(path); err == nil && path != "" {
		imports.Own = slices.Insert(imports.Own, 0, filepath.Dir(real))
		imports.File(real)
	}
}

// addFrameworks takes in an environment's libraries. Those that the program is not sure to import get the doubt.
func (s *search) addFrameworks(interpreter string, imports *python.Imports, doubt string) {
	env := slices.Concat(imports.Own, python.EnvironmentOf(interpreter, s.variables))
	for _, framework := range python.Frameworks {
		for _, library := range env.Libraries(framework) {
			if !imports.Has(framework.Module) {
				library.Doubt = doubt
			}
			library.DevicesOnly = hostelf.IsOwnLoader(linkageOf(interpreter).loader)
			s.add(library)
		}
	}
}
