package command

import (
	"cmp"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"

	"github.com/sched/sched/plugins/internal/hostelf"
	"github.com/sched/sched/plugins/internal/memo"
	"github.com/sched/sched/protocol/schedv1"
)

func isELF(path string) bool {
	file, whole, _ := memo.Open(path)
	if file == nil {
		return false
	}
	defer file.Close()
	var magic [len(elf.ELFMAG)]byte
	_, _ = whole.ReadAt(magic[:], 0)
	return string(magic[:]) == elf.ELFMAG
}

// linkage is empty for a file that cannot be read. Whoever inspects it says why.
type linkage struct {
	loader          string
	needed, runPath []string
}

func linkageOf(path string) (l linkage) {
	file, whole, _ := memo.Open(path)
	if file == nil {
		return l
	}
	defer file.Close()
	if f, err := hostelf.Open(whole); err == nil {
		l.loader, _ = f.Interpreter()
		l.needed, _ = f.Dynamic(elf.DT_NEEDED)
		runPath, _ := f.RunPath()
		l.runPath = hostelf.Expand(runPath, path)
	}
	return l
}

// addProgram takes in a program, and the libraries that it finds through its own run path or the job's library path.
func (s *search) addProgram(path, name, doubt string) {
	if !s.add(&schedv1.Binary{Path: path, Name: name, Doubt: doubt}) || !s.cards {
		return
	}
	l := linkageOf(path)
	for _, library := range l.needed {
		for _, folder := range slices.Concat(s.folders("LD_LIBRARY_PATH"), l.runPath) {
			found := s.inFolder(filepath.Join(folder, library))
			if _, err := os.Stat(found); err == nil {
				s.addProgram(found, library, cmp.Or(doubt, name+" links to it, but may never call its device code"))
				break
			}
		}
	}
}
