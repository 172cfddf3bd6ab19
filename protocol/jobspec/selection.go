package jobspec

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	nodeKey, modelKey = "node", "model"
	maxSelectors      = 64
	maxNear           = 8
	maxSelectorBytes  = 16 << 10
)

var (
	labelKeyForm   = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)
	labelValueForm = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,62}$`)
)

// Selection chooses nodes by name and label, and cards by model. The zero value allows all.
type Selection struct {
	only, never []selector
}

// selector matches if the key's value fits any of the patterns.
type selector struct {
	key      string
	patterns []string
}

// ParseSelection reads a job's select and exclude: entries such as rack=a,b,
// model=*A100* and node=gpu-0?, or a node's name alone.
func ParseSelection(only, never []string) (s Selection, err error) {
	if s.only, err = parseSelectors(only); err == nil {
		s.never, err = parseSelectors(never)
	}
	return s, err
}

// parseSelectors gives one selector for each key.
func parseSelectors(entries []string) (selectors []selector, err error) {
	err = each(entries, maxSelectors, func(entry string) error {
		if err := checkLine(entry, maxSelectorBytes); err != nil {
			return err
		}
		key, values, keyed := strings.Cut(entry, "=")
		if key = strings.ToLower(strings.TrimSpace(key)); !keyed {
			key, values = nodeKey, entry
		}
		patterns := strings.Split(values, ",")
		for i, pattern := range patterns {
			if patterns[i] = strings.TrimSpace(pattern); patterns[i] == "" || strings.ContainsAny(pattern, "=[]") || !labelKeyForm.MatchString(key) {
				return fmt.Errorf("%s is not a choice such as gpu-07, node=gpu-0?, model=*A100* or rack=a,b; only * and ? are wildcards", quote(entry))
			}
		}
		if i := slices.IndexFunc(selectors, func(s selector) bool { return s.key == key }); i >= 0 {
			selectors[i].patterns = append(selectors[i].patterns, patterns...)
		} else {
			selectors = append(selectors, selector{key, patterns})
		}
		return nil
	})
	return selectors, err
}

func checkSelectors(entries ...string) error {
	_, err := parseSelectors(entries)
	return err
}

func checkSelector(entry string) error { return checkSelectors(entry) }

// AllowsNode judges a node by all but the model of its cards.
func (s Selection) AllowsNode(name string, labels map[string]string) bool {
	return s.allows(false, func(key string) string {
		if key == nodeKey {
			return name
		}
		return labels[key]
	})
}

// AllowsModel judges a card.
func (s Selection) AllowsModel(model string) bool {
	return s.allows(true, func(string) string { return model })
}

func selectsModels(s *spec) bool {
	only, _ := parseSelectors(s.Select) // checked with the other keys
	return slices.ContainsFunc(only, func(s selector) bool { return s.key == modelKey })
}

func (s Selection) allows(model bool, valueOf func(key string) string) bool {
	for _, only := range s.only {
		if (only.key == modelKey) == model && !only.matches(valueOf(only.key)) {
			return false
		}
	}
	for _, never := range s.never {
		if (never.key == modelKey) == model && never.matches(valueOf(never.key)) {
			return false
		}
	}
	return true
}

func (s selector) matches(value string) bool {
	return value != "" && slices.ContainsFunc(s.patterns, func(pattern string) bool {
		if !strings.ContainsAny(pattern, "*?") {
			return strings.EqualFold(pattern, value)
		}
		return glob([]rune(pattern), []rune(value))
	})
}

// glob ignores case. Unlike path.Match it gives no meaning to / and \, which models' names may hold.
func glob(pattern, text []rune) bool {
	p, t, star, resume := 0, 0, -1, 0
	for t < len(text) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume, p = p, t, p+1
		case p < len(pattern) && (pattern[p] == '?' || unicode.ToLower(pattern[p]) == unicode.ToLower(text[t])):
			p, t = p+1, t+1
		case star >= 0:
			resume++
			p, t = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(string(pattern[p:]), "*") == ""
}

// String words the selection. Selections that differ have different words.
func (s Selection) String() string {
	var parts []string
	for _, only := range s.only {
		parts = append(parts, only.key+"="+strings.Join(only.patterns, ","))
	}
	for _, never := range s.never {
		parts = append(parts, never.key+"!="+strings.Join(never.patterns, ","))
	}
	return strings.Join(parts, " and ")
}

func checkLabelKey(key string) error {
	if key == nodeKey || key == modelKey {
		return fmt.Errorf("%s cannot be a label, since select gives it a meaning of its own", quote(key))
	} else if !labelKeyForm.MatchString(key) {
		return fmt.Errorf("%s is not a label's name, such as rack: up to 63 lower-case letters, digits, dots and dashes", quote(key))
	}
	return nil
}

func checkSame(key string) error {
	if key == "" {
		return nil
	}
	return checkLabelKey(key)
}

// CheckNodeLabel checks a label that an admin gives a node. An empty value stands for none.
func CheckNodeLabel(key, value string) error {
	if value != "" && !labelValueForm.MatchString(value) {
		return fmt.Errorf("%s is not a label's value: up to 63 letters, digits, dots, dashes and underscores", quote(value))
	}
	return checkLabelKey(key)
}

// CheckName checks the name of a queue, or of a maintenance window.
func CheckName(name string) error { return checkLabel(name) }
