package jobspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 1 << 20
	maxDepth     = 32
	maxValues    = 100_000 // with aliases expanded, as is maxFileBytes
)

var (
	errNoValue = errors.New("no value is given; give one, or remove the key")
	errTooDeep = fmt.Errorf("lists and keys nest more than %d deep", maxDepth)

	newlines    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	jsonEscape  = regexp.MustCompile(`(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w|\\.`)
	documentEnd = regexp.MustCompile(`\n(---|\.\.\.)(\s|$)`)
)

// document is a job file's YAML, within the limits and free of repeated keys.
// Its scalars are never resolved to types, so they stay as they were typed.
type document struct {
	name string
	text string
	root *yaml.Node // a mapping

	values, bytes int // counted by audit
}

func readDocument(name string, raw []byte) (*document, error) {
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("%s: a job file holds at most %s; is this the right file?", name, FormatBytes(maxFileBytes))
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save the file as UTF-8", name, err)
	}
	d := &document{name: name, text: newlines.Replace(string(decoded))}
	if at := strings.IndexFunc(d.text, notText); at >= 0 {
		return nil, fmt.Errorf("%s:%d: this line is not plain text in UTF-8; save the file as UTF-8, without control characters",
			name, 1+strings.Count(d.text[:at], "\n"))
	}
	if json.Valid(decoded) {
		d.text = jsonEscape.ReplaceAllStringFunc(d.text, yamlEscape)
	}
	roots, err := parseYAML(d.text)
	switch {
	case err != nil:
		return nil, d.syntaxError(err)
	case len(roots) == 0:
		return nil, fmt.Errorf("%s: the job file is empty; it needs a command or a plan", name)
	case len(roots) > 1:
		return nil, d.errorAt(roots[1], errors.New("a second document starts here; a job file holds one job"))
	case roots[0].Kind != yaml.MappingNode:
		return nil, d.errorAt(roots[0], errors.New(`a job file is made of "key: value" lines, such as "command: [python, train.py]"`))
	}
	d.root = roots[0]
	return d, d.audit(d.root, 0)
}

// notText finds bad encodings and control characters, and the exotic line
// breaks that YAML counts but editors do not.
func notText(r rune) bool {
	return r == utf8.RuneError || r < ' ' && r != '\n' && r != '\t' || r >= 0x7f && r < 0xa0 || r == '\u2028' || r == '\u2029'
}

// yamlEscape rewrites the one escape of JSON that YAML lacks: a surrogate pair.
func yamlEscape(escape string) string {
	var character string
	if len(escape) == 2 || json.Unmarshal([]byte(`"`+escape+`"`), &character) != nil {
		return escape
	}
	return fmt.Sprintf(`\U%08X`, []rune(character)[0])
}

// parseYAML returns the first two documents that are not empty.
func parseYAML(text string) (roots []*yaml.Node, err error) {
	limits := loaderlimits.New(loaderlimits.DepthFunc(func(depth int, _ *yaml.DepthContext) error {
		if depth > maxDepth {
			return errTooDeep
		}
		return nil
	}))
	loader, err := yaml.NewLoader(strings.NewReader(text), yaml.WithPlugin(limits))
	for err == nil && len(roots) < 2 {
		var doc yaml.Node
		if err = loader.Load(&doc); err == nil && len(doc.Content) == 1 && !isNull(doc.Content[0]) {
			roots = append(roots, doc.Content[0])
		}
	}
	if errors.Is(err, io.EOF) {
		return roots, nil
	}
	return roots, err
}

func (d *document) errorAt(n *yaml.Node, err error) error {
	return fmt.Errorf("%s:%d: %w", d.name, n.Line, err)
}

func (d *document) syntaxError(err error) error {
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML: %w", d.name, err)
	}
	lines := strings.Split(strings.TrimRight(d.text, "\n"), "\n")
	number := min(max(cause.Mark.Line, 1), len(lines))
	line, message := lines[number-1], cause.Message
	if start := cause.ContextMark.Line; start > 0 && start < number {
		message += fmt.Sprintf(" (%s from line %d)", cause.ContextMsg, start)
	}
	switch indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]; {
	case strings.Contains(cause.Message, errTooDeep.Error()):
		return fmt.Errorf("%s:%d: %w", d.name, number, errTooDeep)
	case strings.Contains(indent, "\t"):
		message = "this line is indented with a tab; use spaces"
	case strings.HasPrefix(line, "```"):
		message = "this line is a Markdown fence; remove it"
	case strings.Contains(line+lines[max(number-2, 0)], "\u00a0"):
		message += "; there is a no-break space on this line or the one before, so type their spaces again"
	case strings.ContainsAny(line, "{*") || strings.Count(line, ": ") > 1:
		message += `; put quotes around a value that holds "{", "*" or ": "`
	}
	return fmt.Errorf("%s:%d: not valid YAML: %s", d.name, number, message)
}

// audit walks the tree as a reader would, through aliases, and stops at the
// first limit, tag or repeated key.
func (d *document) audit(at *yaml.Node, depth int) error {
	n := resolve(at)
	d.values++
	d.bytes += len(n.Value)
	switch {
	case depth > maxDepth:
		return d.errorAt(at, errTooDeep)
	case d.values > maxValues || d.bytes > maxFileBytes:
		return d.errorAt(at, fmt.Errorf("with its aliases expanded, the file holds more than %d values or %s", maxValues, FormatBytes(maxFileBytes)))
	case n.Tag == "!" || n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		return d.errorAt(at, fmt.Errorf(`YAML takes %s for a tag; put quotes around a value that starts with "!"`, quote(n.Tag)))
	}
	seen := map[string]int{}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			if child.Kind != yaml.ScalarNode {
				return d.errorAt(child, errors.New(`a key must be a word; put quotes around a value that starts with "{"`))
			}
			if first, repeated := seen[child.Value]; repeated {
				return d.errorAt(child, fmt.Errorf("key %s is given twice, first on line %d", quote(child.Value), first))
			}
			seen[child.Value] = child.Line
		}
		if err := d.audit(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// valueText cuts the root's i-th child out of the file, as a document of its
// own in which everything keeps its line and column.
func (d *document) valueText(i int) (string, error) {
	label, value := d.root.Content[i-1], d.root.Content[i]
	if value.Kind != yaml.MappingNode || len(value.Content) == 0 {
		return "", d.errorAt(label, fmt.Errorf(`%s: expected "key: value" lines beneath it`, label.Value))
	}
	start, end := d.offset(value), len(d.text)
	if i+1 < len(d.root.Content) {
		end = max(start, d.offset(d.root.Content[i+1]))
	} else if marker := documentEnd.FindStringIndex(d.text[start:]); marker != nil {
		end = start + marker[0] + 1
	}
	text := strings.Repeat("\n", value.Line-1) + strings.Repeat(" ", value.Column-1) + d.text[start:end]
	// Nodes do not say where they end. Within braces, as in JSON, the cut also
	// holds the root's own comma or brace: back up until the value stands alone.
	for range 8 {
		if roots, err := parseYAML(text); err == nil && len(roots) == 1 {
			return text, nil
		}
		text = text[:strings.LastIndexByte(text[:max(len(text)-1, 0)], '}')+1]
		if d.root.Style&yaml.FlowStyle == 0 {
			break
		}
	}
	return "", d.errorAt(label, fmt.Errorf("%s: it must stand by itself, with no alias of an anchor outside it", label.Value))
}

// offset finds the byte at which n starts. Columns count characters.
func (d *document) offset(n *yaml.Node) int {
	line, column := 1, 1
	for at, r := range d.text {
		if line == n.Line && column == n.Column {
			return at
		}
		if column++; r == '\n' {
			line, column = line+1, 1
		}
	}
	return len(d.text)
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// scalar returns a single value as it was typed.
func scalar(n *yaml.Node) (string, error) {
	n = resolve(n)
	switch {
	case n.Kind == yaml.ScalarNode:
		return n.Value, nil
	case n.Kind == yaml.SequenceNode:
		return "", errors.New(`expected one value, not a list; put quotes around text that starts with "["`)
	case n.Style&yaml.FlowStyle != 0 && len(n.Content) == 2 && isNull(n.Content[1]) && n.Content[1].Value == "":
		// To YAML, a placeholder without quotes is a key that has no value.
		return "{" + n.Content[0].Value + "}", nil
	}
	return "", errors.New(`expected one value, not "key: value"; put quotes around text that holds ": "`)
}
