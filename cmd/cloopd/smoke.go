package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

// The steps of a smoke test. A fault in the first two is the mesh's.
const (
	stepSetUp     = "set-up"
	stepPlacement = "placement"
	stepWorkspace = "workspace"
	stepLease     = "lease"
	stepLogs      = "logs"
	stepWriteBack = "write-back"
	stepCleanUp   = "clean-up"
)

// smokeScript needs nothing but a shell.
const smokeScript = `read -r mark <mark; echo "mark $mark"; read -r value <"$CLOOP_SECRETS/$0"; echo "value $value"; echo "$mark" >answer`

// smokeTest has a project, a secret and a repository that are all made for it, and all named mark.
type smokeTest struct {
	*cli
	mark, image string
	from        origin
	request     api.RunRequest
}

func (c *cli) smoke(image string) error {
	ctx, stop := c.untilSignal()
	defer stop()
	dir, err := os.MkdirTemp("", "cloopd-smoke")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &smokeTest{cli: c, mark: "smoke-" + strings.ToLower(rand.Text()[:8]), image: image}
	executors, err := c.client.Executors(ctx)
	if err == nil {
		err = s.setUp(ctx, dir)
	}
	defer s.from.close()
	findings := []policy.Finding{step(stepSetUp, err, "the throwaway project and secret "+s.mark)}
	if err == nil {
		findings = append(findings, s.tryAll(ctx, executors)...)
		err = c.client.RemoveProject(c.ctx, s.mark)
		_, kept := c.client.RemoveSecret(c.ctx, s.mark)
		findings = append(findings, step(stepCleanUp, errors.Join(err, kept), "they are removed"))
	}
	return c.showFindings(findings, func(f policy.Finding) bool { return f.Node != "" && f.Check != stepPlacement })
}

func step(name string, err error, detail string) policy.Finding {
	if err == nil {
		return policy.Finding{Check: name, Level: policy.LevelOK, Detail: detail}
	}
	refusal := policy.AsRefusal(err)
	return policy.Finding{Check: name, Level: policy.LevelFault, Detail: err.Error(), Fix: refusal.Try}
}

func (s *smokeTest) setUp(ctx context.Context, dir string) (err error) {
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "mark"), []byte(s.mark+"\n"), 0o644), git.Runner{Dir: dir}.Run(ctx, nil, nil, "init", "--quiet")); err != nil {
		return err
	}
	r := &runFlags{snapshot: checkout.SnapshotOptions{Depth: 1}}
	r.req.Project, r.req.Argv, r.req.Workspace.Kind, r.req.OnLost = s.mark, []string{"sh", "-ec", smokeScript, s.mark}, policy.WorkspaceCheckout, policy.OnLostFail
	if s.from.repo, err = checkout.Open(ctx, dir); err == nil {
		s.from.snapshot, err = s.send(ctx, s.from.repo, r)
	}
	if s.request = r.req; err == nil {
		_, err = s.client.PutSecret(ctx, s.mark, api.SecretRequest{Credential: policy.Credential{Kind: policy.SecretFile}, Value: rand.Text() + "\n"})
	}
	if err == nil {
		if _, err = s.client.Grant(ctx, s.mark, policy.Grant{Name: s.mark, Secret: &policy.SecretGrant{}, TTL: policy.Duration(time.Hour)}); err != nil {
			_, _ = s.client.RemoveSecret(s.ctx, s.mark) // nothing has the use of it
		}
	}
	return err
}

func (s *smokeTest) tryAll(ctx context.Context, executors []api.Executor) []policy.Finding {
	defer s.doing("sending a run through each executor")()
	each := make([][]policy.Finding, len(executors))
	var trying errgroup.Group
	trying.SetLimit(8)
	for i, e := range executors {
		trying.Go(func() error {
			each[i] = s.try(ctx, e)
			for j := range each[i] {
				each[i][j].Node = e.Node + "/" + e.Name
			}
			return nil
		})
	}
	_ = trying.Wait() // the findings say it
	return slices.Concat(each...)
}

func (s *smokeTest) try(ctx context.Context, e api.Executor) []policy.Finding {
	req := s.request
	req.Executor, req.Driver, req.Key = e.Node+"/"+e.Name, e.Driver, rand.Text()
	passOver := func(why, fix string) []policy.Finding {
		return []policy.Finding{{Check: stepPlacement, Level: policy.LevelWarning, Detail: "not tried: " + why, Fix: fix}}
	}
	switch own := policy.ExecutorFindings(e.Node, &e.Executor)[:1]; {
	case own[0].Level == policy.LevelFault:
		return own
	case e.Unavailable != "":
		return nil
	case e.NodeState == policy.Cordoned || e.NodeState == policy.Draining:
		return passOver("its node is "+string(e.NodeState), "cloopd node uncordon "+e.Node)
	case e.Driver != policy.DriverSandbox && e.Driver != policy.DriverProcess && e.Image == "":
		if req.Image = s.image; s.image == "" {
			return passOver("it has no image", "--image IMAGE")
		}
	}
	const patience = 3 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no result in %s", policy.Duration(patience)))
	defer cancel()
	run, err := s.client.Submit(ctx, req)
	if rejections := policy.AsRefusal(cmp.Or(err, errors.ErrUnsupported)).Rejections; len(rejections) > 0 {
		own := rejections[max(slices.IndexFunc(rejections, func(r policy.Rejection) bool { return r.Executor == req.Executor }), 0)]
		if slices.Contains([]string{"slots", "roaming", "access"}, own.Constraint) { // by somebody's choice
			return passOver(own.Detail, own.Fix)
		}
		err = policy.Refuse(policy.Unplaceable, "%s", own.Detail).Hint("%s", own.Fix)
	}
	if err != nil {
		return []policy.Finding{step(stepPlacement, err, "")}
	}
	id := run.ID
	if run, err = s.client.Wait(ctx, id, 0); err != nil {
		_, _ = s.client.Stop(s.ctx, id, policy.Kill) // or the clean-up says so
		stuck, _ := s.client.Show(s.ctx, id)
		if stuck == nil || len(stuck.Attempts) == 0 {
			return []policy.Finding{step(stepPlacement, err, "")}
		}
		return []policy.Finding{step(stepWorkspace, err, "")}
	}
	return append([]policy.Finding{step(stepPlacement, nil, "run "+id)}, s.judge(ctx, run)...)
}

// judge goes through the steps of a run that has ended, up to the first that fails.
func (s *smokeTest) judge(ctx context.Context, run *api.Run) (findings []policy.Finding) {
	var log, errs, diff strings.Builder
	unread := s.client.Log(ctx, run.ID, 1, client.Output{Stdout: &log, Stderr: &errs})
	expect := func(ok bool, what string) error {
		if ok {
			return nil
		}
		return policy.Refuse(policy.Internal, "%s; %s %.200s", what, ending(run), errs.String()).Hint("cloopd show %s", run.ID)
	}
	for _, next := range []struct {
		name, detail string
		check        func() error
	}{
		{stepWorkspace, "an uncommitted file arrived", func() error {
			return expect(run.State == policy.Exited && unread != nil || strings.Contains(log.String(), "mark "+s.mark), "the checkout did not arrive")
		}},
		{stepLease, "the secret arrived", func() error {
			return expect(run.State == policy.Exited && *run.ExitCode == 0, "the secret did not arrive")
		}},
		{stepLogs, "the log came back redacted", func() error {
			return cmp.Or(unread, expect(strings.Contains(log.String(), "value [redacted "+s.mark+"]"), "the log is not as it should be"))
		}},
		{stepWriteBack, "a new file came back", func() error {
			if a := run.Result(); a.Outcome.Changes == nil {
				return expect(false, "no change came back: "+a.Outcome.Refused)
			}
			err := s.withChanges(ctx, run, run.Result(), s.from, func(r checkout.Result) error { return s.from.repo.Diff(ctx, r, &diff, checkout.DiffOptions{}) })
			return cmp.Or(err, expect(strings.Contains(diff.String(), "+"+s.mark), "the change is not the run's"))
		}},
		{stepCleanUp, "the lease has ended", func() error {
			leases, err := s.client.Leases(ctx, run.ID)
			return cmp.Or(err, expect(len(leases) == 1 && leases[0].State == policy.LeaseEnded, "the lease has not ended"))
		}},
	} {
		err := next.check()
		if findings = append(findings, step(next.name, err, next.detail)); err != nil {
			break
		}
	}
	return findings
}
