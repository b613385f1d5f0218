// Package harness finds the coding agents that a node has, and installs those that its config allows.
package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloopd/cloopd/policy"
)

const (
	maxInstallTime = 10 * time.Minute
	// rest is how long a node offers no harness that it has failed to install, so that runs go elsewhere.
	rest = 5 * time.Minute
)

// Shelf is a node's harnesses.
type Shelf struct {
	dir           string
	path, allowed []string
	log           *slog.Logger
	// installing has room for one.
	installing chan struct{}

	mu     sync.Mutex
	failed map[string]time.Time
}

// New returns a shelf that looks in the folders of path, and may install the allowed harnesses into dir.
func New(dir string, path, allowed []string, log *slog.Logger) *Shelf {
	return &Shelf{dir: dir, path: path, allowed: allowed, log: log, installing: make(chan struct{}, 1), failed: map[string]time.Time{}}
}

// Facts looks at files only, and runs nothing.
func (s *Shelf) Facts() (f policy.HarnessFacts) {
	for _, h := range policy.Harnesses() {
		switch {
		case s.onPath(h.Name) != "" || s.installed(&h) != "":
			f.Present = append(f.Present, h.Name)
		case s.obstacle(h.Name) == "":
			f.Installable = append(f.Installable, h.Name)
		}
	}
	return f
}

func (s *Shelf) onPath(name string) string {
	for _, dir := range s.path {
		if file := filepath.Join(dir, name); isProgram(file) {
			return file
		}
	}
	return ""
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// folder is where the pinned version goes.
func (s *Shelf) folder(h *policy.Harness) string {
	return filepath.Join(s.dir, h.Name+h.Package[strings.LastIndexByte(h.Package, '@'):])
}

func (s *Shelf) installed(h *policy.Harness) string {
	if !slices.Contains(s.allowed, h.Name) {
		return ""
	}
	return programIn(s.folder(h), h)
}

func programIn(dir string, h *policy.Harness) string {
	dir = filepath.Join(dir, "node_modules")
	found, _ := fs.Glob(os.DirFS(dir), h.Program) // the pattern is the table's
	if len(found) == 0 {
		return ""
	}
	return filepath.Join(dir, found[0])
}

// obstacle says why the harness cannot be installed now, or is empty.
func (s *Shelf) obstacle(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch failed, ok := s.failed[name]; {
	case !slices.Contains(s.allowed, name):
		return "the node was not started with --install-harness " + name
	case s.onPath("npm") == "":
		return "the node has no npm"
	case runtime.GOARCH == "arm" && name != "gemini":
		return "it has no build for 32-bit ARM"
	case ok && time.Since(failed) < rest:
		return "installing it has just failed, as the node's log tells"
	}
	return ""
}

// Provide installs a harness unless the node has it. It returns the program and the folder that a
// box must be shown, both empty for one on the PATH.
func (s *Shelf) Provide(ctx context.Context, h *policy.Harness) (program, folder string, err error) {
	if s.onPath(h.Name) != "" {
		return "", "", nil
	}
	if s.installed(h) == "" {
		err = s.installOnce(ctx, h)
	}
	return s.installed(h), s.folder(h), err
}

func (s *Shelf) installOnce(ctx context.Context, h *policy.Harness) error {
	select {
	case s.installing <- struct{}{}:
		defer func() { <-s.installing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.installed(h) != "" {
		return nil
	}
	if why := s.obstacle(h.Name); why != "" {
		return policy.Refuse(policy.Conflict, "%s is not installed, and %s", h.Name, why)
	}
	s.log.Info("installing a harness", "package", h.Package)
	err := s.install(ctx, h)
	if err == nil || ctx.Err() != nil {
		return err
	}
	s.log.Warn("cannot install a harness", "package", h.Package, "error", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed[h.Name] = time.Now()
	return fmt.Errorf("install %s: %w", h.Package, err)
}

// install makes the harness's folder, whole or not at all. No code of the package runs outside a box.
func (s *Shelf) install(ctx context.Context, h *policy.Harness) error {
	ctx, cancel := context.WithTimeoutCause(ctx, maxInstallTime, fmt.Errorf("npm took more than %s", maxInstallTime))
	defer cancel()
	partial := filepath.Join(s.dir, "partial")
	prefix := filepath.Join(partial, "prefix")
	defer os.RemoveAll(partial)
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(prefix, 0o700)); err != nil {
		return err
	}
	npm := exec.CommandContext(ctx, s.onPath("npm"), "install", "--prefix", prefix, "--ignore-scripts", "--include=optional", "--global=false",
		"--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", h.Package)
	// The operator's registry, proxy and cache hold. By default the download is not kept.
	npm.Env = slices.DeleteFunc(append([]string{"npm_config_cache=" + filepath.Join(partial, "cache")}, os.Environ()...),
		func(pair string) bool { return strings.HasPrefix(pair, "CLOOP_") })
	npm.Dir, npm.WaitDelay = prefix, time.Second
	if said, err := npm.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.300s", cmp.Or(context.Cause(ctx), err), strings.Join(strings.Fields(strings.ReplaceAll(string(said), "npm error", "")), " "))
	}
	if !isProgram(programIn(prefix, h)) {
		return fmt.Errorf("it has no program for %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	if err := filepath.WalkDir(prefix, publish); err != nil {
		return err
	}
	s.prune(h)
	return errors.Join(os.RemoveAll(s.folder(h)), os.Rename(prefix, s.folder(h)))
}

// publish makes a file durable, and readable for the box's user whatever the umask was.
func publish(path string, entry fs.DirEntry, err error) error {
	if err != nil || entry.Type() == fs.ModeSymlink {
		return err
	}
	mode := fs.FileMode(0o644)
	if entry.IsDir() || isProgram(path) {
		mode = 0o755
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(mode), file.Sync(), file.Close())
}

// prune removes the versions of earlier releases but the latest, which a workload that outlived an upgrade may be using.
func (s *Shelf) prune(h *policy.Harness) {
	old, _ := fs.Glob(os.DirFS(s.dir), h.Name+"@*")
	made := func(name string) (t time.Time) {
		if info, err := os.Stat(filepath.Join(s.dir, name)); err == nil {
			t = info.ModTime()
		}
		return t
	}
	slices.SortFunc(old, func(a, b string) int { return made(a).Compare(made(b)) })
	for _, name := range old[:max(len(old)-1, 0)] {
		if err := os.RemoveAll(filepath.Join(s.dir, name)); err != nil {
			s.log.Warn("cannot remove an old harness", "error", err)
		}
	}
}
