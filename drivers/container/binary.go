package container

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/policy"
)

// installInit returns a copy of the program, or of the running one. Unlike the file that was started, the
// copy stays this version whatever an upgrade does, and any user may execute it.
func (s state) installInit(program string) (string, error) {
	if program == "" && strings.Contains(readLine("/proc/self/maps"), "/ld-") {
		return "", errors.New("this cloopd needs the host's C library, so it cannot start in an image; build it with CGO_ENABLED=0")
	}
	source, err := os.Open(cmp.Or(program, "/proc/self/exe"))
	if err != nil {
		return "", err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return "", err
	}
	dir, err := s.folder(initsDir)
	if err != nil {
		return "", err
	}
	turn, err := lockFile(dir, os.O_RDONLY, exclusive) // among the node's executors
	if err != nil {
		return "", err
	}
	defer turn.Close()
	path := filepath.Join(dir, policy.DeriveID(20, fmt.Sprint(idOf(info).Inode, info.Size(), info.ModTime().UnixNano())))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return "", err
	}
	defer func() { _ = pending.Cleanup() }() // or a sweep does
	if _, err := io.Copy(pending, source); err != nil {
		return "", err
	}
	return path, pending.CloseAtomicallyReplace()
}
