package python

import (
	"path/filepath"
	"slices"
	"strings"
)

const maxFollowed = 64

// Imports gathers the packages that a program is sure to import.
type Imports struct {
	// Own lists the folders of the program's own modules, whose imports are followed.
	Own []string

	found, read map[string]bool
	movesPath   bool
}

// Has leaves out what is imported after a change to sys.path, since that may be another copy.
func (im *Imports) Has(module string) bool { return im.found[module] }

// Module takes in a module by its dotted name, as an import does.
func (im *Imports) Module(name string) {
	top, _, _ := strings.Cut(name, ".")
	for _, folder := range im.Own {
		if im.beneath(folder, name) {
			return
		}
	}
	if im.found == nil {
		im.found = map[string]bool{}
	}
	im.found[top] = im.found[top] || !im.movesPath
}

// beneath reads a module and the packages on the way to it, and reports whether it met any.
func (im *Imports) beneath(folder, name string) (met bool) {
	for part := range strings.SplitSeq(name, ".") {
		folder = filepath.Join(folder, part)
		if im.File(filepath.Join(folder, "__init__.py")) {
			met = true
		} else if im.File(folder + ".py") {
			return true
		}
	}
	return met
}

// File takes in a script, and reports whether it exists.
func (im *Imports) File(path string) bool {
	if im.read == nil {
		im.read = map[string]bool{}
	}
	if im.read[path] {
		return true
	} else if !exists(path) {
		return false
	}
	if len(im.read) < maxFollowed {
		im.read[path] = true
		im.Source(ReadStart(path), filepath.Dir(path))
	}
	return true
}

// Source takes in the imports that no condition, function or try block encloses. Relative ones start from folder.
func (im *Imports) Source(text, folder string) {
	for line := range strings.Lines(logicalLines(text)) {
		im.movesPath = im.movesPath || strings.Contains(line, "sys.path") && !strings.Contains(line, "sys.path.append")
		if line[0] == ' ' || line[0] == '\t' {
			continue
		}
		unconditional, _, _ := strings.Cut(line, ":")
		for statement := range strings.SplitSeq(unconditional, ";") {
			im.statement(strings.Fields(strings.ReplaceAll(statement, ",", " ")), folder)
		}
	}
}

func (im *Imports) statement(words []string, folder string) {
	for as := slices.Index(words, "as"); as >= 0 && as+1 < len(words); as = slices.Index(words, "as") {
		words = slices.Delete(words, as, as+2)
	}
	switch {
	case len(words) > 1 && words[0] == "import":
		for _, name := range words[1:] {
			im.Module(name)
		}
	case len(words) > 3 && words[0] == "from" && words[2] == "import":
		module := strings.TrimLeft(words[1], ".")
		dots := len(words[1]) - len(module)
		for _, name := range words[3:] { // each may be a module too
			if dots == 0 {
				im.Module(module + "." + name)
			} else {
				im.beneath(filepath.Join(folder, strings.Repeat("../", dots-1)), strings.TrimPrefix(module+"."+name, "."))
			}
		}
	}
}

// logicalLines puts each statement on one line, with no comments or brackets, and its strings empty.
func logicalLines(text string) string {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	var out strings.Builder
	for i, depth := 0, 0; i < len(text); i++ {
		switch c := text[i]; c {
		case '#':
			comment, _, _ := strings.Cut(text[i:], "\n")
			i += len(comment) - 1
		case '"', '\'':
			i = stringEnd(text, i)
			out.WriteString(`""`)
		case '\\':
			i++
			out.WriteByte(' ')
		case '(', '[', '{':
			depth++
			out.WriteByte(' ')
		case ')', ']', '}':
			depth = max(depth-1, 0)
			out.WriteByte(' ')
		case '\n':
			if depth > 0 {
				c = ' '
			}
			fallthrough
		default:
			out.WriteByte(c)
		}
	}
	return out.String()
}

// stringEnd gives the index of the last quote of the string that starts at i.
func stringEnd(text string, i int) int {
	quote := text[i : i+1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text[i:], triple) {
		quote = triple
	}
	for i += len(quote); i < len(text) && !strings.HasPrefix(text[i:], quote); i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i + len(quote) - 1
}
