// Package backendv1 holds the protocol between an agent or the CLI and a backend.
package backendv1
