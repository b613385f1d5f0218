package git

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cloopd/cloopd/policy"
)

// bundleHeader is what makes a pack a bundle that git itself can fetch from. Unlike the grammar in gitformat-bundle, git
// needs no space after a prerequisite that has no comment. ReadBundle wants these very bytes, in stored bundles too.
func bundleHeader(base, head ID) string {
	version := "# v2 git bundle\n"
	if base.Format() == SHA256 {
		version = "# v3 git bundle\n@object-format=sha256\n"
	}
	return fmt.Sprintf("%s-%s\n%s HEAD\n\n", version, base, head)
}

// WriteBundle writes the commits of r as a git bundle.
func (db *DB) WriteBundle(ctx context.Context, r Range, w io.Writer) error {
	p := &plan{db: db, seen: map[ID]bool{}, edges: []ID{r.Base.ID}}
	for _, c := range r.Commits {
		if err := p.addCommit(c, r.TreeBefore(c)); err != nil {
			return err
		}
	}
	if _, err := io.WriteString(w, bundleHeader(r.Base.ID, r.Head().ID)); err != nil {
		return err
	}
	return p.write(ctx, w)
}

// ReadBundle takes in a bundle that claims to hold changes, checks its objects
// and vets its commits. A refusal is a *policy.WriteBackError.
func (q *Quarantine) ReadBundle(ctx context.Context, name string, changes policy.Changes, submodules []string) (Range, error) {
	base, head := ParseID(changes.Base), ParseID(changes.Head)
	file, err := os.Open(name)
	if err != nil {
		return Range{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Range{}, err
	}
	want := bundleHeader(base, head)
	header := make([]byte, len(want))
	if _, err := io.ReadFull(file, header); err != nil || string(header) != want {
		return Range{}, corrupt(errors.New("the bundle does not hold the commits that the run reported"))
	}
	unsound := q.AddPack(ctx, file, info.Size(), true)
	if unsound != nil {
		// The rules name the path at fault, which fsck does not, so they get their turn.
		var failed *Error
		if !errors.As(unsound, &failed) {
			return Range{}, unsound
		}
		if _, err := file.Seek(int64(len(want)), io.SeekStart); err != nil {
			return Range{}, err
		}
		if q.AddPack(ctx, file, info.Size(), false) != nil {
			return Range{}, corrupt(unsound)
		}
	}
	r, err := q.Range(base, head)
	if err == nil {
		err = q.Vet(r, submodules)
	}
	var refused *policy.WriteBackError
	switch {
	case ctx.Err() != nil:
		return Range{}, ctx.Err()
	case errors.As(err, &refused):
		return Range{}, err
	case unsound != nil:
		return Range{}, corrupt(unsound)
	case err != nil:
		return Range{}, corrupt(err)
	}
	return r, nil
}

func corrupt(cause error) error {
	return &policy.WriteBackError{Reason: policy.WriteBackCorrupt, Detail: cause.Error()}
}
