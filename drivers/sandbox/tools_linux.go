package sandbox

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// tools finds what the programs on the host's PATH need in order to run in a box.
type tools struct {
	view *view
	home string
	// env holds the K=V pairs by which tools find their files once HOME is another.
	env     []string
	scanned map[string]bool
}

// findTools adds the programs in the folders of path to v. It returns the box's
// default environment for them, PATH included.
func findTools(v *view, path []string, home string) []string {
	t := &tools{view: v, home: resolve(cmp.Or(home, "/")), scanned: map[string]bool{}}
	for _, dir := range path {
		t.addBin(dir)
	}
	path = slices.DeleteFunc(slices.Clone(path), func(dir string) bool { return !v.shows(resolve(dir)) })
	return append(t.env, "PATH="+strings.Join(path, ":"))
}

// tooWide reports whether dir holds a home or other things that showing a tool must not show.
func (t *tools) tooWide(dir string) bool {
	dir = resolve(dir)
	return within(t.home, dir) || filepath.Dir(dir) == "/home" || within(dir, "/mnt/c") || // the last is Windows, under WSL
		slices.Contains([]string{"/home", "/root", "/run", "/var", "/var/tmp", filepath.Join(t.home, ".local")}, dir)
}

// show adds path if it exists and is not too wide.
func (t *tools) show(path string) bool {
	if _, err := os.Stat(path); err != nil || t.tooWide(path) {
		return false
	}
	if within(resolve(path), "/usr") { // its credentials are among systemSecrets
		return t.view.add(path) == nil
	}
	return t.view.addGuarded(path) == nil
}

// addBin adds a folder of programs, the installation that it belongs to, and what its links lead to.
func (t *tools) addBin(dir string) {
	if t.scanned[dir] {
		return
	}
	t.scanned[dir] = true
	resolved := resolve(dir)
	if within(resolved, "/usr", "/bin", "/sbin", "/nix", "/gnu") && !within(resolved, "/usr/local") {
		_ = t.view.add(dir) // the distribution's programs need nothing outside its folders
		return
	}
	if !t.addInstallation(dir) {
		return
	}
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed may still be searched
	for _, entry := range entries {
		if entry.Name() == "rustup" {
			t.addRustup()
		}
		if entry.Type() == fs.ModeSymlink {
			t.follow(filepath.Join(resolved, entry.Name()))
		}
	}
}

// addInstallation adds a folder of programs with what lies beside it: everything where
// the parent is known to be an installation, else only libraries. It reports whether it could.
func (t *tools) addInstallation(bin string) bool {
	prefix := filepath.Dir(bin)
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(prefix, name))
		return err == nil
	}
	// Version managers in pyenv's manner, conda, Go, Node, a JDK, Homebrew.
	if slices.ContainsFunc([]string{"shims", "conda-meta", "pkg/tool", "include/node", "lib/jvm.cfg", "Cellar"}, has) && t.show(prefix) {
		return t.view.add(bin) == nil
	}
	if !t.show(bin) {
		return false
	}
	if filepath.Base(bin) != "bin" || resolve(prefix) == t.home {
		return true
	}
	for _, name := range []string{"lib", "lib64", "libexec", "include", "pyvenv.cfg"} {
		t.show(filepath.Join(prefix, name))
	}
	if resolve(prefix) == filepath.Join(t.home, ".local") {
		t.env = append(t.env, "PYTHONUSERBASE="+prefix)
	}
	return true
}

func (t *tools) addRustup() {
	if home := cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(t.home, ".rustup")); filepath.IsAbs(home) && t.show(filepath.Clean(home)) {
		t.env = append(t.env, "RUSTUP_HOME="+home)
	}
}

// follow adds the program that a link leads to.
func (t *tools) follow(link string) {
	target, err := os.Readlink(link)
	if err != nil || !strings.Contains(target, "/") || !isProgram(link) {
		return
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(link), target)
	}
	target = filepath.Clean(target)
	if before, _, ok := strings.Cut(target, "/node_modules/"); ok {
		t.show(before + "/node_modules")
	} else if dir := filepath.Dir(target); filepath.Base(dir) == "bin" {
		t.addBin(dir)
	} else if !t.view.shows(resolve(target)) || !t.view.shows(target) {
		_ = t.view.add(target) // what has no place in a box stays out
	}
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
