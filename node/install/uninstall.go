package install

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// Uninstall ends the service and removes its files. With purge it also deletes the node, and the service's user.
func (in *Installer) Uninstall(ctx context.Context, purge bool) error {
	p, err := in.Plan()
	if err != nil {
		return err
	}
	dir, installed := in.path(in.Dir()), in.has(p.Files[0].Path)
	if attempts, _ := os.ReadDir(filepath.Join(dir, datadir.AttemptsDir)); installed && len(attempts) > 0 && !in.Force {
		return policy.Refuse(policy.Conflict, "the node has runs that have not ended").Hint("cloopd node drain NAME waits for them, and --force kills them")
	}
	files := []string{in.Dir() + "/" + datadir.InviteFile}
	if installed {
		in.stop(ctx, p)
	}
	if (installed || purge) && in.DryRun == nil && datadir.Answers(ctx, dir) {
		return policy.Refuse(policy.Conflict, "a node is still running on %s", dir).Hint("stop it first")
	}
	if installed {
		for _, kill := range p.Kill {
			_ = in.run(ctx, kill) // each fails if there is nothing to end
		}
		if in.User == nil && in.AppArmor && in.has(profileFile) {
			_ = in.run(ctx, Command{"apparmor_parser", "--remove", profileFile}) // it may never have been loaded
		}
		files = append(files, in.Binary(), in.Binary()+oldSuffix)
	}
	if purge && p.LogFile != "" {
		files = append(files, p.LogFile)
	}
	for _, f := range p.Files {
		files = append(files, f.Path)
	}
	for _, file := range files {
		err = errors.Join(err, in.remove(file))
	}
	if installed {
		err = errors.Join(err, in.run(ctx, p.Unload...))
	}
	if purge && in.has(in.Dir()) {
		err = errors.Join(err, in.change(func() error { return removeNode(dir) }, "remove %s and all that it holds", dir))
	}
	return errors.Join(err, in.releaseAccount(ctx, purge))
}

// removeNode deletes a data folder. One that is a mount point, or a link to another disk, is emptied.
func removeNode(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, drivers.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	if last := os.Remove(dir); !errors.Is(last, syscall.EBUSY) {
		err = errors.Join(err, last)
	}
	return err
}

// releaseAccount deletes the secrets that killed runs have left in memory, and with purge the service's user.
func (in *Installer) releaseAccount(ctx context.Context, purge bool) (err error) {
	service, missing := user.Lookup(account)
	if in.User != nil || in.Root != "" || missing != nil || service.HomeDir != in.Dir() {
		return nil
	}
	memory, _ := host.MemoryDir() // without one there are none
	entries, _ := os.ReadDir(memory)
	for _, entry := range entries {
		if info, gone := entry.Info(); gone == nil && strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid)) == service.Uid {
			left := filepath.Join(memory, entry.Name())
			err = errors.Join(err, in.change(func() error { return os.RemoveAll(left) }, "remove %s", left))
		}
	}
	if !purge {
		return err
	}
	remove := Command{"userdel", "--force", account} // the processes that were killed may not have been collected yet
	if _, missing := exec.LookPath(remove[0]); missing != nil {
		remove = Command{"deluser", account}
	}
	return errors.Join(err, in.run(ctx, remove))
}
