package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sched/sched/plugins/nvidia"
)

func newKernelCommand(app *app) *cobra.Command {
	kernel, output, listing := nvidia.Coppelius(), "", false
	encode := &cobra.Command{
		Use:   "encode target-gather",
		Short: "Write a built-in kernel's machine code",
		Long:  "Write a built-in kernel's instruction bytes, without end padding. The defaults are the Coppelius instance.",
		Example: `  sched kernel encode target-gather --arch sm86 -o gather.bin
  sched kernel encode target-gather --arch sm90 --rows 1000 --listing`,
		ValidArgs: []string{"target-gather"},
		Args:      arguments("KERNEL"),
		RunE: func(_ *cobra.Command, args []string) error {
			if args[0] != "target-gather" {
				return fmt.Errorf("unknown kernel %q; the built-in one is target-gather", args[0])
			}
			encoded, err := kernel.Encode()
			if err != nil {
				return err
			}
			return writeKernel(app, encoded, output, listing)
		},
	}
	flags := encode.Flags()
	flags.StringVar(&kernel.Arch, "arch", kernel.Arch, "instruction set: sm86, sm90 or sm121")
	flags.StringVarP(&output, "output", "o", "", "`file` to write, or - for standard output")
	flags.BoolVar(&listing, "listing", false, "write a text listing instead of bytes")
	flags.Uint64Var(&kernel.Rows, "rows", kernel.Rows, "rows of logits")
	flags.Uint64Var(&kernel.Vocabulary, "vocabulary", kernel.Vocabulary, "logits in each row")
	flags.Uint64Var(&kernel.BlockWidth, "block-width", kernel.BlockWidth, "threads in each block")
	flags.IntVar(&kernel.OutputOffset, "output-offset", 0, "where constant bank 0 holds the output's address (default: the first parameter, 0x160 on sm86)")
	flags.IntVar(&kernel.LogitsOffset, "logits-offset", 0, "the same for the logits (default: the second parameter)")
	flags.IntVar(&kernel.TargetsOffset, "targets-offset", 0, "the same for the targets (default: the third parameter)")
	return group("kernel", "Work with GPU kernels, without a cluster", encode)
}

func writeKernel(app *app, encoded nvidia.Encoded, output string, listing bool) error {
	contents := encoded.Code
	if listing {
		contents = []byte(encoded.Listing)
	}
	toFile := output != "" && output != "-"
	if toFile {
		if err := os.WriteFile(output, contents, 0o666); err != nil {
			return err
		}
	}
	switch {
	case app.json:
		return app.printJSON(encoded)
	case toFile:
		app.notef("wrote %s: sm_%d, %d instructions, %d bytes of code, %d registers",
			output, encoded.InstructionSet, encoded.Instructions, encoded.Bytes, encoded.Registers)
		return nil
	case output == "" && !listing:
		return errors.New("name a file for the bytes with -o, or ask for text with --listing")
	}
	_, err := app.stdout.Write(contents)
	return err
}
