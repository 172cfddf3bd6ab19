package archive

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// rule is one line of a .gitignore file.
type rule struct {
	base       string // the file's folder, ending in a slash
	glob       string
	anchored   bool // glob is for the path from base, not for the last name alone
	negated    bool
	folderOnly bool
}

// rules are in rising order of precedence. They judge one path, and rely on
// the walk not to enter a folder that they exclude.
type rules []rule

// Braces mean nothing to git.
var literalBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, `{`, `\{`, `}`, `\}`)

// with adds the rules of folder's own .gitignore.
func (rs rules) with(folder string) (rules, error) {
	name := filepath.Join(folder, ".gitignore")
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return rs, nil
	}
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	rs = slices.Clip(rs)
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		glob := strings.TrimRight(line, " ")
		if glob == "" || glob[0] == '#' {
			continue
		}
		if strings.HasSuffix(glob, `\`) && glob != line {
			glob += " "
		}
		r := rule{base: strings.TrimSuffix(folder, "/") + "/"}
		glob, r.negated = strings.CutPrefix(glob, "!")
		glob, r.folderOnly = strings.CutSuffix(glob, "/")
		r.anchored = strings.Contains(glob, "/")
		if strings.HasSuffix(glob, "/**") {
			glob += "/*" // for git, what is inside and not the folder itself
		}
		r.glob = literalBraces.Replace(strings.TrimPrefix(glob, "/"))
		if doublestar.ValidatePattern(r.glob) {
			rs = append(rs, r)
		}
	}
	return rs, nil
}

func (rs rules) exclude(path string, isFolder bool) bool {
	last := filepath.Base(path)
	for _, r := range slices.Backward(rs) {
		subject := last
		if r.anchored {
			subject = strings.TrimPrefix(path, r.base)
		}
		if (isFolder || !r.folderOnly) && doublestar.MatchUnvalidated(r.glob, subject) {
			return !r.negated
		}
	}
	return false
}

// rulesAbove gathers the rules that reach folder from the folders above it in
// its repository or, outside any, from top down. Rules that exclude folder
// itself are dropped, with all above them, because it was asked for outright.
func rulesAbove(folder, top string) (rs rules, err error) {
	chain := []string{folder}
	for !isRepository(chain[0]) {
		parent := filepath.Dir(chain[0])
		if parent == chain[0] {
			chain = chain[slices.Index(chain, top):]
			break
		}
		chain = slices.Insert(chain, 0, parent)
	}
	for i, child := range chain[1:] {
		if rs, err = rs.with(chain[i]); err != nil {
			return nil, err
		}
		if rs.exclude(child, true) {
			rs = nil
		}
	}
	return rs, nil
}

func isRepository(folder string) bool {
	_, err := os.Lstat(filepath.Join(folder, ".git"))
	return err == nil
}
