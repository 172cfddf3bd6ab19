//go:build static

package dl

import "errors"

// Available says whether this build can load libraries.
const Available = false

var errStatic = errors.New("this is a static build of sched; use the ordinary one")

func open(string) (uintptr, error) { return 0, errStatic }

func lookup(uintptr, string) (uintptr, error) { return 0, errStatic }

func call(uintptr, []uintptr) uintptr { panic(errStatic) }
