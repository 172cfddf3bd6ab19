package depot

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// smallDisk mounts a file system of 1 MiB. That takes a namespace, so at first it runs the test again in one, and returns "".
func smallDisk(t *testing.T) string {
	const marker = "DEPOT_TEST_OWN_MOUNTS"
	if os.Getenv(marker) != "" {
		dir := t.TempDir()
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
			t.Skip(err)
		}
		t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
		return dir
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	switch {
	case cmd.Process == nil || strings.Contains(string(output), "--- SKIP"):
		t.Skipf("a small disk needs a user namespace that may mount tmpfs: %v %s", err, output)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	}
	return ""
}

func TestDiskFillsDuringAWrite(t *testing.T) {
	dir := smallDisk(t)
	if dir == "" {
		return
	}
	d, err := Open(Config{Dir: dir, ReserveBytes: 1})
	must(t, err)
	defer d.Close()
	s, stream := &server{Depot: d}, noise(300_000, 1)
	wantIs(t, s.tryPut(t, "s", noise(2<<20, 1)), ErrDiskFull, "is free")
	s.append(t, stream, 0, 100)

	// Something else takes the room after the depot has looked.
	s.freeBytes = func() (int64, error) { return 1 << 40, nil }
	filler := filepath.Join(dir, "filler")
	wantIs(t, os.WriteFile(filler, make([]byte, 1<<20), 0o600), syscall.ENOSPC)
	wantIs(t, s.tryPut(t, "s", stream), ErrDiskFull)
	if temps, _ := list(s.tmpDir()); len(temps) > 0 {
		t.Fatalf("the failed upload left %v", temps)
	}
	s.append(t, stream, 100, 200_000)

	must(t, os.Remove(filler))
	s.wantBlob(t, s.put(t, "s", stream))
	s.append(t, stream, 200_000, 300_000)
	wantRuns(t, s.runs(t, "out", stream), segment{0, 100}, segment{200_000, 100_000})
}
