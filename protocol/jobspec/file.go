// Package jobspec reads job files and their flags, and completes and checks
// what a job asks for. docs/job-files.md is the reference of every key.
package jobspec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sched/sched/protocol/schedv1"
)

// File is a job as its author wrote it: a spec without defaults, and what the
// client has yet to gather on the submitter's machine.
type File struct {
	Spec    *schedv1.JobSpec
	Files   []string // to ship, relative to the job file
	PassEnv []string // variables whose values Inherit takes from the submitter
	Path    string   // as given; empty for a job made of flags
}

// New returns an empty job, for Set to fill.
func New() *File { return &File{Spec: &schedv1.JobSpec{}} }

// Load reads the job file at path.
func Load(path string) (*File, error) {
	var text []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: cannot read the job file: %w", path, err)
	}
	return Parse(path, text)
}

// Parse reads the text of the job file called name. It checks each key by
// itself; Complete checks them together, once flags have had their say.
func Parse(name string, text []byte) (*File, error) {
	doc, err := readDocument(name, text)
	if err != nil {
		return nil, err
	}
	f := New()
	f.Path = name
	for i := 0; i < len(doc.root.Content); i += 2 {
		label, value := doc.root.Content[i], doc.root.Content[i+1]
		k, known := keyNamed(label.Value)
		switch {
		case !known:
			err = doc.errorAt(label, unknownKey(label.Value))
		case k.name == "plan":
			f.Spec.Plan, err = doc.valueText(i + 1)
		default:
			err = f.read(doc, k, resolve(value))
		}
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

// Set gives a key the value of its flag. A list grows; any other value is
// replaced. The key may go by its own name or by its flag's.
func (f *File) Set(key, value string) error {
	for _, k := range keys {
		if k.usage == "" || key != k.name && key != k.flag() {
			continue
		}
		flag := "--" + k.flag()
		if err := k.apply(f, setting{text: value, origin: flag}); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		return nil
	}
	return unknownKey(key)
}

func (f *File) read(doc *document, k key, value *yaml.Node) error {
	fail := func(at *yaml.Node, err error) error { return doc.errorAt(at, fmt.Errorf("%s: %w", k.name, err)) }
	items := []*yaml.Node{value}
	switch {
	case k.shape == list && isNull(value):
		return nil
	case k.name == "command" && value.Kind == yaml.SequenceNode:
		if at, err := f.readCommand(value); err != nil {
			return fail(at, err)
		}
		return nil
	case k.name == "env" && value.Kind == yaml.MappingNode:
		if at, err := f.readEnv(value); err != nil {
			return fail(at, err)
		}
		return nil
	case k.shape == list && value.Kind == yaml.SequenceNode:
		items = value.Content
	}
	for _, item := range items {
		text, err := scalar(item)
		if err == nil && isNull(item) {
			err = errNoValue
		}
		if err == nil {
			origin := fmt.Sprintf("%s:%d", doc.name, item.Line)
			err = k.apply(f, setting{text: text, origin: origin, folder: filepath.Dir(doc.name)})
		}
		if err != nil {
			return fail(item, err)
		}
	}
	return nil
}

func (f *File) readCommand(words *yaml.Node) (at *yaml.Node, err error) {
	if len(words.Content) == 0 {
		return words, errNoValue
	}
	for _, item := range words.Content {
		word, err := scalar(item)
		if err != nil {
			return item, err
		}
		f.Spec.Command = append(f.Spec.Command, word)
	}
	return words, checkCommand(f.Spec.Command)
}

func (f *File) readEnv(pairs *yaml.Node) (at *yaml.Node, err error) {
	for i := 0; i < len(pairs.Content); i += 2 {
		name := pairs.Content[i]
		if strings.Contains(name.Value, "=") {
			return name, fmt.Errorf("write %s as NAME: VALUE", quote(name.Value))
		}
		value, err := scalar(pairs.Content[i+1])
		if err != nil {
			return name, fmt.Errorf("%s: %w", name.Value, err)
		}
		if err := f.putEnv(name.Value, value); err != nil {
			return name, err
		}
	}
	return nil, nil
}
