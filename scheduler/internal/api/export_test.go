package api

import (
	"maps"
	"slices"
)

// Routes lists every route that anybody may call.
func Routes() []string { return slices.Sorted(maps.Keys(access)) }
