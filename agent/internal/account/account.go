// Package account finds the Unix account that a job runs as, and touches files with its rights.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

// A directory server that is down must fail a job, not hang the agent.
const directoryTimeout = 20 * time.Second

const defaultShell = "/bin/sh"

// ErrUnknown is what Lookup's error wraps when the host has no such account.
var ErrUnknown = errors.New("no such account")

// Account is a Unix account.
type Account struct {
	Name        string
	UID, GID    uint32
	Groups      []uint32 // supplementary
	Home, Shell string
}

// Lookup finds an account by name, in the host's files or in any directory that it is set up to ask.
func Lookup(name string) (Account, error) {
	a, err := system.lookup(name)
	if err != nil {
		return Account{}, fmt.Errorf("account %q: %w", name, err)
	}
	return a, nil
}

// Current describes this process's own account. One that the host has no entry for, as is
// common in containers, is named by its number.
func Current() Account {
	a := current()
	a.Groups = slices.Clone(a.Groups)
	return a
}

var current = sync.OnceValue(func() Account {
	uid := strconv.Itoa(os.Geteuid())
	a, err := system.user(uid, uidField)
	if err != nil {
		a = Account{Name: uid, UID: uint32(os.Geteuid()), Home: os.Getenv("HOME"), Shell: defaultShell}
	}
	a.GID = uint32(os.Getegid())
	groups, _ := os.Getgroups() // fails only on a buffer of the wrong size
	for _, g := range groups {
		a.Groups = append(a.Groups, uint32(g))
	}
	return a
})

// IsCurrent reports whether this process already runs as a.
func (a Account) IsCurrent() bool { return int(a.UID) == os.Geteuid() }

// A database answers for accounts. Without cgo only getent can reach LDAP and SSSD, so the
// files serve just where it is not installed.
type database struct {
	getent, passwd, group string
}

var system = database{getent: "getent", passwd: "/etc/passwd", group: "/etc/group"}

// The fields of a passwd entry.
const (
	nameField = iota
	_
	uidField
	gidField
	_
	homeField
	shellField
	passwdFields
)

func (d database) lookup(name string) (Account, error) {
	odd := func(r rune) bool { return r == ':' || unicode.IsControl(r) }
	if name == "" || name[0] == '-' || strings.ContainsFunc(name, odd) {
		return Account{}, ErrUnknown
	}
	a, err := d.user(name, nameField)
	if err != nil {
		return Account{}, err
	}
	if a.Groups, err = d.groups(name); err != nil {
		return Account{}, err
	}
	a.Groups = append(a.Groups, a.GID)
	slices.Sort(a.Groups)
	a.Groups = slices.Compact(a.Groups)
	return a, nil
}

// user compares the field itself, because getent would take the name "0" for root's number.
func (d database) user(key string, field int) (Account, error) {
	text, err := d.ask("passwd", key)
	if errors.Is(err, exec.ErrNotFound) {
		text, err = readText(d.passwd)
	}
	if err != nil {
		return Account{}, err
	}
	for line := range strings.Lines(text) {
		f := strings.Split(strings.TrimRight(line, "\n"), ":")
		if len(f) != passwdFields || f[field] != key {
			continue
		}
		ids, err := parseIDs(f[uidField : gidField+1])
		if err != nil {
			return Account{}, err
		}
		if f[shellField] == "" {
			f[shellField] = defaultShell
		}
		return Account{Name: f[nameField], UID: ids[0], GID: ids[1], Home: f[homeField], Shell: f[shellField]}, nil
	}
	return Account{}, ErrUnknown
}

func (d database) groups(name string) ([]uint32, error) {
	if text, err := d.ask("initgroups", name); err == nil {
		return parseIDs(strings.Fields(strings.TrimPrefix(text, name)))
	} else if errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	// Only glibc's getent knows initgroups.
	text, err := readText(d.group)
	if err != nil {
		return nil, err
	}
	var ids []string
	for line := range strings.Lines(text) {
		f := strings.Split(strings.TrimRight(line, "\n"), ":")
		if len(f) == 4 && slices.Contains(strings.Split(f[3], ","), name) {
			ids = append(ids, f[2])
		}
	}
	return parseIDs(ids)
}

func (d database) ask(table, key string) (string, error) {
	const keyNotFound = 2
	ctx, cancel := context.WithTimeout(context.Background(), directoryTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, d.getent, table, key).Output()
	var exit *exec.ExitError
	switch {
	case err == nil:
		return string(out), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("getent %s gave no answer in %s: %w", table, directoryTimeout, ctx.Err())
	case errors.As(err, &exit) && exit.ExitCode() == keyNotFound:
		return "", ErrUnknown
	}
	return "", fmt.Errorf("getent %s: %w", table, err)
}

func parseIDs(words []string) ([]uint32, error) {
	var ids []uint32
	for _, w := range words {
		id, err := strconv.ParseUint(w, 10, 32)
		// To the kernel, the highest number means "leave the id as it is".
		if err != nil || id == 1<<32-1 {
			return nil, fmt.Errorf("%q is not a user or group number", w)
		}
		ids = append(ids, uint32(id))
	}
	return ids, nil
}

func readText(path string) (string, error) {
	b, err := os.ReadFile(path)
	return string(b), err
}
