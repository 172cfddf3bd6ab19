package logmux

import (
	"bytes"
	"io"
	"unicode/utf8"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/client"
)

// Array writes pieces of logs as one JSON array, a piece on each line as it arrives.
type Array struct {
	out   io.Writer
	begun bool
}

// NewArray makes an Array.
func NewArray(out io.Writer) *Array { return &Array{out: out} }

// Write adds a piece: as text if it is UTF-8, and otherwise as base64.
func (a *Array) Write(chunk client.LogChunk) error {
	if len(chunk.GetData()) == 0 && chunk.Dropped == 0 {
		return nil
	}
	var text, encoded any = string(chunk.GetData()), nil
	if !utf8.Valid(chunk.GetData()) {
		text, encoded = nil, chunk.GetData()
	}
	line := bytes.NewBufferString(",")
	if !a.begun {
		a.begun, line = true, bytes.NewBufferString("[")
	}
	at := chunk.GetAt()
	err := render.JSONLine(line, render.Object{
		{Key: "array_index", Value: at.ArrayIndex},
		{Key: "attempt", Value: at.GetAttempt()},
		{Key: "rank", Value: at.GetRank()},
		{Key: "offset", Value: at.GetOffset()},
		{Key: "dropped", Value: chunk.Dropped},
		{Key: "text", Value: text},
		{Key: "base64", Value: encoded},
	})
	if err == nil {
		_, err = line.WriteTo(a.out)
	}
	return err
}

// Close ends the array, unless the logs broke off with an error: a part must not parse as the whole.
func (a *Array) Close(err error) error {
	switch {
	case err != nil:
	case a.begun:
		_, err = io.WriteString(a.out, "]\n")
	default:
		_, err = io.WriteString(a.out, "[]\n")
	}
	return err
}
