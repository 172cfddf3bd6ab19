package plan

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/sched/sched/plugins/sdk/plan/internal/npy"
)

// Buffer is an array in a device's memory: little-endian, in C order, and never empty.
type Buffer struct {
	At    *Value
	Name  string
	Shape []uint64
	// File and Save are the paths that it is read from and written to, if any.
	File, Save string
	// Persistent buffers are checkpointed, and come back after a restart.
	Persistent bool

	dtype  npy.Type
	header npy.Header // of File
	fill   fill
	folder folder
}

// DType is NumPy's name for the type of the elements, such as "float32".
func (b *Buffer) DType() string { return b.dtype.String() }

// Elements is the product of the shape.
func (b *Buffer) Elements() uint64 { return b.Bytes() / uint64(b.dtype.Size) }

// Bytes is the buffer's size on the device.
func (b *Buffer) Bytes() uint64 {
	size, _ := npy.Bytes(b.dtype, b.Shape)
	return size
}

// String describes the buffer for a message: "logits" (logits.npy: float32 of shape [4 9]).
func (b *Buffer) String() string {
	if b.File != "" {
		return fmt.Sprintf("%q (%s: %s of shape %d)", b.Name, b.File, b.dtype, b.Shape)
	}
	return fmt.Sprintf("%q (%s of shape %d)", b.Name, b.dtype, b.Shape)
}

// Convert gives a buffer of integers another integer type. Reading it then
// fails at the first element that does not fit.
func (b *Buffer) Convert(dtype string) error {
	to, err := npy.TypeNamed(dtype)
	switch {
	case err != nil:
		return err
	case to != b.dtype && (!to.Integer() || !b.dtype.Integer()):
		return fmt.Errorf("buffer %s is not %s, and only integers are converted; save it with .astype(%[2]q)", b, dtype)
	}
	if _, err := npy.Bytes(to, b.Shape); err != nil {
		return err
	}
	b.dtype = to
	return nil
}

// Open streams the contents that the buffer has before the first launch.
func (b *Buffer) Open() (io.ReadCloser, error) {
	stored := b.header.Type
	contents := struct {
		io.Reader
		io.Closer
	}{Closer: io.NopCloser(nil)}
	if b.File == "" {
		contents.Reader = npy.Generate(stored, b.Elements(), func(chunk []byte, index uint64) error {
			for at := 0; b.fill != nil && at < len(chunk); at, index = at+stored.Size, index+1 {
				stored.Put(chunk[at:], b.fill(index))
			}
			return nil
		})
	} else {
		f, _, err := b.folder.open(b.File)
		if err != nil {
			return nil, err
		}
		contents.Reader, contents.Closer = b.header.Data(f), f
	}
	if stored != b.dtype {
		contents.Reader = npy.Convert(contents.Reader, stored, b.dtype, b.Elements())
	}
	return contents, nil
}

func (p *Plan) readBuffer(v *Value) (*Buffer, error) {
	fields, err := v.Fields("file", "dtype", "shape", "fill", "save", "persistent")
	if err != nil {
		return nil, err
	}
	b := &Buffer{At: v, Name: v.key, folder: p.folder}
	var dtype string
	var fileErr, saveErr error
	b.File, fileErr = p.readPath(fields["file"], &p.inputs)
	b.Save, saveErr = p.readPath(fields["save"], &p.saves)
	if err := cmp.Or(fileErr, saveErr, fields["dtype"].Text(&dtype), fields["persistent"].flag(&b.Persistent), b.readShape(fields["shape"])); err != nil {
		return nil, err
	}
	if dtype != "" {
		if b.dtype, err = npy.TypeNamed(dtype); err != nil {
			return nil, fields["dtype"].Errorf("%w", err)
		}
	}
	switch {
	case b.File != "":
		err = b.readFile(fields, dtype)
	case dtype == "" || fields["shape"] == nil:
		err = v.Errorf("buffer %q needs a file, or a dtype and a shape", b.Name)
	default:
		b.header.Type = b.dtype
		b.fill, err = readFill(fields["fill"], b.dtype)
	}
	if err != nil {
		return nil, err
	}
	if size, err := npy.Bytes(b.dtype, b.Shape); err != nil {
		return nil, v.Errorf("buffer %q: %w", b.Name, err)
	} else if size == 0 {
		return nil, v.Errorf("buffer %s has zero rows or columns; it needs at least one element", b)
	}
	return b, nil
}

func (b *Buffer) readShape(v *Value) error {
	lengths := v.List()
	if len(lengths) > npy.MaxAxes {
		return v.Errorf("the shape has %d axes; the limit is %d", len(lengths), npy.MaxAxes)
	}
	b.Shape = make([]uint64, len(lengths))
	for axis, item := range lengths {
		if err := item.Uint(&b.Shape[axis], 0, math.MaxInt64); err != nil {
			return err
		}
	}
	return nil
}

// readFile takes the buffer's type and shape from its file, and holds them to those that the plan states.
func (b *Buffer) readFile(fields map[string]*Value, dtype string) error {
	if fill := fields["fill"]; fill != nil {
		return fill.Errorf("buffer %q has both a file and a fill; keep one", b.Name)
	}
	f, size, err := b.folder.open(b.File)
	if err != nil {
		return fields["file"].Errorf("%w", err)
	}
	defer f.Close()
	if b.header, err = npy.ReadHeader(f, size); err != nil {
		return fields["file"].Errorf("%s: %w", b.File, err)
	}
	if shape := fields["shape"]; shape != nil && !slices.Equal(b.Shape, b.header.Shape) {
		return shape.Errorf("the shape is %d, but %s has shape %d; correct it or leave it out", b.Shape, b.File, b.header.Shape)
	}
	b.dtype, b.Shape = b.header.Type, b.header.Shape
	if dtype == "" || dtype == b.DType() {
		return nil
	}
	if err := b.Convert(dtype); err != nil {
		return fields["dtype"].Errorf("%w", err)
	}
	converted := npy.Convert(b.header.Data(f), b.header.Type, b.dtype, b.Elements())
	if _, err := io.Copy(io.Discard, converted); err != nil {
		return fields["dtype"].Errorf("%s: %w", b.File, err)
	}
	return nil
}
