package program

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
	"github.com/sched/sched/plugins/nvidia/internal/targetgather"
	"github.com/sched/sched/plugins/sdk/plan"
)

// gatherBuilds checks every precondition of a target-gather launch but the targets' values, and encodes it.
func (c *compiler) gatherBuilds(l *plan.Launch, launch Launch) (builds []Launch, err error) {
	if len(l.Args) != 3 || slices.ContainsFunc(l.Args, func(a plan.Arg) bool { return a.Buffer == nil }) {
		return nil, l.At.Errorf("target-gather takes three buffers, as in args: [output, logits, targets]")
	}
	var spec targetgather.Spec
	for _, set := range sass.InstructionSets() {
		if spec, err = gatherSpec(l, set); err != nil {
			return nil, err
		}
		launch.Grid = cmp.Or(l.Grid, [3]uint32{spec.Blocks(), 1, 1})
		launch.Block = cmp.Or(l.Block, [3]uint32{uint32(spec.BlockWidth), 1, 1})
		if err := spec.CheckLaunch(launch.Grid, launch.Block); err != nil {
			return nil, l.At.Errorf("%w", err)
		}
		if c.gathers[spec] == nil {
			k, err := spec.Kernel()
			if err != nil {
				return nil, l.At.Errorf("%w", err)
			}
			c.gathers[spec] = &Kernel{Kernel: k}
		}
		launch.Kernel = c.gathers[spec]
		builds = append(builds, launch)
	}
	return builds, c.checkGatherBuffers(l.Args[0], l.Args[1], l.Args[2], spec)
}

// gatherSpec takes what the launch leaves out from the shape of the logits.
func gatherSpec(l *plan.Launch, set int) (targetgather.Spec, error) {
	spec, err := targetgather.Coppelius(set)
	if err != nil {
		return spec, err
	}
	logits := l.Args[1].Buffer
	spec.Rows = l.Args[2].Buffer.Elements()
	spec.Vocabulary = max(logits.Elements()/spec.Rows, 1)
	if axes := len(logits.Shape); axes > 1 {
		spec.Vocabulary = logits.Shape[axes-1]
		spec.Rows = logits.Elements() / spec.Vocabulary
	}
	spec.BlockWidth = cmp.Or(uint64(l.Block[0]), spec.BlockWidth)
	with, err := l.With.Fields("rows", "vocabulary", "block_width")
	if err = cmp.Or(err, with["rows"].Uint(&spec.Rows, 0, math.MaxInt64), with["vocabulary"].Uint(&spec.Vocabulary, 0, math.MaxInt64),
		with["block_width"].Uint(&spec.BlockWidth, 0, math.MaxInt64)); err != nil {
		return spec, err
	}
	if err := spec.Validate(); err != nil {
		return spec, cmp.Or(l.With, l.At).Errorf("%w", err)
	}
	return spec, nil
}

func (c *compiler) checkGatherBuffers(outputArg, logitsArg, targetsArg plan.Arg, spec targetgather.Spec) error {
	const order = "the arguments are output, logits, targets"
	output, logits, targets := outputArg.Buffer, logitsArg.Buffer, targetsArg.Buffer
	switch axes := len(logits.Shape); {
	case logits.DType() != "float32":
		return logitsArg.At.Errorf("the logits must be float32, but are %s; %s", logits, order)
	case logits.Elements() != spec.Rows*spec.Vocabulary || axes > 1 && logits.Shape[axes-1] != spec.Vocabulary:
		return logitsArg.At.Errorf("the logits must have shape [%d %d], rows by vocabulary, but are %s", spec.Rows, spec.Vocabulary, logits)
	case output.DType() != "float32":
		return outputArg.At.Errorf("the output must be float32, but is %s; %s", output, order)
	case output == logits:
		return outputArg.At.Errorf("the output would overwrite the logits while they are read; give it a buffer of its own")
	case output.Elements() != spec.Rows:
		return outputArg.At.Errorf("the output must have one element for each of %d rows, but is %s", spec.Rows, output)
	case targets.Elements() != spec.Rows:
		return targetsArg.At.Errorf("the targets must have one element for each of %d rows, but are %s", spec.Rows, targets)
	}
	// NumPy's integers have 64 bits, and the kernel reads 32.
	if dtype := targets.DType(); dtype != "int32" && dtype != "uint32" {
		described := targets.String()
		if err := targets.Convert("int32"); err != nil {
			return targetsArg.At.Errorf("the targets must be integers, but are %s; %s", described, order)
		}
		if c.otherUses[targets] || targets.Save != "" {
			return targets.At.Errorf("target-gather reads 32-bit targets, but %s is also saved or given to another kernel; add dtype: int32 to convert it for all", described)
		}
	}
	c.limits[targets] = min(cmp.Or(c.limits[targets], spec.Vocabulary), spec.Vocabulary)
	return nil
}

// checkTargets reads every buffer of targets, because the kernel checks none.
func (c *compiler) checkTargets() error {
	for _, b := range c.plan.Buffers {
		if vocabulary, ok := c.limits[b]; ok {
			if err := checkBelow(b, vocabulary); err != nil {
				return b.At.Errorf("%s: %w", cmp.Or(b.File, fmt.Sprintf("buffer %q", b.Name)), err)
			}
		}
	}
	return nil
}

func checkBelow(targets *plan.Buffer, vocabulary uint64) error {
	contents, err := targets.Open()
	if err != nil {
		return err
	}
	defer contents.Close()
	buffered, word := bufio.NewReader(contents), make([]byte, 4)
	for row := range targets.Elements() {
		if _, err := io.ReadFull(buffered, word); err != nil {
			return fmt.Errorf("%w; targets must be below the vocabulary of %d", err, vocabulary)
		}
		if target := binary.LittleEndian.Uint32(word); uint64(target) >= vocabulary {
			return &targetgather.TargetError{Row: row, Target: target, Vocabulary: vocabulary}
		}
	}
	return nil
}
