package container

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/policy"
)

// installInit returns a copy of the program, or of the running one. Unlike the file that was started, the
// copy stays this version whatever an upgrade does, and any user may execute it.
func (s state) installInit(program string) (string, error) {
	source, err := inner.Open(program)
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
	path := filepath.Join(dir, policy.DeriveID(20, fmt.Sprint(inner.IDOf(info).Inode, info.Size(), info.ModTime().UnixNano())))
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
