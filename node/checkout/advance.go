package checkout

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
)

// Advance brings a branch up to a run's commits: it makes the branch, or fast-forwards it with any
// worktree that has it, if that is clean. Otherwise it says why not, and keeps the commits on another.
func (r *Repo) Advance(ctx context.Context, name string, res Result) (branch, obstacle string, err error) {
	res.ID = "returned/" + name + "-" + res.ID
	kept, err := r.Land(ctx, res)
	if err != nil {
		return "", "", err
	}
	if obstacle, err = r.fastForward(ctx, "refs/heads/"+name, "refs/heads/"+kept); obstacle != "" || err != nil {
		return kept, obstacle, err
	}
	return name, "", r.git.Run(ctx, nil, nil, "branch", "--quiet", "-D", kept)
}

func (r *Repo) fastForward(ctx context.Context, ref, to string) (obstacle string, err error) {
	isAncestor := func(a, b string) bool { return r.git.Run(ctx, nil, nil, "merge-base", "--is-ancestor", a, b) == nil }
	old, _ := r.git.Output(ctx, nil, "rev-parse", "--verify", "--quiet", ref) // there may be no such branch yet
	switch old = strings.TrimSpace(old); {
	case old != "" && isAncestor(to, old):
		return "", nil
	case old != "" && !isAncestor(old, to):
		return "it has commits that the feature lacks", nil
	}
	worktrees, err := r.git.Output(ctx, nil, "worktree", "list", "--porcelain")
	if err != nil {
		return "", err
	}
	for entry := range strings.SplitSeq(worktrees, "\n\n") {
		if first, rest, _ := strings.Cut(entry, "\n"); strings.Contains(rest+"\n", "branch "+ref+"\n") {
			return advanceWorktree(ctx, git.Runner{Dir: strings.TrimPrefix(first, "worktree "), User: true}, to)
		}
	}
	err = r.git.Run(ctx, nil, nil, "update-ref", "-m", "cloopd: feature land", ref, to, old)
	if failed, ok := errors.AsType[*git.Error](err); ok {
		return "git would not set it: " + failed.Stderr, nil
	}
	return "", err
}

func advanceWorktree(ctx context.Context, there git.Runner, to string) (obstacle string, err error) {
	status, err := there.Output(ctx, nil, "status", "--porcelain", "--untracked-files=normal")
	if err != nil || status != "" {
		return fmt.Sprintf("the worktree %s has uncommitted changes", there.Dir), err
	}
	// An ignored file that is in the way is the user's too.
	err = there.Run(ctx, nil, nil, "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", to)
	if failed, ok := errors.AsType[*git.Error](err); ok {
		return "git would not fast-forward it: " + failed.Stderr, nil
	}
	return "", err
}
