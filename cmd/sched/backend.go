package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sched/sched/plugins/nvidia"
	"github.com/sched/sched/plugins/process"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
)

const pluginPrefix = "sched-backend-"

var builtInBackends = map[string]func() sdk.Backend{"process": process.New, "nvidia": nvidia.New}

func newBackendCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "backend NAME",
		Short:  "Serve a built-in backend to the agent that started it",
		Hidden: true,
		Args:   arguments("NAME"),
		RunE: func(_ *cobra.Command, args []string) error {
			backend, ok := builtInBackends[args[0]]
			if !ok {
				return fmt.Errorf("no backend %q is built in", args[0])
			}
			// Serve deals with signals as a backend's own main function would.
			signal.Reset(os.Interrupt, syscall.SIGTERM)
			sdk.Serve(backend())
			return nil
		},
	}
}

// backendCommands gives the command that starts each backend: the built-in
// ones, then those in pluginDir or, if that is empty, in SCHED_PLUGIN_DIR.
func backendCommands(pluginDir string) ([][]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	plugins, err := findPlugins(pluginDir)
	if err != nil {
		return nil, err
	}
	var commands [][]string
	for _, name := range slices.Sorted(maps.Keys(builtInBackends)) {
		commands = append(commands, []string{self, "backend", name})
	}
	for _, name := range slices.Sorted(maps.Keys(plugins)) {
		commands = append(commands, []string{plugins[name]})
	}
	return commands, nil
}

// findPlugins maps the names of backends to their executables.
func findPlugins(dir string) (map[string]string, error) {
	if dir = cmp.Or(dir, os.Getenv("SCHED_PLUGIN_DIR")); dir == "" {
		return nil, nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the plugin folder: %w", err)
	}
	plugins := map[string]string{}
	for _, entry := range entries {
		name, named := strings.CutPrefix(entry.Name(), pluginPrefix)
		path := filepath.Join(dir, entry.Name())
		if _, err := exec.LookPath(path); !named || err != nil {
			continue
		}
		if builtInBackends[name] != nil {
			return nil, fmt.Errorf("%s has the name of a built-in backend; rename or remove it", path)
		}
		plugins[name] = path
	}
	return plugins, nil
}

// inspect asks a job's backend what the job demands. A built-in one is asked
// in this process, which saves starting another.
func inspect(ctx context.Context, req *backendv1.InspectRequest, pluginDir string, log io.Writer) (*backendv1.InspectResponse, error) {
	name := cmp.Or(req.GetSpec().GetBackend(), "process")
	if backend, ok := builtInBackends[name]; ok {
		return backend().(sdk.Inspector).Inspect(ctx, req)
	}
	plugins, err := findPlugins(pluginDir)
	if err != nil {
		return nil, err
	}
	if plugins[name] == "" {
		known := slices.AppendSeq(slices.Collect(maps.Keys(plugins)), maps.Keys(builtInBackends))
		slices.Sort(known)
		return nil, fmt.Errorf("unknown backend %q; this machine has %s\n"+
			"To add it, put the executable %s%s in the folder that --plugin-dir or SCHED_PLUGIN_DIR names",
			name, strings.Join(known, ", "), pluginPrefix, name)
	}
	backend, err := sdk.Launch(ctx, []string{plugins[name]}, log)
	if err != nil {
		return nil, err
	}
	defer backend.Close()
	if !backend.Description.GetInspects() {
		return &backendv1.InspectResponse{}, nil
	}
	return backend.Inspect(ctx, req)
}
