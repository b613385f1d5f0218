package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// CheckBind reports whether a run may be given the folder dir in place. All
// paths are absolute, with their links resolved. homes lists the home folders
// that lie outside the usual places.
func CheckBind(dir string, dataFolders, homes []string) error {
	refuse := func(why string) error { return fmt.Errorf("cannot bind %s: %s", dir, why) }
	if !path.IsAbs(dir) || path.Clean(dir) != dir {
		return refuse("the path must be absolute and clean")
	}
	// macOS ignores case, and keeps /etc, /tmp and /var under /private.
	plain := strings.ToLower(dir)
	if rest, ok := strings.CutPrefix(plain, "/private/"); ok {
		plain = "/" + rest
	}
	above := func(inner string) bool { return isFolderWithin(strings.ToLower(inner), strings.ToLower(dir)) }
	if isSystemFolder(plain) {
		return refuse("it is a system folder; name the project's own folder")
	}
	if plain == "/root" || slices.Contains([]string{"/home", "/users", "/var/home"}, path.Dir(plain)) || slices.ContainsFunc(homes, above) {
		return refuse("that would hand over a whole home folder; name the project's own folder")
	}
	for _, data := range dataFolders {
		if above(data) || isFolderWithin(strings.ToLower(dir), strings.ToLower(data)) {
			return refuse("it overlaps the cloopd data folder " + data + "; name a folder apart from it")
		}
	}
	return nil
}

func isSystemFolder(dir string) bool {
	holds := func(outer string) bool { return isFolderWithin(dir, outer) }
	// These hold users' folders, but are the system's themselves.
	shelves := []string{"/home", "/users", "/tmp", "/mnt", "/media", "/opt", "/srv", "/volumes", "/var/tmp", "/var/home", "/var/folders", "/var/www", "/run/media"}
	if dir == "/" || dir == "/private" || slices.Contains(shelves, dir) {
		return true
	}
	return !slices.ContainsFunc(shelves, holds) && slices.ContainsFunc([]string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/proc", "/run", "/sbin", "/snap", "/sys", "/usr", "/var",
		"/system", "/library", "/applications",
	}, holds)
}

func isFolderWithin(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

// FolderMode is who owns a folder and what its permission bits are.
type FolderMode struct {
	UID, GID int
	Perm     uint32
}

// Allows reports whether a user in the given groups has all the bits of want: 4 to read, 2 to write, 1 to enter.
func (m FolderMode) Allows(uid int, groups []int, want uint32) bool {
	switch {
	case uid == 0:
		return true
	case uid == m.UID:
		want <<= 6
	case slices.Contains(groups, m.GID):
		want <<= 3
	}
	return m.Perm&want == want
}
