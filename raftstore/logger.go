package raftstore

import (
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// raftLogger passes raft's messages on at debug level. Raft repeats each failure several times
// a second; the store itself reports, once, what an operator should know.
func raftLogger(logger *slog.Logger) hclog.Logger {
	l := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	l.RegisterSink(debugSink{logger})
	return l
}

type debugSink struct{ logger *slog.Logger }

func (s debugSink) Accept(_ string, _ hclog.Level, message string, args ...any) {
	s.logger.Debug("raft: "+message, args...)
}
