// Package abi describes the ioctl interface of NVIDIA's kernel driver as data: one row per driver
// branch, with each struct a table of fields under the names that NVIDIA's headers give them.
package abi

import (
	"encoding/binary"
	"fmt"
)

// Struct names a C struct of the driver.
type Struct string

type field struct{ offset, size int }

// Layout is one struct on one branch. It lists only the fields that we use; the rest stay zero.
type Layout struct {
	Size   int
	fields fields
}

type fields map[string]field

// Values gives numbers to the fields of a struct.
type Values map[string]uint64

// Message is a struct in memory. A field name that its layout lacks is a bug, and panics.
type Message struct {
	layout Layout
	Bytes  []byte
}

// At reads the start of memory as a struct.
func (l Layout) At(memory []byte) Message { return Message{l, memory[:l.Size]} }

// Has reports whether the struct has the field on this branch.
func (m Message) Has(name string) bool {
	_, ok := m.layout.fields[name]
	return ok
}

// Field returns the memory of one field.
func (m Message) Field(name string) []byte {
	f, ok := m.layout.fields[name]
	if !ok {
		panic(fmt.Sprintf("abi: no field %q", name))
	}
	return m.Bytes[f.offset : f.offset+f.size]
}

// Get reads a number.
func (m Message) Get(name string) uint64 {
	var b [8]byte
	copy(b[:], m.Field(name))
	return binary.LittleEndian.Uint64(b[:])
}

// Set writes a number, and panics rather than cut it to fit.
func (m Message) Set(name string, value uint64) {
	f := m.Field(name)
	if len(f) < 8 && value>>(8*len(f)) != 0 {
		panic(fmt.Sprintf("abi: %#x does not fit the %d bytes of %q", value, len(f), name))
	}
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], value)
	copy(f, b[:])
}

// Fill writes several numbers.
func (m Message) Fill(values Values) Message {
	for name, value := range values {
		m.Set(name, value)
	}
	return m
}

// Status is the memory of the driver's answer, or nil in a struct that holds none.
func (m Message) Status() []byte {
	for _, name := range []string{"status", "rmStatus"} {
		if m.Has(name) {
			return m.Field(name)
		}
	}
	return nil
}
