package plan

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/backendv1"
)

const checkpointVersion = 1

var (
	checkpointMagic = [8]byte([]byte("SCHEDCKP"))
	castagnoli      = crc32.MakeTable(crc32.Castagnoli)
)

// A checkpoint file is this header, the kept buffers in the plan's order, and a CRC-32C of both.
type checkpointHeader struct {
	Magic         [8]byte
	Version, Rank uint32
	Plan          [sha256.Size]byte
	Step          uint64 // how many are done; never all, so that a restart still computes the last step's results
}

// checkpoint is one rank's file. Ranks exchange nothing, so each may resume from its own
// step. A nil checkpoint belongs to a plan that has nothing to resume.
type checkpoint struct {
	folder  folder
	name    string
	header  checkpointHeader
	kept    []int
	plan    *Plan
	device  Device
	log     io.Writer
	attempt uint32
}

func (p *Plan) checkpoint(task *backendv1.PrepareRequest, d Device, log io.Writer) *checkpoint {
	if task.GetCheckpoints() == "" || p.Steps == 1 || !slices.ContainsFunc(p.Buffers, func(b *Buffer) bool { return b.Persistent }) {
		return nil
	}
	c := &checkpoint{
		folder: folder{task.GetCheckpoints(), true}, name: fmt.Sprintf("plan-rank-%d.checkpoint", p.rank),
		plan: p, device: d, log: log, attempt: task.GetAttempt(),
	}
	identity := sha256.New()
	fmt.Fprintln(identity, task.GetSpec().GetPlan())
	for i, b := range p.Buffers {
		// A saved buffer is kept too: a loss curve would otherwise lose its beginning.
		if b.Persistent || b.Save != "" {
			c.kept = append(c.kept, i)
			fmt.Fprintln(identity, b.Bytes())
		}
	}
	c.header = checkpointHeader{Magic: checkpointMagic, Version: checkpointVersion, Rank: p.rank, Plan: [sha256.Size]byte(identity.Sum(nil))}
	return c
}

func (c *checkpoint) save(ctx context.Context, step uint64) error {
	c.header.Step = step
	err := c.folder.replace(c.name, true, func(file io.Writer) error {
		sum := crc32.New(castagnoli)
		w := io.MultiWriter(file, sum)
		if err := binary.Write(w, binary.LittleEndian, c.header); err != nil {
			return err
		}
		for _, i := range c.kept {
			if err := c.device.Read(ctx, i, w); err != nil {
				return err
			}
		}
		return binary.Write(file, binary.LittleEndian, sum.Sum32())
	})
	if err != nil {
		return fmt.Errorf("checkpoint step %d: %w", step, err)
	}
	fmt.Fprintf(c.log, "checkpointed step %d of %d\n", step, c.plan.Steps)
	return nil
}

// restore loads the rank's checkpoint, if it has a sound one, and returns the buffers that it held.
func (c *checkpoint) restore(ctx context.Context, step *uint64) (restored map[int]bool, err error) {
	if c == nil {
		return nil, nil
	}
	c.removePartial()
	file, size, err := c.folder.open(c.name)
	if errors.Is(err, fs.ErrNotExist) {
		if c.attempt > 1 {
			why := ""
			if c.header.Rank > 0 {
				why = " (without shared storage, only the first node's are kept)"
			}
			fmt.Fprintf(c.log, "rank %d has no checkpoint%s; starting from step 0\n", c.header.Rank, why)
		}
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()

	found, sound, err := verify(file, size)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", c.name, err)
	case found.Magic == checkpointMagic && found.Version > checkpointVersion:
		return nil, fmt.Errorf("%s has format version %d, but this release reads only version %d; upgrade sched on this node", c.name, found.Version, checkpointVersion)
	case !sound:
		fmt.Fprintf(c.log, "%s is damaged; starting from step 0\n", c.name)
		return nil, nil
	case found.Rank != c.header.Rank:
		return nil, fmt.Errorf("%s holds the state of rank %d, not of rank %d; remove it from %s", c.name, found.Rank, c.header.Rank, c.folder.path)
	case found.Plan != c.header.Plan || found.Step >= c.plan.Steps:
		return nil, fmt.Errorf("%s belongs to another plan; remove it from %s", c.name, c.folder.path)
	}
	restored = map[int]bool{}
	at := int64(binary.Size(found))
	for _, i := range c.kept {
		b := c.plan.Buffers[i]
		if err := c.device.Write(ctx, i, io.NewSectionReader(file, at, int64(b.Bytes()))); err != nil {
			return nil, fmt.Errorf("restore buffer %q from %s: %w", b.Name, c.name, err)
		}
		restored[i], at = true, at+int64(b.Bytes())
	}
	*step = found.Step
	fmt.Fprintf(c.log, "resumed from step %d of %d\n", found.Step, c.plan.Steps)
	return restored, nil
}

func verify(file io.Reader, size int64) (header checkpointHeader, sound bool, err error) {
	body := size - int64(binary.Size(header)) - crc32.Size
	if body < 0 {
		return header, false, nil
	}
	sum := crc32.New(castagnoli)
	if err := binary.Read(io.TeeReader(file, sum), binary.LittleEndian, &header); err != nil {
		return header, false, err
	}
	if _, err := io.CopyN(sum, file, body); err != nil {
		return header, false, err
	}
	var stored uint32
	err = binary.Read(file, binary.LittleEndian, &stored)
	return header, header.Magic == checkpointMagic && stored == sum.Sum32(), err
}

// removePartial clears what an attempt left when it was killed in the middle of a checkpoint.
func (c *checkpoint) removePartial() {
	entries, _ := os.ReadDir(c.folder.path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), partialPrefix(c.name)) {
			_ = os.Remove(filepath.Join(c.folder.path, entry.Name()))
		}
	}
}
