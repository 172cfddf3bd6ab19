//go:build !amd64 && !arm64

package driver

import "sync/atomic"

// NVIDIA's driver exists for amd64 and arm64 alone, so here a store only ever reaches the model.
func fencedStore(at *uint32, value uint32) { atomic.StoreUint32(at, value) }
