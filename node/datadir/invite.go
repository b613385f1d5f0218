package datadir

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
)

const (
	// InviteFile tells a service how to enter a mesh at its first start. It holds an invite, or FoundMesh.
	InviteFile = ".cloopd-invite"
	// FoundMesh stands for up --new.
	FoundMesh = "new"
)

// PendingInvite returns the content of the InviteFile of the data folder at path, or "" without one.
func PendingInvite(path string) (string, error) {
	file := filepath.Join(path, InviteFile)
	if _, missing := os.Lstat(file); missing != nil {
		return "", nil // Open says what is wrong with the folder
	}
	text, err := os.ReadFile(file)
	return strings.TrimSpace(string(text)), err
}

// SpendInvite deletes the InviteFile once the node answers, which it does only as a member.
func SpendInvite(ctx context.Context, path string) {
	for ok := true; ok; ok = host.Sleep(ctx, 50*time.Millisecond) {
		if Answers(ctx, path) && os.RemoveAll(filepath.Join(path, InviteFile)) == nil {
			return
		}
	}
}

// Answers reports whether a node listens in the data folder at path.
func Answers(ctx context.Context, path string) bool {
	conn, err := Dial(ctx, path)
	return err == nil && conn.Close() == nil
}

// PeekIdentity returns the identity in the data folder at path, or nil, without taking its lock.
func PeekIdentity(path string) (*Identity, error) {
	return Load[Identity](&Dir{root: path}, IdentityFile)
}
