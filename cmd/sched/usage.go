package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func usageError(cmd *cobra.Command, problem string) error {
	return fmt.Errorf("%s\nUsage: %s\nSee %s --help.", problem, cmd.UseLine(), cmd.CommandPath()) //nolint:staticcheck // it is printed as it stands
}

// flagError words a bad flag for people, and suggests the nearest to an unknown one.
func flagError(cmd *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if _, numeric := errors.AsType[*strconv.NumError](err); numeric && bad.GetFlag().Value.Type() == "bool" {
			return fmt.Errorf("--%s: %q is neither true nor false", bad.GetFlag().Name, bad.GetValue())
		} else if numeric {
			return fmt.Errorf("--%s: %q is not a whole number in range", bad.GetFlag().Name, bad.GetValue())
		}
		return fmt.Errorf("--%s: %w", bad.GetFlag().Name, bad.Unwrap())
	}
	problem := err.Error()
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if near := nearestFlag(cmd, unknown.GetSpecifiedName()); near != "" {
			problem += "; did you mean --" + near + "?"
		}
		if strings.Contains(cmd.Use, "-- COMMAND") && cmd.Flags().NArg() > 0 {
			problem += "\nA command and its own flags go after two dashes."
		}
	}
	return usageError(cmd, problem)
}

func nearestFlag(cmd *cobra.Command, name string) (nearest string) {
	if len(name) < 3 {
		return ""
	}
	least := len(name)/3 + 1
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		distance := levenshtein.ComputeDistance(name, flag.Name)
		if strings.HasPrefix(flag.Name, name) {
			distance = 1
		}
		if distance < least && !flag.Hidden {
			nearest, least = flag.Name, distance
		}
	})
	return nearest
}

// group makes a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		Args: cobra.ArbitraryArgs,
		// A mistyped command matters more than the flags meant for it.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return fmt.Errorf("unknown command %q; see %s --help", args[0], cmd.CommandPath())
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// arguments checks for the named arguments. A name in brackets may be left out,
// and one that ends in dots may repeat.
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch n := len(names); {
		case len(args) < n && !strings.HasPrefix(names[len(args)], "["):
			return usageError(cmd, strings.TrimSuffix(names[len(args)], "...")+" is missing")
		case len(args) > n && (n == 0 || !strings.HasSuffix(names[n-1], "...")):
			return usageError(cmd, fmt.Sprintf("the argument %q is one too many", args[n]))
		}
		return nil
	}
}

// splitAtDash parts a command's own arguments from those after "--".
func splitAtDash(cmd *cobra.Command, args []string) (own, command []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}
