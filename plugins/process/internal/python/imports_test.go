package python

import (
	"path/filepath"
	"testing"

	"github.com/sched/sched/plugins/internal/testkit"
)

func TestImports(t *testing.T) {
	own := t.TempDir()
	for name, text := range map[string]string{
		"model.py": "import model\nimport torch", "lazy.py": "def f():\n  import torch", "pkg/__init__.py": "",
		"pkg/net.py": "from .layers import Block", "pkg/layers.py": "\uFEFFfrom torch import nn", "pkg/sub/up.py": "from .. import net",
	} {
		testkit.Write(t, filepath.Join(own, name), text)
	}
	for source, want := range map[string]bool{
		"import torch":                                    true,
		"import os, torch.nn as nn":                       true,
		"import os; import torch; x: int = 1":             true,
		"from torch.nn import (\n  Linear,  # it's\n)":    true,
		"import os, \\\r\n  torch\r\n":                    true,
		"# don't\ns = 'a\\'#'\nimport torch":              true,
		"import sys\nsys.path.append('..')\nimport torch": true,
		"import torch\nsys.path.insert(0, '..')":          true,
		"from model import Net":                           true,
		"from pkg import net":                             true,
		"import pkg.sub.up":                               true,

		"import pkg, lazy":                              false,
		"import torchvision":                            false,
		"import numpy as torch":                         false,
		"from numpy import torch":                       false,
		"# import torch":                                false,
		"'''\nimport torch\n'''":                        false,
		`x = """a"b` + "\nimport torch\n" + `"""`:       false,
		"try:\n\timport torch\nexcept: pass":            false,
		"if gpu: import os; import torch":               false,
		"if gpu(\n): x = 1; import torch":               false,
		"sys.path.insert(0, 'vendor')\nimport torch":    false,
		"s = 'never closed\\":                           false,
		"from . import\nfrom\nimport\nimport torch_xla": false,
	} {
		im := &Imports{Own: []string{own}}
		if im.Source(source, own); im.Has("torch") != want {
			t.Errorf("%q: got %v", source, !want)
		}
	}
}
