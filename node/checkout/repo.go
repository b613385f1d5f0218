// Package checkout is the user's side of a run: it snapshots a git checkout,
// and brings a run's changes back into it. The daemon uses it only on empty repositories of its own, for diffs.
package checkout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/git"
)

// ErrNotCheckout says that a folder is not inside a git working tree.
var ErrNotCheckout = errors.New("not in a git checkout")

// Repo is a user's checkout.
type Repo struct {
	top, subdir string
	// gitDir is this working tree's own; commonDir is shared with linked worktrees.
	gitDir, commonDir string
	format            git.Format
	git               git.Runner
	settings          settings
}

// Open finds the checkout that holds dir. It returns ErrNotCheckout if there
// is none, and another error if there is one that git cannot use.
func Open(ctx context.Context, dir string) (*Repo, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	top, err := findTop(dir)
	if err != nil {
		return nil, err
	}
	r, err := openAt(ctx, top)
	if err != nil {
		return nil, fmt.Errorf("cannot use the checkout at %s: %w", top, err)
	}
	r.subdir = strings.TrimPrefix(strings.TrimPrefix(dir, top), "/")
	return r, nil
}

// findTop looks upwards for .git and stops where git does. It costs no process outside a checkout.
func findTop(dir string) (string, error) {
	ceilings := filepath.SplitList(os.Getenv("GIT_CEILING_DIRECTORIES"))
	var here, above unix.Stat_t
	for filepath.Base(dir) != ".git" {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("cannot look for a checkout: %w", err)
		}
		parent := filepath.Dir(dir)
		if parent == dir || slices.Contains(ceilings, parent) || unix.Stat(dir, &here) != nil || unix.Stat(parent, &above) != nil || here.Dev != above.Dev {
			break
		}
		dir = parent
	}
	return "", ErrNotCheckout
}

func openAt(ctx context.Context, top string) (*Repo, error) {
	// The ceiling keeps git from passing over a broken .git for an outer one.
	r := &Repo{top: top, git: git.Runner{Dir: top, User: true, Env: []string{"GIT_CEILING_DIRECTORIES=" + filepath.Dir(top)}}}
	var group errgroup.Group
	group.Go(func() (err error) {
		r.settings, err = readSettings(ctx, r.git)
		return err
	})
	out, err := r.git.Output(ctx, nil, "rev-parse", "--is-inside-work-tree", "--show-object-format", "--git-dir", "--git-common-dir")
	if unread := group.Wait(); err == nil {
		err = unread
	}
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimSuffix(out, "\n"), "\n")
	if len(lines) != 4 || (lines[1] != string(git.SHA1) && lines[1] != string(git.SHA256)) {
		return nil, fmt.Errorf("git rev-parse answered %q; cloopd needs git 2.32 or later", out)
	}
	if lines[0] != "true" {
		return nil, ErrNotCheckout
	}
	r.format, r.gitDir = git.Format(lines[1]), r.absolute(lines[2])
	r.commonDir, err = filepath.EvalSymlinks(r.absolute(lines[3]))
	return r, err
}

func (r *Repo) absolute(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(r.top, name)
}

func (r *Repo) objects() string { return filepath.Join(r.commonDir, "objects") }

// Key identifies the repository on this machine. Its linked worktrees share it.
func (r *Repo) Key() string {
	sum := sha256.Sum256([]byte(r.commonDir))
	return hex.EncodeToString(sum[:12])
}

// Upstream returns the URL of the remote that the checkout's branch follows, or else of origin, and the branch's name there. Either may be empty.
func (r *Repo) Upstream(ctx context.Context) (url, branch string) {
	ask := func(args ...string) string {
		out, _ := r.git.Output(ctx, nil, args...) // git fails where there is nothing to say
		return strings.TrimSpace(out)
	}
	setting := "branch." + ask("symbolic-ref", "--short", "-q", "HEAD")
	return ask("config", "remote."+cmp.Or(ask("config", setting+".remote"), "origin")+".url"), strings.TrimPrefix(ask("config", setting+".merge"), "refs/heads/")
}

// Top returns the working tree's top folder.
func (r *Repo) Top() string { return r.top }

// Subdir returns the folder that Open was given, relative to Top. It is empty at the top.
func (r *Repo) Subdir() string { return r.subdir }
