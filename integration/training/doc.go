// Package training tests gangs, failures, files and logs with the built binary, on servers and
// agents in processes of their own.
package training
