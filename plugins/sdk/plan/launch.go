package plan

import (
	"cmp"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sched/sched/plugins/sdk/plan/internal/npy"
)

// Launch is one run of a kernel.
type Launch struct {
	At *Value
	// Kernel names one of the dialect's kernels, and With holds its settings.
	Kernel string
	With   *Value
	// Otherwise CodeKey is one of the dialect's code keys, and Code has the files
	// named under it: the same kernel, built for one kind of card each.
	CodeKey string
	Code    []Code
	Entry   string

	// Grid counts blocks, and Block threads. They are zero if left out, which only a dialect's kernel allows.
	Grid, Block [3]uint32
	// SharedBytes is each block's shared memory, beyond what the kernel declares.
	SharedBytes uint32
	Args        []Arg
}

// Arg is a kernel's argument: a buffer's address, or else the little-endian bytes of a number or a struct.
type Arg struct {
	At     *Value
	Buffer *Buffer
	Scalar []byte
}

// Code is a file of code.
type Code struct {
	At     *Value
	Path   string
	folder folder
}

// Read returns the file's contents, and refuses a file of more than limit bytes.
func (c Code) Read(limit int64) ([]byte, error) {
	f, size, err := c.folder.open(c.Path)
	if err != nil {
		return nil, c.At.Errorf("%w", err)
	}
	defer f.Close()
	if size > limit {
		return nil, c.At.Errorf("%s has %d bytes; the limit is %d", c.Path, size, limit)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, c.At.Errorf("%s: %w", c.Path, err)
	}
	return data, nil
}

func (p *Plan) readLaunch(v *Value, d Dialect, buffers map[string]*Buffer) (*Launch, error) {
	sources := append([]string{"kernel"}, d.CodeKeys...)
	fields, err := v.Fields(append(sources, "with", "entry", "grid", "block", "shared_bytes", "args")...)
	if err != nil {
		return nil, err
	}
	given := slices.DeleteFunc(slices.Clone(sources), func(key string) bool { return fields[key] == nil })
	if len(given) != 1 {
		return nil, v.Errorf("a launch needs exactly one of the keys %s", strings.Join(sources, ", "))
	}
	l := &Launch{At: v, With: fields["with"]}
	var shared uint64
	err = cmp.Or(fields["kernel"].Text(&l.Kernel, d.Kernels...), fields["entry"].Text(&l.Entry),
		readExtent(fields["grid"], &l.Grid), readExtent(fields["block"], &l.Block),
		fields["shared_bytes"].Uint(&shared, 0, math.MaxInt32))
	l.SharedBytes = uint32(shared)
	switch {
	case err != nil:
		return nil, err
	case l.Kernel != "" && l.Entry != "":
		return nil, fields["entry"].Errorf("entry names a kernel in a file, but %s is built in; leave it out", l.Kernel)
	case l.Kernel == "" && l.With != nil:
		return nil, l.With.Errorf("with is for built-in kernels; pass numbers in args, as in {u32: 1024}")
	case l.Kernel == "" && (l.Grid[0] == 0 || l.Block[0] == 0):
		return nil, v.Errorf("the launch needs a grid and a block, as in grid: [4] and block: [256]")
	case l.Kernel == "":
		l.CodeKey = given[0]
		if l.Code, err = p.readCode(fields[l.CodeKey]); err != nil {
			return nil, err
		}
	}
	for _, item := range fields["args"].List() {
		arg, err := readArg(item, buffers)
		if err != nil {
			return nil, err
		}
		l.Args = append(l.Args, arg)
	}
	return l, nil
}

func (p *Plan) readCode(v *Value) (files []Code, err error) {
	for _, item := range v.List() {
		path, err := p.readPath(item, &p.inputs)
		if err != nil {
			return nil, err
		}
		files = append(files, Code{item, path, p.folder})
	}
	if len(files) == 0 {
		return nil, v.Errorf("%s names no file", v.key)
	}
	return files, nil
}

func readExtent(v *Value, into *[3]uint32) error {
	if v == nil {
		return nil
	}
	sizes := v.List()
	if len(sizes) < 1 || len(sizes) > 3 {
		return v.Errorf("%s has %d sizes; give one to three, as in [256] or [16, 16]", v.key, len(sizes))
	}
	*into = [3]uint32{1, 1, 1}
	for axis, item := range sizes {
		var size uint64
		if err := item.Uint(&size, 1, math.MaxInt32); err != nil {
			return err
		}
		into[axis] = uint32(size)
	}
	return nil
}

var scalarKeys = []string{"f32", "f64", "f16", "i32", "i64", "i16", "i8", "u32", "u64", "u16", "u8"}

func readArg(v *Value, buffers map[string]*Buffer) (Arg, error) {
	if v.kind == yaml.ScalarNode {
		if b := buffers[v.text]; b != nil {
			return Arg{At: v, Buffer: b}, nil
		}
		if _, err := parseFloat(v.text); err == nil {
			return Arg{}, v.Errorf("the argument %s needs a type, as in {u32: %[1]s} or {f32: %[1]s}", v.text)
		}
		if len(buffers) == 0 {
			return Arg{}, v.Errorf("unknown buffer %.60q; the plan has no buffers", v.text)
		}
		return Arg{}, v.Errorf("unknown buffer %.60q; %s", v.text, suggest(v.text, slices.Sorted(maps.Keys(buffers))))
	}
	if v.kind == yaml.SequenceNode && len(v.items) > 0 {
		return readStruct(v)
	}
	number, err := readTyped(v, "a buffer's name, or one number with its type, as in {f32: 0.5}")
	return Arg{At: v, Scalar: number}, err
}

// readStruct lays numbers out as C does: each at a multiple of its size, and the whole padded to the largest.
func readStruct(v *Value) (Arg, error) {
	arg, largest := Arg{At: v}, 1
	pad := func(to int) { arg.Scalar = append(arg.Scalar, make([]byte, -len(arg.Scalar)&(to-1))...) }
	for _, field := range v.items {
		number, err := readTyped(field, "one number with its type, as in {f32: 0.5}; a struct cannot hold a buffer or another list")
		if err != nil {
			return Arg{}, err
		}
		pad(len(number))
		arg.Scalar, largest = append(arg.Scalar, number...), max(largest, len(number))
	}
	pad(largest)
	return arg, nil
}

func readTyped(v *Value, expected string) ([]byte, error) {
	if v.kind != yaml.MappingNode || len(v.items) != 1 {
		return nil, v.mustBe(expected)
	}
	if _, err := v.Fields(scalarKeys...); err != nil {
		return nil, err
	}
	number := v.items[0]
	width, _, _ := parseInteger(number.key[1:])
	t := npy.Type{Kind: number.key[0], Size: int(width / 8)}
	bits, err := readNumber(number, t)
	encoded := make([]byte, t.Size)
	t.Put(encoded, bits)
	return encoded, err
}
