package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/protocol/schedv1"
)

func makeHome(t *testing.T) string {
	root, program := t.TempDir(), string(testkit.ELF{}.Bytes())
	const torch = "/site-packages/torch/lib/libtorch_cuda.so"
	for name, text := range map[string]string{
		"conda/bin/python3.12": program, "conda/lib/python3.12" + torch: "", "conda/bin/mpirun": program,
		"conda/lib/python3.12/site-packages/jax_plugins/xla_cuda12/xla_cuda_plugin.so": "",

		"venv/pyvenv.cfg": "include-system-site-packages = false\n", "venv/lib/python3.12" + torch: "",
		"venv/bin/torchrun":           "#!" + root + "/venv/bin/python\nimport torch\n",
		"venv/bin/accelerate":         "#!/bin/sh\n'''exec' \"" + root + "/venv/bin/python\" \"$0\" \"$@\"\n' '''\n",
		"venv/bin/black":              "#!" + root + "/venv/bin/python\nimport black\n",
		"open/pyvenv.cfg":             "home = " + root + "/conda/bin\ninclude-system-site-packages = true\n",
		"user/lib/python3.12" + torch: "",
		"cpu/torch/__init__.py":       "",

		"job/train.py": "#!/usr/bin/env python\nimport torch\n", "job/plain.py": "import os\n", "job/pkg/__main__.py": "import torch\n",
		"job/run.sh": "#!/bin/sh\n. ../conda/bin/activate\n./app && python train.py\n", "job/app": program,
		"job/linked":      string(testkit.ELF{RunPath: "$ORIGIN/lib", Needed: []string{"libk.so", "libc.so.6"}}.Bytes()),
		"job/lib/libk.so": string(testkit.ELF{RunPath: "$ORIGIN", Needed: []string{"libk.so"}}.Bytes()),
	} {
		testkit.Write(t, filepath.Join(root, name), text)
	}
	for _, env := range []string{"conda", "venv", "open"} {
		bin := filepath.Join(root, env, "bin")
		if os.MkdirAll(bin, 0o755) != nil || os.Symlink(root+"/conda/bin/python3.12", bin+"/python") != nil {
			t.Fatal("cannot link the interpreter of", env)
		}
	}
	t.Setenv("HOME", root)
	return root
}

// summary gives the programs by name and the frameworks by environment, with a question mark for a doubt.
func summary(root string, binaries []*schedv1.Binary) string {
	var words []string
	for _, b := range binaries {
		word := filepath.Base(b.GetPath())
		if env, _, _ := strings.Cut(strings.TrimPrefix(b.GetPath(), root+"/"), "/"); strings.Contains(b.GetPath(), "site-packages") {
			word = env + ":" + strings.Split(b.GetName(), "/")[0]
		}
		if b.GetDoubt() != "" {
			word += "?"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestBinaries(t *testing.T) {
	root := makeHome(t)
	const sure, unsure = "python venv:torch", "python venv:torch?"
	for _, c := range []struct{ command, want string }{
		{"./app --n 3", "app"},
		{"./linked", "linked libk.so?"},
		{"./missing", "venv:torch?"},
		{"env A=1 nice ./app", "app"},
		{`sh -c './app "a;b" $RANK > log 2>&1'`, "app"},
		{"sh -c './app || true'", "app? venv:torch?"},
		{"mpirun -n 2 ./app", "mpirun app? venv:torch?"},
		{"./run.sh", "app? conda:torch? conda:jax_plugins?"},

		{"python train.py", sure},
		{"python -uB -X dev -Wignore train.py -c x", sure},
		{"python -m pkg", sure},
		{"python -c 'import torch; torch.ones(1)'", sure},
		{"python -m torch.distributed.run --nnodes 2 train.py", sure},
		{"sh -c 'OMP_NUM_THREADS=$N exec python train.py\n'", sure},
		{"./train.py", sure},
		{"torchrun --nproc-per-node 2 train.py", sure},
		{"torchrun -m pkg", sure},
		{"accelerate launch train.py", sure},

		{"python", unsure},
		{"python plain.py train.py", unsure},
		{"python missing.py", unsure},
		{"python -S train.py", unsure},
		{"python -m pytest train.py", unsure},
		{"torchrun plain.py", unsure},
		{"torchrun --no-python ./app train.py", unsure},
		{"black train.py", unsure},
		{"sh -c 'pip install -U torch && python train.py'", "venv:torch?"},
		{"sh -c 'PYTHONPATH=$HOME/x python train.py'", "venv:torch?"},

		{"../conda/bin/python train.py", "python conda:torch conda:jax_plugins?"},
		{"../conda/bin/python -c 'import jax.numpy'", "python conda:torch? conda:jax_plugins"},
		{"../open/bin/python train.py", "python conda:torch conda:jax_plugins?"},
		{"env PYTHONUSERBASE=" + root + "/user ../conda/bin/python train.py", "python user:torch conda:jax_plugins?"},
		{"env PYTHONUSERBASE=" + root + "/user python train.py", sure},
		{"env PYTHONPATH=../cpu python train.py", "python"},
	} {
		words, _ := shellquote.Split(c.command)
		spec := &schedv1.JobSpec{Command: words, GpuMilli: 1000, Env: map[string]string{"PATH": root + "/venv/bin:" + root + "/conda/bin"}}
		if got := summary(root, Binaries(spec, root+"/job")); got != c.want {
			t.Errorf("%s: got %q, want %q", c.command, got, c.want)
		}
	}
}

func TestWhatIsLeftOut(t *testing.T) {
	root := makeHome(t)
	python := root + "/conda/bin/python"
	for want, spec := range map[string]*schedv1.JobSpec{
		"python conda:torch": {Command: []string{python, "train.py"}},
		"":                   {Command: []string{python, "train.py"}, GpuMilli: 1000, Image: "torch.sif"},
		"app":                {Command: []string{"./app"}, GpuMilli: 1000, Image: "cuda.sif"},
	} {
		if got := summary(root, Binaries(spec, root+"/job")); got != want {
			t.Errorf("%v: got %q, want %q", spec, got, want)
		}
	}
}

func TestTheSystemsProgramsSayNothingOfTheNodes(t *testing.T) {
	root := makeHome(t)
	for program, want := range map[string]bool{"ls": true, "./app": false} {
		spec := &schedv1.JobSpec{Command: []string{"env", "LD_LIBRARY_PATH=lib:/x", "LD_PRELOAD=/y/libcuda.so.1", program}}
		found := Binaries(spec, root+"/job")
		if len(found) != 1 || found[0].GetDevicesOnly() != want || strings.Join(found[0].GetLibraryPath(), ":") != "/y:"+root+"/job/lib:/x" {
			t.Errorf("%s: %v", program, found)
		}
	}
}
