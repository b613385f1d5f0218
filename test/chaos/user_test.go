//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// user submits one job after another through one node, and sees each to its end.
type user struct {
	*cluster
	name   string
	home   *machine
	repo   string
	random *rand.Rand
	jobs   []*job
}

func newUser(c *cluster, number int, random *rand.Rand) *user {
	home := c.machines[number%len(c.machines)]
	u := &user{cluster: c, name: fmt.Sprint(home.Name, number), home: home, repo: rig.TempDir(c.t), random: random}
	rig.Sh(c.t, u.repo, "git init -qb main; seq 1000 >numbers; git add -A; git commit -qm first")
	return u
}

func (j *job) work(ctx context.Context) {
	if err := j.see(ctx); err != nil && ctx.Err() != nil {
		j.fail(fmt.Errorf("stuck for %v after the last fault: %w", rig.Patience, err))
	} else if err != nil {
		j.fail(err)
		pause(ctx, time.Second)
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// see submits the job and follows it, while others look at it and may stop it.
func (j *job) see(ctx context.Context) error {
	j.request = api.RunRequest{Spec: j.spec(), Key: j.name}
	if j.checkout {
		if err := j.upload(ctx); err != nil {
			return fmt.Errorf("upload: %w", err)
		}
	}
	run, err := client.Persist(ctx, nil, func() (*api.Run, error) { return j.submit(ctx) })
	if err != nil {
		return fmt.Errorf("submit: %w", err)
	}
	j.id = run.ID
	var onlookers sync.WaitGroup
	defer onlookers.Wait()
	meanwhile, done := context.WithCancel(ctx)
	defer done()
	onlookers.Go(func() { j.look(meanwhile) })
	if j.stop != "" {
		onlookers.Go(func() { j.stopLater(meanwhile) })
	}
	return j.follow(ctx, run)
}

// upload sends the checkout, with an uncommitted file, and makes it the request's workspace.
func (j *job) upload(ctx context.Context) error {
	if err := os.WriteFile(filepath.Join(j.repo, "input"), []byte(j.input()+"\n"), 0o644); err != nil {
		return err
	}
	repo, err := checkout.Open(ctx, j.repo)
	if err != nil {
		return err
	}
	snapshot, err := repo.Snapshot(ctx, checkout.SnapshotOptions{Depth: 1})
	if err != nil {
		return err
	}
	defer snapshot.Close()
	j.request.Repository, j.request.Workspace = repo.Key(), policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &snapshot.Source}
	_, err = client.Persist(ctx, nil, func() (any, error) {
		return nil, j.home.API.Upload(ctx, j.request.ProjectRef, snapshot.Source, func(w io.Writer) error { return snapshot.Pack(ctx, nil, w) })
	})
	return err
}

func (j *job) submit(ctx context.Context) (*api.Run, error) {
	return j.history.record(opSubmit, func() (*api.Run, error) { return j.home.API.Submit(ctx, j.request) })
}

func (j *job) show(ctx context.Context, through *machine) (*api.Run, error) {
	return j.history.record(opRead, func() (*api.Run, error) { return through.API.Show(ctx, j.id) })
}

// anyNode returns one of the nodes whose users may read and stop the run.
func (j *job) anyNode() *machine {
	if i := rand.IntN(voters + 1); i < voters {
		return j.machines[i]
	}
	return j.home
}

// tolerate fails the test for an error that no fault excuses.
func (j *job) tolerate(ctx context.Context, what string, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, client.ErrDisconnected) && !policy.Refused(err, policy.Unavailable) {
		j.fail(fmt.Errorf("%s: %w", what, err))
	}
}

// look reads the run through any node, and now and then submits it again with the same key. It does
// not wait for answers, so a leader that thaws finds questions asked after its successor's answers.
func (j *job) look(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	for pause(ctx, rand.N(500*time.Millisecond)) {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			if rand.IntN(4) == 0 {
				_, err := j.submit(ctx)
				j.tolerate(ctx, "submit again", err)
			} else {
				_, err := j.show(ctx, j.anyNode())
				j.tolerate(ctx, "show", err)
			}
		})
	}
}

func (j *job) stopLater(ctx context.Context) {
	if !j.stopWhen(ctx) {
		return
	}
	_, err := client.Persist(ctx, nil, func() (*api.Run, error) {
		return j.history.record(opStop, func() (*api.Run, error) { return j.anyNode().API.Stop(ctx, j.id, j.stop) })
	})
	j.tolerate(ctx, "stop", err)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// follow collects the log of each attempt until the run is final. It releases the run from any quarantine.
func (j *job) follow(ctx context.Context, run *api.Run) (err error) {
	var log *streams
	out := client.Output{
		Stdout: writerFunc(func(p []byte) (int, error) { return log.stdout.Write(p) }),
		Stderr: writerFunc(func(p []byte) (int, error) { return log.stderr.Write(p) }),
		Attempt: func(run *api.Run, _ int) {
			j.history.observe(run)
			log = new(streams)
			j.followed = append(j.followed, log)
		},
	}
	for {
		run, err = j.history.record(opRead, func() (*api.Run, error) { return j.home.API.Follow(ctx, run, len(j.followed)+1, out) })
		if err != nil {
			return fmt.Errorf("follow: %w", err)
		}
		if run.State.Final() {
			return nil
		}
		run, err = client.Persist(ctx, nil, func() (*api.Run, error) {
			// An earlier try, or a stop, may have ended the quarantine.
			if _, err := j.machines[rand.IntN(voters)].API.Release(ctx, j.id); err != nil && !policy.Refused(err, policy.Conflict) {
				return nil, err
			}
			return j.show(ctx, j.home)
		})
		if err != nil {
			return fmt.Errorf("release: %w", err)
		}
	}
}
