package training

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

var codeBlock = regexp.MustCompile("(?s)\n```(\\w+)\n(.*?)```\n")

// TestTheManual starts the page's cluster, checks its job files and runs its sessions. A command
// must print the lines shown, in any order and among others; "…" stands for any text.
func TestTheManual(t *testing.T) {
	rig.NeedPython(t, "torch")
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "training.md"))
	rig.Must(t, err)
	var c *rig.Cluster
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		switch kind, text := block[1], block[2]; kind {
		case "sh":
			c = rig.Dev(t, strings.Fields(strings.TrimPrefix(text, "sched dev"))...)
			rig.Must(t, os.CopyFS(filepath.Join(c.Dir, "examples", "ddp"), os.DirFS(filepath.Join(rig.Root(), "examples", "ddp"))))
		case "yaml":
			c.Run("check", rig.Write(t, filepath.Join(c.Dir, "manual.yaml"), text))
		case "console":
			for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
				command, shown, _ := strings.Cut(step, "\n")
				typeIn(c, command, shown)
			}
		default:
			t.Fatalf("nothing runs a block of %s", kind)
		}
	}
}

func typeIn(c *rig.Cluster, command, shown string) {
	if folder, found := strings.CutPrefix(command, "cd "); found {
		c.Dir = filepath.Join(c.Dir, folder)
		return
	}
	ctx, cancel := context.WithTimeout(c.T.Context(), rig.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+command)
	cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), "SCHED_CONFIG="+c.Config, "PATH="+filepath.Dir(rig.Binary)+":"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	if err != nil && !strings.Contains(shown, " failed: ") {
		c.T.Fatalf("%s: %v\n%s", command, err, output)
	}
	for line := range strings.Lines(shown) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSuffix(line, "\n")), "…", ".*")
		if !regexp.MustCompile("(?m)^" + pattern + "$").Match(output) {
			c.T.Fatalf("%s: no line is %q in:\n%s", command, line, output)
		}
	}
}
