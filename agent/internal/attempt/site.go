package attempt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/agent/internal/image"
	"github.com/sched/sched/agent/internal/shim"
)

// site is who runs a job on this node, and where.
type site struct {
	Account     account.Account
	Folder      string
	Checkpoints string
}

func (a *Attempt) path(name string) string    { return filepath.Join(a.dir, name) }
func (a *Attempt) scratch(rank uint32) string { return a.path(fmt.Sprintf("scratch.%d", rank)) }
func (a *Attempt) logPath(rank uint32) string { return shim.LogPath(a.taskDir(0, rank)) }

func (a *Attempt) taskDir(step, rank uint32) string {
	return a.path(fmt.Sprintf("%s/%d.%d", tasksFolder, step, rank))
}

const (
	tasksFolder = "tasks"
	hostFile    = "hosts"
	// Passable lets a job's account reach its own folders beneath one, and list nothing.
	Passable = 0o711
)

// localSize is the number of the job's tasks on each node.
func (a *Attempt) localSize() uint32 {
	if a.spec.GetPerGpu() {
		return uint32(max(len(a.order.GetDevices()), 1))
	}
	return 1
}

func (a *Attempt) worldSize() uint32 { return a.localSize() * uint32(len(a.order.GetAddresses())) }

// ranks lists this node's.
func (a *Attempt) ranks() []uint32 {
	ranks := make([]uint32, a.localSize())
	for i := range ranks {
		ranks[i] = a.order.GetNodeRank()*a.localSize() + uint32(i)
	}
	return ranks
}

func (a *Attempt) findSite() (*site, error) {
	runAs, err := a.findAccount()
	if err != nil {
		return nil, err
	}
	s := &site{Account: runAs, Folder: a.spec.GetFolder(), Checkpoints: a.path("checkpoints")}
	if a.hasFreshFolder() {
		s.Folder = a.path("folder")
	}
	if shared := a.order.GetSharedCheckpoints(); shared != "" {
		s.Checkpoints = filepath.Join(shared, fmt.Sprintf("job-%d", a.id.GetJob()))
		if a.order.ArrayIndex != nil {
			s.Checkpoints += fmt.Sprintf("_%d", a.order.GetArrayIndex())
		}
	}
	return s, nil
}

func (a *Attempt) hasFreshFolder() bool { return a.spec.GetBundle() != nil || a.spec.GetFolder() == "" }

func (a *Attempt) findAccount() (account.Account, error) {
	owner, own := a.order.GetOwner(), account.Current()
	if users := a.node.Users; len(users) > 0 && !slices.Contains(users, owner) {
		return own, unfit(fmt.Errorf("it runs the jobs of %s, and not those of %q", strings.Join(users, ", "), owner))
	}
	if own.UID != 0 {
		return own, nil
	}
	found, err := own, error(nil)
	if owner != own.Name {
		found, err = account.Lookup(owner)
	}
	if err == nil && found.UID == 0 && !a.order.GetAllowRoot() {
		err = fmt.Errorf("account %q is root, and the cluster does not let jobs run as root; submit with a user's token", owner)
	}
	return found, err
}

// makeFolders starts from nothing, so it is only for an attempt of which no task has started.
func (a *Attempt) makeFolders() error {
	if a.adopted {
		if err := removeTree(a.dir); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Mkdir(a.dir, Passable), os.Chmod(a.dir, Passable), os.Mkdir(a.path(tasksFolder), 0o700)); err != nil {
		return err
	}
	var hosts strings.Builder
	for _, address := range a.order.GetAddresses() {
		fmt.Fprintf(&hosts, "%s slots=%d\n", address, max(len(a.order.GetDevices()), 1))
	}
	handed := []string{a.path(hostFile)}
	if err := os.WriteFile(handed[0], []byte(hosts.String()), 0o400); err != nil {
		return err
	}
	if a.hasFreshFolder() {
		handed = append(handed, a.site.Folder)
	}
	if a.order.GetSharedCheckpoints() == "" {
		handed = append(handed, a.site.Checkpoints)
	}
	for _, rank := range a.ranks() {
		handed = append(handed, a.scratch(rank))
	}
	for _, folder := range handed[1:] {
		if err := os.Mkdir(folder, 0o700); err != nil {
			return err
		}
	}
	for _, path := range handed {
		if err := a.site.handOver(path); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) handOver(path string) error {
	if s.Account.IsCurrent() {
		return nil
	}
	return os.Lchown(path, int(s.Account.UID), int(s.Account.GID))
}

// checkReach finds out whether the account can get to the job's folder, and to those that the agent made.
func (a *Attempt) checkReach() error {
	enter := func(folder string) error {
		return a.site.Account.Do(func() error { return unix.Stat(folder+"/.", new(unix.Stat_t)) })
	}
	if err := enter(a.dir); err != nil {
		return fmt.Errorf("account %q cannot reach the agent's data folder %s: %w; every folder above it needs mode o+x", a.site.Account.Name, filepath.Dir(a.node.Dir), err)
	}
	if err := enter(a.site.Folder); err != nil {
		return fmt.Errorf("folder %q cannot be entered by account %q: %w; to ship it to the node, use files", a.site.Folder, a.site.Account.Name, err)
	}
	return nil
}

func (s *site) checkImage(runtime, name string) error {
	file := image.File(runtime, name, s.Folder)
	if file == "" {
		return nil
	}
	if err := s.Account.Do(func() error { return unix.Stat(file, new(unix.Stat_t)) }); err != nil {
		return fmt.Errorf("image %q cannot be found by account %q, working in %s: %w", name, s.Account.Name, s.Folder, err)
	}
	return nil
}

// makeSharedCheckpoints acts as the account, since root counts for nothing on many network file systems.
func (s *site) makeSharedCheckpoints() error {
	return s.Account.Do(func() error {
		if err := os.Mkdir(s.Checkpoints, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("account %q cannot make its checkpoint folder: %w; the shared folder must exist on every node, with mode 1777", s.Account.Name, err)
		}
		// Anyone can guess the name, and a checkpoint is often code.
		info, err := os.Lstat(s.Checkpoints)
		if err == nil && (!info.IsDir() || info.Sys().(*syscall.Stat_t).Uid != s.Account.UID) {
			err = fmt.Errorf("%s is in the way of the job's checkpoint folder, and is no folder of account %q", s.Checkpoints, s.Account.Name)
		}
		return err
	})
}

// removeTree also removes folders that a job made read-only, which stop anyone but root.
func removeTree(dir string) error {
	if err := os.RemoveAll(dir); err == nil || os.Geteuid() == 0 {
		return err
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // the second try says what is left
		}
		return nil
	})
	return os.RemoveAll(dir)
}
