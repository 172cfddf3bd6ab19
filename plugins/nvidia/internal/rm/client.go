package rm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

// undo is a stack of the steps that give back what was acquired.
type undo []func() error

func (u *undo) push(step func() error) { *u = append(*u, step) }

// unwind takes every step, newest first, whether or not an earlier one failed.
func (u *undo) unwind() error {
	var err error
	for len(*u) > 0 {
		last := len(*u) - 1
		step := (*u)[last]
		*u = (*u)[:last]
		err = errors.Join(err, step())
	}
	return err
}

// node is an open device node.
type node struct {
	kind string // as a trace names it
	fd   driver.FD
}

// handle names an object of a client. It is as wide as abi.Values, to spare conversions.
type handle = uint64

// client is a root client of the resource manager, and the only way to make an ioctl.
type client struct {
	driver  driver.Driver
	trace   func(Call)
	version string
	branch  *abi.Branch
	ctl     node
	root    handle

	window []byte
	// Parameters are built outside Go's stacks, which move without mending addresses held as
	// numbers: the ioctl's own struct, the struct that it points to, and the list that one points to.
	outer, inner, list []byte
}

// connect reserves the host window, checks the driver's branch and makes the root client.
func connect(u *undo, d driver.Driver, scratch arena.Region, trace func(Call)) (*client, error) {
	// The version query is the same on every branch.
	c := &client{driver: d, trace: trace, branch: abi.Branches()[0]}
	var err error
	if c.ctl, err = c.open(u, "ctl", abi.ControlNode); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", ErrNoDriver, err)
	} else if err != nil {
		return nil, err
	}
	if c.window, err = d.Reserve(arena.HostOrigin, arena.HostWindowBytes); err != nil {
		return nil, fmt.Errorf("reserving the host window: %w", err)
	}
	u.push(func() error { return d.Release(c.window) })
	pages, err := c.mapAt(u, driver.Anonymous, scratch)
	if err != nil {
		return nil, err
	}
	quarter := len(pages) / 4
	c.outer, c.inner, c.list = pages[:quarter], pages[quarter:2*quarter], pages[2*quarter:]

	m, err := c.call(c.ctl, abi.OpVersion, abi.Values{"cmd": abi.VersionQuery})
	if err != nil {
		return nil, err
	}
	version, _, _ := bytes.Cut(m.Field("versionString"), []byte{0})
	c.version = string(version)
	if c.branch, err = abi.ForVersion(c.version); err != nil {
		return nil, err
	}
	c.root, err = c.alloc(u, 0, abi.ClassClient, abi.Message{})
	return c, err
}

// ioctl is the one place from which a request reaches the driver.
func (c *client) ioctl(n node, op abi.Op, m abi.Message, innerBytes int) error {
	detail, err := screen(op, m)
	if err != nil {
		return err
	}
	call := Call{Node: n.kind, Name: op.Name, Request: op.Request(len(m.Bytes)), Detail: detail, Bytes: innerBytes}
	if err := c.driver.Ioctl(n.fd, call.Request, m.Bytes); err != nil {
		errno, ok := errors.AsType[syscall.Errno](err)
		if !ok {
			return fmt.Errorf("%s: %w", op.Name, err)
		}
		call.Errno = int(errno)
	} else if status := m.Status(); status != nil {
		call.Status = binary.LittleEndian.Uint32(status)
	}
	if c.trace != nil {
		c.trace(call)
	}
	if call.Errno != 0 || call.Status != 0 {
		return &CallError{call}
	}
	return nil
}

// build makes a struct in zeroed scratch memory. The driver takes some structs' sizes on trust,
// so one that has grown reads zeros past our end. It lasts until the next one is built there.
func (c *client) build(scratch []byte, s abi.Struct, values abi.Values) abi.Message {
	clear(scratch)
	return c.branch.Layout(s).At(scratch).Fill(values)
}

func (c *client) params(s abi.Struct, values abi.Values) abi.Message {
	return c.build(c.inner, s, values)
}

// call makes an ioctl that points to nothing.
func (c *client) call(n node, op abi.Op, values abi.Values) (abi.Message, error) {
	m := c.build(c.outer, op.Struct, values)
	return m, c.ioctl(n, op, m, len(m.Bytes))
}

// later is a call to make when unwinding.
func (c *client) later(op abi.Op, values abi.Values) func() error {
	return func() error {
		_, err := c.call(c.ctl, op, values)
		return err
	}
}

// alloc makes an object, with a handle of the driver's choosing. params may be the zero Message.
func (c *client) alloc(u *undo, parent handle, class uint32, params abi.Message) (handle, error) {
	m := c.build(c.outer, abi.Alloc, abi.Values{
		"hRoot": c.root, "hObjectParent": parent, "hClass": uint64(class), "pAllocParms": driver.Address(params.Bytes),
	})
	if err := c.ioctl(c.ctl, abi.OpAlloc, m, len(params.Bytes)); err != nil {
		return 0, err
	}
	object := m.Get("hObjectNew")
	c.freeLater(u, parent, object)
	return object, nil
}

func (c *client) freeLater(u *undo, parent, object handle) {
	u.push(func() error {
		_, err := c.call(c.ctl, abi.OpFree, abi.Values{"hRoot": c.root, "hObjectParent": parent, "hObjectOld": object})
		return err
	})
}

func (c *client) control(object handle, command abi.Command, values abi.Values) (abi.Message, error) {
	params := c.params(command.Struct, values)
	return params, c.controlWith(object, command, params)
}

func (c *client) controlWith(object handle, command abi.Command, params abi.Message) error {
	m := c.build(c.outer, abi.Control, abi.Values{
		"hClient": c.root, "hObject": object, "cmd": uint64(command.Number),
		"params": driver.Address(params.Bytes), "paramsSize": uint64(len(params.Bytes)),
	})
	return c.ioctl(c.ctl, abi.OpControl, m, len(params.Bytes))
}

func (c *client) open(u *undo, kind, path string) (node, error) {
	fd, err := c.driver.Open(path)
	if err != nil {
		return node{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	u.push(func() error { return c.driver.Close(fd) })
	return node{kind, fd}, nil
}

// openCard opens a card's node and ties it to the client, which proves the right to use that card.
func (c *client) openCard(u *undo, minor int) (node, error) {
	n, err := c.open(u, "card", abi.CardNode(minor))
	if err == nil {
		_, err = c.call(n, abi.OpRegisterFD, abi.Values{"ctl_fd": uint64(c.ctl.fd)})
	}
	return n, err
}

// mapAt maps what fd offers at a region's place in the host window.
func (c *client) mapAt(u *undo, fd driver.FD, r arena.Region) ([]byte, error) {
	at := c.window[r.Host : r.Host+r.Bytes : r.Host+r.Bytes]
	if err := c.driver.Map(fd, at); err != nil {
		return nil, fmt.Errorf("mapping the %s region: %w", r.Name, err)
	}
	u.push(func() error { return c.driver.Unmap(at) })
	return at, nil
}
