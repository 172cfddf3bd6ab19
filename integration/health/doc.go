// Package health tests qualification, evidence and the withdrawal of sick devices, on the built binary.
package health
