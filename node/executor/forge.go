package executor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// maxPushTime bounds how long a run's result waits for its push.
const maxPushTime = 10 * time.Minute

// routeFetch fetches a git workspace through the git proxy if a grant covers it. Any other is left to Prepare.
func (a *attempt) routeFetch(ctx context.Context, req *workspace.Request) error {
	repo, ok := policy.ParseRepo(req.Workspace.Repo)
	covers := func(g policy.Grant) bool { return g.Covers(repo) }
	if req.Workspace.Kind != policy.WorkspaceGit || !ok || !slices.ContainsFunc(a.record.Run.Project.Grants, covers) {
		return nil
	}
	relay, err := gitproxy.NewRelay(repo, a.dialProxies)
	if err != nil {
		return err
	}
	defer relay.Close()
	return repeat(ctx, fetchPatience, func() error {
		return a.store.Sources.FetchBy(ctx, req, workspace.Route{URL: relay.URL, Env: relay.Env})
	})
}

// pushChanges puts the collected changes on the forge, and opens the pull request of a run that succeeded.
func (a *attempt) pushChanges(out *policy.Outcome) error {
	if a.spec.WriteBack != policy.WriteBackPush || out.Changes == nil || out.State == policy.Lost {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(a.ctx, maxPushTime, fmt.Errorf("the push took more than %s", maxPushTime))
	defer cancel()
	repo, _ := policy.ParseRepo(a.spec.Workspace.Repo)
	relay, err := gitproxy.NewRelay(repo, a.dialProxies)
	if err != nil {
		return err
	}
	defer relay.Close()
	branch := policy.BranchPrefix + a.id.Run
	// A forge that stalls has used up the minute.
	err = repeat(ctx, time.Minute, func() error {
		return a.tree.Push(ctx, a.store.Path(a.id, policy.FileBundle), *out.Changes, repo.URL(), branch, workspace.Route{URL: relay.URL, Env: relay.Env})
	})
	if err != nil {
		return fmt.Errorf("the changes were not pushed: %w", err)
	}
	if out.Pushed = branch; !a.spec.PullRequest || out.State != policy.Exited || out.ExitCode != 0 {
		return nil
	}
	err = repeat(ctx, time.Minute, func() (err error) {
		out.PullRequest, err = relay.PullRequest(ctx)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s was pushed, but no pull request was opened: %w", branch, err)
	}
	return nil
}

// repeat gives what the death of a trusted node may have cut short two more tries, within the patience.
func repeat(ctx context.Context, patience time.Duration, try func() error) error {
	for began, n := time.Now(), 1; ; n++ {
		err := try()
		if !policy.Refused(err, policy.Unavailable) || n == 3 || time.Since(began) >= patience || !host.Sleep(ctx, time.Duration(n)*time.Second) {
			return err
		}
	}
}
