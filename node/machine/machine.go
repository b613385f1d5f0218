// Package machine reads what a node needs to know about the computer that it runs on.
package machine

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// Platform returns the operating system and the architecture.
func Platform() policy.Platform { return policy.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH} }

// Space returns the size of the file system that holds path, and what is free to an ordinary user.
func Space(path string) (total, free policy.Size, err error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return 0, 0, fmt.Errorf("measure the disk of %s: %w", path, err)
	}
	return policy.Size(fs.Blocks) * policy.Size(fs.Bsize), policy.Size(fs.Bavail) * policy.Size(fs.Bsize), nil
}
