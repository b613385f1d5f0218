package drivers

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Shell runs executable files that are neither binaries nor start with "#!".
const Shell = "/bin/sh"

// Command is a job's command with its whole environment, in the box's own paths.
type Command struct {
	Argv, Env []string
	// Dir is where it starts.
	Dir string
}

// Command returns the job's command for a box that has the workspace and the cache
// (empty for none) at these paths. defaults are the driver's K=V pairs.
func (j Job) Command(workspace, cache string, defaults []string) Command {
	dir := filepath.Join(workspace, j.Subdir)
	env := append([]string{"LANG=C.UTF-8", Term(j.TTY), "PWD=" + dir}, defaults...)
	if cache != "" {
		env = append(env,
			"XDG_CACHE_HOME="+cache,
			"GOCACHE="+cache+"/go-build",
			"GOMODCACHE="+cache+"/go-mod",
			"npm_config_cache="+cache+"/npm",
			"PIP_CACHE_DIR="+cache+"/pip",
			"CARGO_HOME="+cache+"/cargo",
		)
	}
	return Command{Argv: j.Argv, Env: lastOfEachName(append(env, j.Env...)), Dir: dir}
}

// Term is the K=V pair that tells a command whether it has a terminal.
func Term(tty bool) string {
	if tty {
		return "TERM=xterm-256color"
	}
	return "TERM=dumb"
}

// Beside returns another command in the same folder, with the K=V pairs of env on top of c's.
func (c Command) Beside(argv, env []string) Command {
	return Command{Argv: argv, Env: lastOfEachName(slices.Concat(c.Env, env)), Dir: c.Dir}
}

// CacheFor returns the job's cache if the host user uid owns it, else "".
func (j Job) CacheFor(uid int) string {
	if j.User == nil || j.Cache == "" {
		return j.Cache
	}
	if info, err := os.Stat(j.Cache); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid {
		return j.Cache
	}
	return ""
}

func lastOfEachName(env []string) []string {
	seen := make(map[string]bool, len(env))
	kept := make([]string, 0, len(env))
	for _, pair := range slices.Backward(env) {
		if name, _, _ := strings.Cut(pair, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, pair)
		}
	}
	slices.Reverse(kept)
	return kept
}

// Candidates lists the files to try to execute, in order, as a shell searches PATH.
func (c Command) Candidates() []string {
	name := c.Argv[0]
	if strings.Contains(name, "/") {
		return []string{name}
	}
	var files []string
	for _, pair := range c.Env {
		if path, ok := strings.CutPrefix(pair, "PATH="); ok {
			for _, dir := range filepath.SplitList(path) {
				files = append(files, filepath.Join(dir, name))
			}
		}
	}
	return files
}

// HostPath returns the absolute folders of the daemon's PATH, then the system's, each once.
func HostPath() []string {
	var dirs []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") {
		if dir = filepath.Clean(dir); filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
