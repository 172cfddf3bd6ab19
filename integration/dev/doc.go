// Package dev tests the whole path on sched dev, with the built binary and the repository's examples.
package dev
