// Package driver is the narrow interface between the host path and a card, and its implementation
// by NVIDIA's kernel driver. Package model has the other implementation.
package driver

import "time"

// FD is an open device node.
type FD int32

// Anonymous asks Map for zeroed pages of the process's own.
const Anonymous FD = -1

// Driver is what the host path needs of an operating system and a card. Errors are errno values.
type Driver interface {
	Open(path string) (FD, error)
	Close(FD) error
	// Ioctl sends one request. arg, and all that it points to, must lie in pages from Map.
	Ioctl(fd FD, request uint32, arg []byte) error

	// Reserve claims inaccessible address space, at hint if that is free, and Release gives it back.
	Reserve(hint uintptr, bytes int) ([]byte, error)
	Release(window []byte) error
	// Map puts what fd offers at a part of a reserved window, and Unmap makes that part inaccessible again.
	Map(fd FD, at []byte) error
	Unmap(at []byte) error

	// Store writes a word of mapped memory, or a register such as the doorbell, after all earlier writes.
	Store(at *uint32, value uint32)
	// Pause gives the card time to work. It may return before the limit.
	Pause(limit time.Duration)
}

// Explainer is a Driver that knows more about a fault than the error notifier can hold.
type Explainer interface {
	// Explain gives the cause of the fault on the channel with this work-submit token, or nil.
	Explain(token uint32) error
}
