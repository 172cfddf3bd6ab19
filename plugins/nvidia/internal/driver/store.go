//go:build amd64 || arm64

package driver

// fencedStore drains write-combining buffers and then makes one plain 32-bit store. An atomic
// store would not do: on amd64 it is an exchange, which also reads the register.
//
//go:noescape
func fencedStore(at *uint32, value uint32)
