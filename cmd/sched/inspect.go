package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/internal/derive"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

func newInspectCommand(app *app) *cobra.Command {
	var pluginDir string
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Show the hosts, cards and drivers that a binary runs on",
		Long: "Show the hosts, cards and drivers that a binary runs on. It needs no cluster, and never runs the file.\n" +
			"FILE is an executable, a shared library, a cubin, PTX, a fatbin, a wheel, or the folder of a Python environment.",
		Example: "  sched inspect ./solver\n  sched inspect .venv",
		Args:    arguments("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			reader, done, err := app.newReader(cmd.Context(), pluginDir, "")
			if err != nil {
				return err
			}
			defer done()
			file, err := readNamed(cmd.Context(), reader, &schedv1.Binary{Path: path, Name: args[0]})
			if err != nil {
				return err
			}
			needs, err := derive.Combine(nil, []*derive.File{file}, true)
			if err != nil {
				return err
			}
			app.warn(needs.Warnings)
			result := append(describeFile(file),
				render.Field{Key: "alternatives", Value: demandLists(needs.Alternatives)},
				render.Field{Key: "preferred", Value: demandLists(needs.Preferred)})
			return app.print(result, render.Inspection(file, needs))
		},
	}
	cmd.Flags().StringVar(&pluginDir, "plugin-dir", "", "the `FOLDER` of further backends (default $SCHED_PLUGIN_DIR)")
	return cmd
}

func describeFile(f *derive.File) render.Object {
	contents := make([]render.Object, len(f.Contents))
	for i, member := range f.Contents {
		contents[i] = describeFile(member)
	}
	return render.Object{
		{Key: "file", Value: f.Binary.GetName()}, {Key: "summary", Value: strings.Join(f.Summaries, ", ")},
		{Key: "code", Value: f.Code}, {Key: "contents", Value: contents},
	}
}

func demandLists(alternatives []*schedv1.Alternative) [][]*schedv1.Demand {
	lists := make([][]*schedv1.Demand, len(alternatives))
	for i, a := range alternatives {
		lists[i] = a.GetDemands()
	}
	return lists
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.notef("warning: %s", warning)
	}
}

// newReader reads files with every backend that can, or else with the one named. A plugin that
// does not start is left out, since the job may have nothing to do with it.
func (a *app) newReader(ctx context.Context, pluginDir, only string) (r derive.Reader, done func(), err error) {
	plugins, err := findPlugins(pluginDir)
	if err != nil {
		return r, nil, err
	}
	// In this order a summary says what the file is, and then what it holds.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(builtInBackends))) {
		if backend, ok := builtInBackends[name]().(sdk.FileInspector); ok && (only == "" || name == only) {
			r.Backends = append(r.Backends, backend.InspectFile)
		}
	}
	var launched []*sdk.Process
	for _, name := range slices.Sorted(maps.Keys(plugins)) {
		if only != "" && name != only {
			continue
		}
		backend, err := sdk.Launch(ctx, []string{plugins[name]}, a.stderr)
		if err != nil {
			a.notef("warning: %v", err)
		} else if launched = append(launched, backend); backend.Description.GetInspectsFiles() {
			r.Backends = append(r.Backends, func(ctx context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
				return backend.InspectFile(ctx, req)
			})
		}
	}
	if cache, err := os.UserCacheDir(); err == nil {
		r.Cache = filepath.Join(cache, "sched", "inspect")
	}
	r.Scratch = filepath.Join(os.TempDir(), "sched-inspect-"+rand.Text())
	return r, func() {
		os.RemoveAll(r.Scratch)
		for _, backend := range launched {
			backend.Close()
		}
	}, nil
}

// readNamed is for a file that the user named, which must be one that some backend knows.
func readNamed(ctx context.Context, r derive.Reader, binary *schedv1.Binary) (*derive.File, error) {
	f, err := r.Read(ctx, binary)
	if err == nil && len(f.Summaries) == 0 {
		err = fmt.Errorf("%s: no backend knows what this is; name a 64-bit Linux executable or library, "+
			"a file of device code, a wheel, or the folder of a Python environment", binary.GetName())
	}
	return f, err
}

// inspectBinaries adds the demands of the files that the user named, and of those that the job's backend found.
func (j *localJob) inspectBinaries(ctx context.Context, app *app, found []*schedv1.Binary, pluginDir string) error {
	named, cards := j.spec.GetBinaries(), j.spec.GetGpuMilli() > 0
	if len(named)+len(found) == 0 {
		return nil
	}
	only := ""
	if !cards && len(named) == 0 { // the others know only of devices
		only = j.spec.GetBackend()
	}
	reader, done, err := app.newReader(ctx, pluginDir, only)
	if err != nil {
		return err
	}
	defer done()
	reader.InImage = j.spec.GetImage() != ""
	var files []*derive.File
	for _, binary := range named {
		binary.LibraryPath = derive.LibraryPath(j.spec, j.workFolder)
		f, err := readNamed(ctx, reader, binary)
		if err != nil {
			return err
		}
		files = append(files, f)
	}
	for _, binary := range found {
		if slices.ContainsFunc(named, func(b *schedv1.Binary) bool { return b.GetPath() == binary.GetPath() }) {
			continue
		}
		if f, err := reader.Read(ctx, binary); err != nil {
			app.notef("warning: no demands were derived from %v", err)
		} else {
			files = append(files, f)
		}
	}
	needs, err := derive.Combine(j.spec.GetAlternatives(), files, cards)
	app.warn(needs.Warnings)
	j.spec.Alternatives, j.spec.Preferred, j.spec.Binaries = needs.Alternatives, needs.Preferred, derive.ForNodes(files, j.workFolder)
	return err
}
