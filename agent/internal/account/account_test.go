package account

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func write(t *testing.T, path, text string, mode fs.FileMode) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDirectoryAndFilesAgree(t *testing.T) {
	dir := t.TempDir()
	const entry = "trainer:x:5001:500:A Trainer:/home/trainer:"
	for name, d := range map[string]database{
		"getent": {getent: write(t, dir+"/getent", `#!/bin/sh
case "$*" in
"passwd trainer" | "passwd 5001") echo '`+entry+`' ;;
"initgroups trainer") echo 'trainer    44 600' ;;
*) exit 2 ;;
esac`, 0o755)},
		"files": {
			getent: "no-such-getent",
			passwd: write(t, dir+"/passwd", "# comment\n"+entry+"\n", 0o644),
			group:  write(t, dir+"/group", "video:x:44:other,trainer\nlab:x:600:trainer\nnot:x:7:trainers\n", 0o644),
		},
	} {
		got, err := d.lookup("trainer")
		want := Account{Name: "trainer", UID: 5001, GID: 500, Groups: []uint32{44, 500, 600}, Home: "/home/trainer", Shell: "/bin/sh"}
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", name, err, diff)
		}
		if _, err := d.lookup("5001"); !errors.Is(err, ErrUnknown) {
			t.Errorf("%s: a number passed for a name: %v", name, err)
		}
	}
}

func TestUnknownAccountIsNamed(t *testing.T) {
	for _, name := range []string{"no-such-account", "", "0", "--help", "root\n", "root:x"} {
		if _, err := Lookup(name); !errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), strconv.Quote(name)) {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestCurrent(t *testing.T) {
	if a := Current(); !a.IsCurrent() || a.Name == "" || int(a.GID) != os.Getegid() {
		t.Errorf("got %+v", a)
	}
}

func TestDoHasOnlyTheAccountsRights(t *testing.T) {
	other := Account{Name: "other", UID: 54321, GID: 54321, Groups: []uint32{54322}}
	if os.Geteuid() != 0 {
		if err := other.Do(func() error { return nil }); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("acted as another account without being root: %v", err)
		}
		return
	}
	dir := t.TempDir()
	roots, shared := write(t, dir+"/roots", "", 0o660), write(t, dir+"/shared", "", 0o660)
	if err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o777), os.Chown(shared, 0, 54322)); err != nil {
		t.Fatal(err)
	}
	for range 50 {
		err := other.Do(func() error {
			if _, err := os.ReadFile(roots); !errors.Is(err, fs.ErrPermission) {
				t.Errorf("reading root's file: %v", err)
			}
			_, err := os.ReadFile(shared)
			return errors.Join(err, os.WriteFile(dir+"/made", nil, 0o600))
		})
		if _, after := os.ReadFile(roots); err != nil || after != nil {
			t.Fatalf("as the account: %v; as root afterwards: %v", err, after)
		}
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir+"/made", &stat); err != nil || stat.Uid != other.UID || stat.Gid != other.GID {
		t.Errorf("the new file belongs to %d:%d (%v)", stat.Uid, stat.Gid, err)
	}
}
