// Package dl calls vendor libraries that are loaded at run time, without cgo.
// The build tag "static" leaves the loader out, and with it the need for glibc.
package dl

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"sync"
)

// ErrMissing is wrapped by the error for a library or a function that cannot be loaded.
var ErrMissing = errors.New("cannot be loaded")

// Library is a shared library. It stays loaded, as vendor libraries leave threads behind.
type Library struct {
	name      string
	handle    uintptr
	functions sync.Map // name to address
}

// Open loads a library by path, or by name from the system's search path.
func Open(name string) (*Library, error) {
	handle, err := open(name)
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", name, ErrMissing, err)
	}
	return &Library{name: name, handle: handle}, nil
}

// Call calls a function that returns an int. Arguments are integers, pointers or
// slices. C may use the memory behind them until it returns, and no longer.
func (l *Library) Call(function string, args ...any) (int32, error) {
	address, ok := l.functions.Load(function)
	if !ok {
		found, err := lookup(l.handle, function)
		if err != nil {
			return 0, fmt.Errorf("%s %w: %s is too old to have it", function, ErrMissing, l.name)
		}
		address = found
		l.functions.Store(function, address)
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	words := make([]uintptr, len(args))
	for i, arg := range args {
		switch v := reflect.ValueOf(arg); {
		case v.CanInt():
			words[i] = uintptr(v.Int())
		case v.CanUint():
			words[i] = uintptr(v.Uint())
		default:
			pinner.Pin(v.UnsafePointer())
			words[i] = v.Pointer()
		}
	}
	return int32(call(address.(uintptr), words)), nil
}

// Text reads a C string from a buffer.
func Text(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}
