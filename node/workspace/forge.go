package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// Route is a way to a repository that the caller vouches for, in place of its own address.
type Route struct {
	URL string
	// Env is for git.
	Env []string
}

// FetchBy fetches the request's git workspace by a route, and turns the request into one for that snapshot.
// A failure that is worth repeating is a Refusal with the code Unavailable.
func (s *Store) FetchBy(ctx context.Context, req *Request, route Route) error {
	ws := req.Workspace
	from, err := openCheckpoint(req.Checkpoint)
	if err != nil {
		return err
	}
	if from.close(); from != nil {
		ws.Ref = from.Start.String() // the branch may have moved since
	}
	p, done, err := s.use(req.Project)
	if err != nil {
		return err
	}
	defer done()
	id, err := s.fetchFrom(ctx, p, remote{url: route.URL, env: route.Env}, ws)
	if err != nil {
		return explain("fetch", ws.Repo, route, err)
	}
	req.Workspace = policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &policy.Source{Commit: id.String()}, Subdir: ws.Subdir}
	return nil
}

// Push sets a branch of the repository to the head of the changes that Collect wrote to bundle. It replaces
// what an earlier attempt left there. A failure that is worth repeating is a Refusal with the code Unavailable.
func (t *Tree) Push(ctx context.Context, bundle string, changes policy.Changes, repo, branch string, route Route) error {
	p, done, err := t.begin()
	if err != nil {
		return err
	}
	defer done()
	f := t.Snapshot.Format()
	dir, err := t.store.hold("tmp")
	if err != nil {
		return err
	}
	defer t.store.discard(dir)
	if err := makeBare(dir, f); err != nil {
		return err
	}
	// A scratch repository, since the cut of the history is a file in it.
	q, err := git.NewQuarantine(ctx, runnerFor(dir), f, p.objectDir(f), dir)
	if err != nil {
		return err
	}
	defer q.Discard()
	m, err := q.Manifest(t.Snapshot)
	if err != nil {
		return err
	}
	if err := m.CheckPush(); err != nil {
		return err
	}
	if len(m.Shallow) > 0 {
		if err := os.WriteFile(filepath.Join(dir, "shallow"), []byte(shallowFile(m)), 0o600); err != nil {
			return err
		}
	}
	if _, err := q.ReadBundle(ctx, bundle, changes, m.Submodules); err != nil {
		return err
	}
	err = remote{env: route.Env}.equip(q.Git).Run(ctx, nil, nil, "push", "--quiet", "--force", "--", route.URL, changes.Head+":refs/heads/"+branch)
	return explain("push to", repo, route, err)
}

// explain words a failure of git over a route, and tells a lost connection from an answer.
func explain(verb, repo string, route Route, err error) error {
	failed, ok := errors.AsType[*git.Error](err)
	if !ok {
		return err
	}
	said := strings.NewReplacer(route.URL, repo, "remote: cloopd: ", "", "remote: ", "", " ;", ";").Replace(strings.Join(strings.Fields(failed.Stderr), " "))
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(said, w) })
	}
	switch {
	case says("shallow update not allowed"):
		said = "the forge lacks the commit that the run started from, so push that first"
	case says("[remote rejected]"):
		if remarks, _, ok := strings.Cut(said, "; To "+repo); ok && strings.Contains(failed.Stderr, "remote: cloopd: ") {
			said = remarks // the rest repeats the proxy's words
		}
	case says("error: 5", "HTTP 5", "hung up", "disconnect", "early EOF", "curl "):
		return policy.Refuse(policy.Unavailable, "%s %s: %s", verb, repo, said)
	}
	return fmt.Errorf("%s %s: %s", verb, repo, said)
}
