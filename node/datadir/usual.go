package datadir

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// SystemDir is the data folder of root's node, and of the system's service.
const SystemDir = "/var/lib/cloopd"

// Default returns the data folder of a node that is given none: the system's for root, and otherwise the user's own.
func Default() (string, error) {
	if os.Getuid() == 0 {
		return SystemDir, nil
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "cloopd"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("find a data folder: %w; name one with --dir", err)
	}
	return filepath.Join(home, ".local", "state", "cloopd"), nil
}

// DevPrefix starts the name of the temporary folder of this user's cloopd dev.
func DevPrefix() string { return fmt.Sprintf("cloopd-dev-%d-", os.Getuid()) }

// Usual returns the folders where a node may be running, in the order that commands prefer them.
func Usual() []string {
	own, _ := Default()
	dirs := slices.Compact([]string{cmp.Or(own, SystemDir), SystemDir})
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), DevPrefix()) {
			continue
		}
		// Anybody can make a folder of that name, and would be sent this user's checkouts.
		if info, err := entry.Info(); err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid() {
			dirs = append(dirs, filepath.Join(os.TempDir(), entry.Name()))
		}
	}
	return dirs
}
