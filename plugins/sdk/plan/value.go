package plan

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"
)

const (
	maxTextBytes = 4 << 20
	maxValues    = 1 << 20 // once aliases are expanded
	maxDepth     = 32
)

// Value is a piece of a plan's text that knows its key and its line. A nil Value
// stands for a key that was left out: reading it changes nothing, and is no error.
type Value struct {
	source string
	line   int
	key    string
	kind   yaml.Kind // 0 for null
	text   string
	items  []*Value // of a list or a mapping
}

// Place is where the value stands, as in "job.yaml:12".
func (v *Value) Place() string { return fmt.Sprintf("%s:%d", v.source, v.line) }

// Errorf makes an error that starts with the value's place.
func (v *Value) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", v.Place(), fmt.Errorf(format, args...))
}

func (v *Value) mustBe(what string) error {
	found := map[yaml.Kind]string{0: "empty", yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}[v.kind]
	if v.kind == yaml.ScalarNode {
		found = fmt.Sprintf("%.60q", v.text)
	}
	return v.Errorf("%s is %s; it must be %s", v.key, found, what)
}

// Text reads a scalar as it was typed. With choices, it must be one of them.
func (v *Value) Text(into *string, choices ...string) error {
	switch {
	case v == nil:
		return nil
	case len(choices) > 0 && !slices.Contains(choices, v.text):
		return v.mustBe(oneOf(choices))
	case v.text == "":
		return v.mustBe("text")
	}
	*into = v.text
	return nil
}

// Uint reads a whole number within bounds, in decimal or after 0x.
func (v *Value) Uint(into *uint64, least, most uint64) error {
	if v == nil {
		return nil
	}
	n, negative, err := parseInteger(v.text)
	if err != nil || negative || n < least || n > most {
		return v.mustBe(fmt.Sprintf("a whole number from %d to %d", least, most))
	}
	*into = n
	return nil
}

// parseInteger reads 010 as ten, as YAML 1.2 does.
func parseInteger(text string) (magnitude uint64, negative bool, err error) {
	digits, negative := strings.CutPrefix(strings.TrimPrefix(strings.ReplaceAll(text, "_", ""), "+"), "-")
	base := 10
	if hex, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = hex, 16
	}
	magnitude, err = strconv.ParseUint(digits, base, 64)
	return magnitude, negative && magnitude > 0, err
}

func (v *Value) flag(into *bool) error {
	if v == nil {
		return nil
	}
	switch strings.ToLower(v.text) {
	case "true", "yes", "on", "1":
		*into = true
	case "false", "no", "off", "0":
		*into = false
	default:
		return v.mustBe("true or false")
	}
	return nil
}

// List reads a list. Any other value counts as a list of itself alone.
func (v *Value) List() []*Value {
	switch {
	case v == nil:
		return nil
	case v.kind == yaml.SequenceNode:
		return v.items
	}
	return []*Value{v}
}

// Fields reads a mapping, and refuses a key that is not among the known ones.
func (v *Value) Fields(known ...string) (map[string]*Value, error) {
	if v == nil {
		return nil, nil
	}
	if v.kind != yaml.MappingNode {
		return nil, v.mustBe("a mapping with keys among " + strings.Join(known, ", "))
	}
	fields := make(map[string]*Value, len(v.items))
	for _, item := range v.items {
		if !slices.Contains(known, item.key) {
			return nil, item.Errorf("unknown key %.60q; %s", item.key, suggest(item.key, known))
		}
		fields[item.key] = item
	}
	return fields, nil
}

func suggest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), 60)])
	distance := func(name string) int { return levenshtein.ComputeDistance(word, name[:min(len(name), 60)]) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= (max(len(word), len(nearest))+1)/2 || len(known) > 20 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "it must be " + oneOf(known)
}

func oneOf(choices []string) string {
	if len(choices) == 1 {
		return choices[0]
	}
	return "one of " + strings.Join(choices, ", ")
}

func parseText(source, text string) (*Value, error) {
	if len(text) > maxTextBytes {
		return nil, fmt.Errorf("%s: the plan has %d bytes; the limit is %d", source, len(text), maxTextBytes)
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		if load, ok := errors.AsType[*yaml.LoadError](err); ok {
			return nil, fmt.Errorf("%s:%d: %s", source, load.Mark.Line, load.Message)
		}
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if len(document.Content) == 0 {
		return nil, fmt.Errorf("%s: this backend needs a plan, with buffers and launches", source)
	}
	e := expander{source: source}
	return e.expand(document.Content[0], "plan", 0)
}

// expander copies YAML's nodes into values, with aliases and merge keys resolved.
type expander struct {
	source        string
	values, bytes int
}

func (e *expander) expand(n *yaml.Node, key string, depth int) (*Value, error) {
	v := &Value{source: e.source, line: n.Line, key: key}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	e.values, e.bytes = e.values+1, e.bytes+len(n.Value)
	if e.values > maxValues || e.bytes > maxTextBytes || depth > maxDepth {
		return nil, v.Errorf("the plan is too large: with aliases expanded, the limits are %d values, %d bytes and %d levels", maxValues, maxTextBytes, maxDepth)
	}
	switch v.kind = n.Kind; {
	case n.Kind == yaml.MappingNode:
		return v, e.expandMapping(v, n.Content, depth+1)
	case n.Kind == yaml.SequenceNode:
		for _, child := range n.Content {
			item, err := e.expand(child, "an item of "+key, depth+1)
			if err != nil {
				return nil, err
			}
			v.items = append(v.items, item)
		}
	case n.ShortTag() == "!!null":
		v.kind = 0
	default:
		v.text = n.Value
	}
	return v, nil
}

func (e *expander) expandMapping(v *Value, content []*yaml.Node, depth int) error {
	var merged []*Value
	lines := map[string]int{}
	for pair := range slices.Chunk(content, 2) {
		key, err := e.expand(pair[0], "a key", depth)
		if err != nil {
			return err
		} else if key.text == "" {
			return key.mustBe("a name; put a path that starts with {rank} in quotes")
		} else if first, twice := lines[key.text]; twice {
			return key.Errorf("the key %.60q is given twice; the first is on line %d", key.text, first)
		}
		item, err := e.expand(pair[1], key.text, depth)
		if err != nil {
			return err
		}
		lines[key.text], item.line = key.line, key.line
		if pair[0].ShortTag() == "!!merge" {
			merged = item.List()
		} else {
			v.items = append(v.items, item)
		}
	}
	for _, other := range merged {
		if other.kind != yaml.MappingNode {
			return other.mustBe("a mapping")
		}
		for _, item := range other.items {
			if _, given := lines[item.key]; !given {
				lines[item.key], v.items = item.line, append(v.items, item)
			}
		}
	}
	return nil
}

// writer prints values in flow style, each on the line that it came from, so
// that a message from a node still names the job file's line.
type writer struct {
	strings.Builder
	line int
}

var plainScalar = regexp.MustCompile(`^[\w./][\w./+-]*$`)

func (w *writer) scalar(text string) {
	if !plainScalar.MatchString(text) || strings.EqualFold(text, "null") {
		text = strconv.Quote(text)
	}
	w.WriteString(text)
}

func (w *writer) value(v *Value, withKey bool) {
	for ; w.line < v.line; w.line++ {
		w.WriteString("\n ")
	}
	if withKey {
		w.scalar(v.key)
		w.WriteString(": ")
	}
	switch v.kind {
	case 0:
		w.WriteString("null")
	case yaml.ScalarNode:
		w.scalar(v.text)
	default:
		brackets := map[yaml.Kind]string{yaml.SequenceNode: "[]", yaml.MappingNode: "{}"}[v.kind]
		w.WriteByte(brackets[0])
		for i, item := range v.items {
			if i > 0 {
				w.WriteString(", ")
			}
			w.value(item, v.kind == yaml.MappingNode)
		}
		w.WriteByte(brackets[1])
	}
}
