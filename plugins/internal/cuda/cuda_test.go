package cuda_test

import (
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/plugins/internal/cuda"
	"github.com/sched/sched/plugins/internal/dl"
	"github.com/sched/sched/plugins/internal/testkit"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func prepare(c *cuda.Context, name string, params ...[]byte) []cuda.Launch {
	const shared = 64 << 10
	f := must(c.Function(must(c.Load([]byte("\x7fELF"))), name, shared))
	return []cuda.Launch{c.Prepare(f, [3]uint32{1, 2, 3}, [3]uint32{4, 5, 6}, shared, params)}
}

func TestEveryArgumentArrives(t *testing.T) {
	testkit.WithAndWithoutHeader(t, "cuda.h", func(t *testing.T, flags []string) {
		c := must(cuda.Open(testkit.Library(t, cuda.Library, flags...), testkit.FirstH100))
		memory := must(c.Allocate(40))
		if err := c.Write(memory+36, []byte{9, 0, 0, 0}); err != nil {
			t.Fatal(err)
		}
		launches := prepare(c, "record", binary.LittleEndian.AppendUint64(nil, uint64(memory)), []byte{77, 0, 0, 0})
		if took := must(c.Run(t.Context(), launches, 6)); took != 1500*time.Microsecond {
			t.Errorf("six launches took %v by the events", took)
		}
		data := make([]byte, 40)
		if err := errors.Join(c.LaunchAndWait(launches[0]), c.Read(data, memory)); err != nil {
			t.Fatal(err)
		}
		var got [10]uint32
		must(binary.Decode(data, binary.LittleEndian, &got))
		if want := [10]uint32{1, 2, 3, 4, 5, 6, 64 << 10, 77, 0, 9}; got != want {
			t.Errorf("the card holds %v, want %v", got, want)
		}
		if _, err := c.Allocate(1 << 40); err == nil || !strings.Contains(err.Error(), "out of video memory") {
			t.Errorf("a huge allocation: %v", err)
		}
		if _, err := c.Run(t.Context(), prepare(c, "fault"), 1); err == nil || !strings.Contains(err.Error(), "illegal address") {
			t.Errorf("a fault: %v", err)
		}
		if err := c.Close(); err != nil {
			t.Errorf("something was still held at the end: %v", err)
		}
	})
}

func TestAHungKernelCanBeAbandoned(t *testing.T) {
	c := must(cuda.Open(testkit.Library(t, cuda.Library), testkit.SecondH100))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Run(ctx, prepare(c, "hang"), 1); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if err := c.Close(); err != nil {
		t.Error(err)
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	if _, err := cuda.Open(filepath.Join(t.TempDir(), cuda.Library), testkit.FirstH100); !errors.Is(err, dl.ErrMissing) {
		t.Errorf("no library: %v", err)
	}
	for want, library := range map[string]string{
		"is not among the 2 cards": testkit.Library(t, cuda.Library),
		"the toolkit's stub":       testkit.Library(t, cuda.Library, "-DINIT=34"),
		"cuDeviceGetUuid_v2":       testkit.Library(t, cuda.Library, "-DcuDeviceGetUuid_v2=absent"),
	} {
		if _, err := cuda.Open(library, testkit.FirstA40); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
