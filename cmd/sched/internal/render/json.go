package render

import (
	"bytes"
	"encoding/json"
	"io"
	"reflect"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Object is a JSON object that keeps its fields in order.
type Object []Field

// Field is a key and a value of any kind that JSON takes.
type Field struct {
	Key   string
	Value any
}

// MarshalJSON implements json.Marshaler.
func (o Object) MarshalJSON() ([]byte, error) {
	b := bytes.NewBufferString("{")
	out := encoder(b)
	for i, field := range o {
		if i > 0 {
			b.WriteByte(',')
		}
		b.WriteString(`"` + field.Key + `":`)
		if err := out.Encode(plain(field.Value)); err != nil {
			return nil, err
		}
	}
	b.WriteByte('}')
	return b.Bytes(), nil
}

// JSON prints v, indented. Messages, also in slices and Objects, take the form
// that scripts rely on: every field present under its snake_case name, numbers
// as numbers, enums as lower-case words, durations in seconds, null for what is unset.
func JSON(w io.Writer, v any) error {
	out := encoder(w)
	out.SetIndent("", "  ")
	return out.Encode(plain(v))
}

// JSONLine is JSON on one line, for streams.
func JSONLine(w io.Writer, v any) error { return encoder(w).Encode(plain(v)) }

func encoder(w io.Writer) *json.Encoder {
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	return out
}

func plain(v any) any {
	switch v := v.(type) {
	case proto.Message:
		return message(v.ProtoReflect())
	case json.Marshaler, []byte:
		return v
	}
	slice := reflect.ValueOf(v)
	if slice.Kind() != reflect.Slice {
		return v
	}
	items := make([]any, slice.Len())
	for i := range items {
		items[i] = plain(slice.Index(i).Interface())
	}
	return items
}

func message(m protoreflect.Message) any {
	if !m.IsValid() {
		return nil
	}
	switch known := m.Interface().(type) {
	case *timestamppb.Timestamp:
		return known.AsTime()
	case *durationpb.Duration:
		return known.AsDuration().Seconds()
	}
	return Fields(m.Interface())
}

// Fields gives a message as an Object, to which more can be added.
func Fields(of proto.Message) Object {
	m := of.ProtoReflect()
	fields := m.Descriptor().Fields()
	object := make(Object, fields.Len())
	for i := range object {
		object[i] = Field{string(fields.Get(i).Name()), fieldValue(m, fields.Get(i))}
	}
	return object
}

func fieldValue(m protoreflect.Message, field protoreflect.FieldDescriptor) any {
	value := m.Get(field)
	switch {
	case field.IsList():
		items := make([]any, value.List().Len())
		for i := range items {
			items[i] = single(field, value.List().Get(i))
		}
		return items
	case field.IsMap():
		entries := map[string]any{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = single(field.MapValue(), entry)
		}
		return entries
	case field.HasPresence() && !m.Has(field):
		return nil
	}
	return single(field, value)
}

func single(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return message(value.Message())
	case protoreflect.EnumKind:
		if value.Enum() == 0 {
			return nil
		}
		return enumWord(field.Enum(), value.Enum())
	}
	return value.Interface()
}

// Word gives an enum's value as users know it: "queued" for JOB_STATE_QUEUED.
func Word(e protoreflect.Enum) string { return enumWord(e.Descriptor(), e.Number()) }

func enumWord(enum protoreflect.EnumDescriptor, number protoreflect.EnumNumber) string {
	value := enum.Values().ByNumber(number)
	if value == nil {
		return "unknown" // from a newer server
	}
	prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(value.Name()), prefix))
}
