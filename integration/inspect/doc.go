// Package inspect tests, on the built binary, the demands that are derived from a job's own files.
package inspect
