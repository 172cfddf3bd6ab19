// Package cuda binds the part of NVIDIA's CUDA driver library that runs kernels.
package cuda

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sched/sched/plugins/internal/dl"
)

// Library is the name under which the driver installs its library.
const Library = "libcuda.so.1"

const (
	streamNonBlocking         = 1
	attributeMaxDynamicShared = 8
	spinTime                  = time.Millisecond
)

// Pointer is an address on the card.
type Pointer uint64

// Context is one card's primary context with one stream. A context is current on
// one thread, so only the goroutine that opened it may use it.
type Context struct {
	library            *dl.Library
	stream, start, end uintptr
	undo               []func() error
	// busy means that a kernel may still run, so that any call to release something would wait for it.
	busy bool
	pins runtime.Pinner
}

// Open loads the library, and opens the card that NVML knows by a UUID, "GPU-…" or "MIG-…".
func Open(library, uuid string) (_ *Context, err error) {
	c := &Context{}
	if c.library, err = dl.Open(library); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	device, err := c.find(uuid)
	if err != nil {
		return nil, err
	}
	var primary uintptr
	if err := c.call("cuDevicePrimaryCtxRetain", &primary, device); err != nil {
		return nil, err
	}
	c.atClose("cuDevicePrimaryCtxRelease_v2", device)
	if err := c.call("cuCtxSetCurrent", primary); err != nil {
		return nil, err
	}
	if err := c.call("cuStreamCreate", &c.stream, streamNonBlocking); err != nil {
		return nil, err
	}
	c.atClose("cuStreamDestroy_v2", c.stream)
	for _, event := range []*uintptr{&c.start, &c.end} {
		if err := c.call("cuEventCreate", event, 0); err != nil {
			return nil, err
		}
		c.atClose("cuEventDestroy_v2", *event)
	}
	return c, nil
}

func (c *Context) find(uuid string) (device int32, err error) {
	var count int32
	if err := c.call("cuInit", 0); err != nil {
		return 0, err
	}
	if err := c.call("cuDeviceGetCount", &count); err != nil {
		return 0, err
	}
	_, digits, _ := strings.Cut(uuid, "-")
	for ordinal := range count {
		var found [16]byte
		if err := c.call("cuDeviceGet", &device, ordinal); err != nil {
			return 0, err
		}
		if err := c.call("cuDeviceGetUuid_v2", &found, device); err != nil {
			return 0, err
		}
		if strings.EqualFold(hex.EncodeToString(found[:]), strings.ReplaceAll(digits, "-", "")) {
			return device, nil
		}
	}
	return 0, fmt.Errorf("%s is not among the %d cards that the CUDA driver shows; check CUDA_VISIBLE_DEVICES", uuid, count)
}

func (c *Context) call(function string, args ...any) error {
	code, err := c.library.Call(function, args...)
	if code != 0 {
		return &Error{function, code}
	}
	return err
}

func (c *Context) atClose(function string, handle any) {
	c.undo = append(c.undo, func() error { return c.call(function, handle) })
}

// Close releases everything, and reports the first failure. After an abandoned wait it leaves that to the process's exit.
func (c *Context) Close() (err error) {
	defer runtime.UnlockOSThread()
	defer c.pins.Unpin()
	for _, undo := range slices.Backward(c.undo) {
		if c.busy {
			break
		}
		if failure := undo(); err == nil {
			err = failure
		}
	}
	c.undo = nil
	return err
}

// Allocate returns zeroed memory that lasts until Close.
func (c *Context) Allocate(bytes uint64) (p Pointer, err error) {
	if err := c.call("cuMemAlloc_v2", &p, bytes); err != nil {
		return 0, err
	}
	c.atClose("cuMemFree_v2", p)
	return p, c.settled(c.call("cuMemsetD8_v2", p, 0, bytes))
}

// Write copies to the card.
func (c *Context) Write(to Pointer, data []byte) error {
	return c.settled(c.call("cuMemcpyHtoD_v2", to, data, len(data)))
}

// settled waits for the default stream, with which ours is not ordered.
func (c *Context) settled(err error) error {
	if err != nil {
		return err
	}
	return c.call("cuStreamSynchronize", 0)
}

// Read copies from the card.
func (c *Context) Read(data []byte, from Pointer) error {
	return c.call("cuMemcpyDtoH_v2", data, from, len(data))
}

// Module is loaded code.
type Module uintptr

// Load loads a cubin until Close.
func (c *Context) Load(image []byte) (m Module, err error) {
	if err := c.call("cuModuleLoadData", &m, image); err != nil {
		return 0, err
	}
	c.atClose("cuModuleUnload", m)
	return m, nil
}

// Function is a kernel of a loaded module.
type Function uintptr

// Function finds a kernel, and allows its launches so much dynamic shared memory.
func (c *Context) Function(m Module, name string, dynamicShared uint32) (f Function, err error) {
	if err := c.call("cuModuleGetFunction", &f, m, append([]byte(name), 0)); err != nil || dynamicShared == 0 {
		return f, err
	}
	return f, c.call("cuFuncSetAttribute", f, attributeMaxDynamicShared, dynamicShared)
}

// Launch is the arguments of one call to cuLaunchKernel, valid until Close.
type Launch []any

// Prepare builds a launch. Each of params holds one parameter's bytes.
func (c *Context) Prepare(f Function, grid, block [3]uint32, dynamicShared uint32, params [][]byte) Launch {
	pointers := make([]*byte, len(params)+1)
	for i, param := range params {
		pointers[i] = &slices.Clone(param)[0]
		c.pins.Pin(pointers[i])
	}
	return Launch{f, grid[0], grid[1], grid[2], block[0], block[1], block[2], dynamicShared, c.stream, pointers, 0}
}

// LaunchAndWait is cuLaunchKernel and then cuStreamSynchronize, and nothing else.
func (c *Context) LaunchAndWait(l Launch) error {
	if err := c.call("cuLaunchKernel", l...); err != nil {
		return err
	}
	return c.call("cuStreamSynchronize", c.stream)
}

// Run runs the launches in order, so many times over, and returns the time between two events around them.
func (c *Context) Run(ctx context.Context, launches []Launch, repeats int) (time.Duration, error) {
	if err := c.call("cuEventRecord", c.start, c.stream); err != nil {
		return 0, err
	}
	for range repeats {
		for _, l := range launches {
			if err := c.call("cuLaunchKernel", l...); err != nil {
				return 0, err
			}
		}
	}
	if err := c.call("cuEventRecord", c.end, c.stream); err != nil {
		return 0, err
	}
	if err := c.wait(ctx); err != nil {
		return 0, err
	}
	var milliseconds float32
	err := c.call("cuEventElapsedTime_v2", &milliseconds, c.start, c.end)
	if errors.Is(err, dl.ErrMissing) {
		err = c.call("cuEventElapsedTime", &milliseconds, c.start, c.end)
	}
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}

// wait polls, because nothing can interrupt cuStreamSynchronize.
func (c *Context) wait(ctx context.Context) error {
	for start := time.Now(); ; {
		err := c.call("cuEventQuery", c.end)
		if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Code != codeNotReady {
			return err
		}
		if c.busy = ctx.Err() != nil; c.busy {
			return ctx.Err()
		}
		if time.Since(start) > spinTime {
			time.Sleep(spinTime / 4)
		}
	}
}
