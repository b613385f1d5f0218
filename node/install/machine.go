package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

// Machine makes changes, or in a dry run describes them.
type Machine struct {
	// Root, if it is set, is a folder that stands for /. No command is run then.
	Root string
	// DryRun, if it is set, gets a description of each change, and none is made.
	DryRun io.Writer
}

func (m Machine) path(names ...string) string {
	return filepath.Join(append([]string{m.Root}, names...)...)
}

func (m Machine) has(path string) bool {
	_, err := os.Lstat(m.path(path))
	return err == nil
}

func (m Machine) live() bool { return m.Root == "" && m.DryRun == nil }

func (m Machine) change(do func() error, format string, args ...any) error {
	if m.DryRun == nil {
		return do()
	}
	_, err := fmt.Fprintf(m.DryRun, format+"\n", args...)
	return err
}

func (m Machine) run(ctx context.Context, commands ...Command) error {
	if m.Root != "" {
		return nil
	}
	for _, c := range commands {
		line := strings.Join(c, " ")
		if err := m.change(func() error {
			if out, err := exec.CommandContext(ctx, c[0], c[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", line, err, bytes.TrimSpace(out))
			}
			return nil
		}, "run %s", line); err != nil {
			return err
		}
	}
	return nil
}

// makeDir gives the folders that it makes their mode whatever the umask, since the service's user must pass through them.
func makeDir(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(path, mode), os.Chmod(path, mode))
}

// write replaces a file, and follows no link in its place. A private one goes to the owner of its folder.
func write(path string, mode fs.FileMode, content io.Reader) error {
	dir := filepath.Dir(path)
	if err := makeDir(dir, 0o755); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // nothing is left to clean once it is in place
	info, err := os.Stat(dir)
	if err == nil && mode&0o077 == 0 && os.Geteuid() == 0 {
		owner := info.Sys().(*syscall.Stat_t)
		err = file.Chown(int(owner.Uid), int(owner.Gid))
	}
	if err == nil {
		_, err = io.Copy(file, content)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return file.CloseAtomicallyReplace()
}

func (m Machine) put(f File) error {
	path := m.path(f.Path)
	switch {
	case !f.wanted():
		return m.remove(f.Path)
	case f.Link != "":
		return m.change(func() error {
			return errors.Join(makeDir(filepath.Dir(path), 0o755), renameio.Symlink(f.Link, path))
		}, "link %s to %s", path, f.Link)
	}
	shown := ""
	for line := range strings.Lines(f.Text) {
		if f.Mode&0o004 != 0 { // a private file stays so
			shown += strings.TrimRight("\n    "+line, " \n")
		}
	}
	return m.change(func() error { return write(path, f.Mode, strings.NewReader(f.Text)) }, "write %s, mode %o%s", path, f.Mode, shown)
}

func (m Machine) remove(path string) error {
	if !m.has(path) {
		return nil
	}
	return m.change(func() error {
		err := os.Remove(m.path(path))
		if dir := filepath.Dir(m.path(path)); filepath.Base(dir) == unit+".d" {
			_ = os.Remove(dir) // unless it has other drop-ins
		}
		return err
	}, "remove %s", m.path(path))
}

func (m Machine) rename(from, to string) error {
	return m.change(func() error { return os.Rename(m.path(from), m.path(to)) }, "move %s to %s", m.path(from), m.path(to))
}

// raise sets one of the kernel's settings, unless it is higher already.
func (m Machine) raise(key string, least int64) error {
	file := "/proc/sys/" + strings.ReplaceAll(key, ".", "/")
	text, _ := os.ReadFile(file)
	if now, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); m.Root != "" || now >= least {
		return nil
	}
	return m.change(func() error { return os.WriteFile(file, fmt.Append(nil, least), 0) }, "set %s to %d", key, least)
}
