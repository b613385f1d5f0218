package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// maxObjects bounds the files taken from a workload's object folder.
const maxObjects = 500_000

// readHead returns the commit that the workload's HEAD names, or the zero ID.
// The files are read as text: git never opens the workload's repository.
func readHead(root *os.Root) (git.ID, error) {
	head, err := git.ReadHead(root, ".git/HEAD", 1024)
	ref, symbolic := strings.CutPrefix(strings.TrimSpace(string(head)), "ref: ")
	if err != nil || !symbolic || !policy.IsRefName(ref) {
		return git.ParseID(ref), err
	}
	loose, err := git.ReadHead(root, ".git/"+ref, 1024)
	if !git.IsGone(err) {
		return git.ParseID(strings.TrimSpace(string(loose))), err
	}
	packed, err := git.ReadHead(root, ".git/packed-refs", 16<<20)
	for line := range strings.Lines(string(packed)) {
		if id, name, _ := strings.Cut(strings.TrimSpace(line), " "); name == ref {
			return git.ParseID(id), nil
		}
	}
	return "", err
}

// copyObjects takes the workload's loose objects and packs into q, limit bytes
// at most. Every object is named anew from its content, and nothing else is
// read: no index, no alternates. What is damaged is passed over.
func copyObjects(ctx context.Context, top string, root *os.Root, q *git.Quarantine, limit int64) error {
	count := 0
	return walk(ctx, top, ".git/objects", func(e git.Entry) (bool, error) {
		if count++; count > maxObjects {
			return false, errTooMany
		}
		dir, name := path.Split(strings.TrimPrefix(e.Path, ".git/objects/"))
		isPack := dir == "pack/" && path.Ext(name) == ".pack"
		if !e.IsFile() || (!isPack && !policy.IsObjectID(strings.TrimSuffix(dir, "/")+name)) {
			return dir == "", nil
		}
		file, info, err := git.OpenRegular(root, e.Path)
		if err != nil {
			return false, err
		}
		defer file.Close()
		size := info.Size()
		if !isPack {
			size, err = q.AddLoose(file, limit)
		} else if size <= limit {
			err = q.AddPack(ctx, io.LimitReader(file, size), limit, false)
		}
		var failed *git.Error
		if limit -= size; limit < 0 {
			return false, git.ErrTooLarge
		} else if errors.As(err, &failed) || errors.Is(err, git.ErrDamaged) {
			return false, nil
		}
		return false, err
	})
}
