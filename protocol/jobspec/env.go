package jobspec

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// activeEnvironment is what it takes to find the submitter's programs,
// libraries and Python packages.
var activeEnvironment = []string{
	"PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV",
	"PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYENV_ROOT", "PYENV_VERSION",
}

// placement matches the variables that describe where the submitter's own
// shell runs. In a task they would give frameworks the wrong ranks or cards.
var placement = regexp.MustCompile(`^((SLURM|PET|OMPI|PMI|PMIX|TORCHELASTIC)_.*|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(CUDA|HIP|ROCR)_VISIBLE_DEVICES)$`)

// Inherit adds the submitter's variables to the spec, given as os.Environ
// gives them: those of PassEnv and, unless the job has an image or a plan,
// PATH and the active Python environment. The job's own values win.
func (f *File) Inherit(environ []string) error {
	theirs := make(map[string]string, len(environ))
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		theirs[name] = value
	}
	names := f.PassEnv
	if f.Spec.Image == "" && f.Spec.Plan == "" {
		names = slices.Concat(names, activeEnvironment)
	}
	for i, name := range names {
		if _, own := f.Spec.Env[name]; own {
			continue
		}
		value, set := theirs[name]
		err := checkPassable(name)
		switch {
		case err != nil:
		case set:
			err = f.putEnv(name, value)
		case i < len(f.PassEnv):
			err = fmt.Errorf("%s is to be passed to the job, but is not set; export it, or give it a value with --env %[1]s=VALUE", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *File) putEnv(name, value string) error {
	if err := checkVariable(name, value); err != nil {
		return err
	}
	if f.Spec.Env == nil {
		f.Spec.Env = map[string]string{}
	}
	f.Spec.Env[name] = value
	return nil
}

func setEnv(f *File, s setting) error {
	name, value, given := strings.Cut(s.text, "=")
	if given {
		return f.putEnv(name, value)
	}
	delete(f.Spec.Env, name) // the later setting wins, as it does with a value
	return setPassEnv(f, s)
}

func setPassEnv(f *File, s setting) error {
	if err := checkPassable(s.text); err != nil {
		return err
	}
	f.PassEnv = append(f.PassEnv, s.text)
	return nil
}

func checkPassable(name string) error {
	if placement.MatchString(name) {
		return fmt.Errorf("%s cannot be passed: yours describes this shell, and would mislead the job about its ranks or cards", clip(name))
	}
	return checkVariable(name, "")
}
