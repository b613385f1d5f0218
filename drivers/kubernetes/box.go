package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/internal/resume"
	"github.com/cloopd/cloopd/drivers/internal/tree"
	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
)

const (
	// killGrace is how long init has to obey a kill. After that the Pod is deleted, and its files with it.
	killGrace = 15 * time.Second
	// maxChanges bounds what comes back from a run that has no disk limit, and changesPatience how long that may take.
	maxChanges      = 16 * policy.GiB
	changesPatience = time.Hour
)

// box is the shim's side of an attempt's Pod.
type box struct {
	*inner.Remote
	plan
	client *kube.Client
	note   func(line string)
	// command is final once the box has started.
	command drivers.Command

	mu sync.Mutex
	// line is nil until init answers. The rest is what it is told then.
	line    *inner.Line
	secrets []drivers.SecretFile
	leased  bool
	fence   time.Duration
}

const shimName = "cloopd-pod-shim"

func init() { shim.TakeOver(shimName, launch) }

// ShimName implements shim.Apart.
func (*Driver) ShimName() string { return shimName }

// launch returns at once. The box then makes its Pod, fills it and starts its command.
func launch(_ string, planJSON []byte, files drivers.Files) (_ drivers.Box, err error) {
	b := &box{note: files.Note}
	if err := json.Unmarshal(planJSON, &b.plan); err != nil {
		return nil, err
	}
	if b.client, err = b.Site.client(); err != nil {
		return nil, err
	}
	var ctx context.Context
	if b.Remote, ctx, err = inner.NewRemote(files); err != nil {
		return nil, err
	}
	go func() { b.Finish(b.live(ctx)) }()
	return b, nil
}

func (b *box) live(ctx context.Context) drivers.Exit {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	image, err := b.image(ctx, b.note)
	if err != nil {
		return drivers.Failed(err)
	}
	s, err := b.open(ctx, b.client, b.pod(image.String(), ""), true, b.note)
	if err != nil {
		_ = b.client.Delete(context.WithoutCancel(ctx), kube.Pods, b.Name) // Destroy tries again, and takes the policy too
		return drivers.Failed(err)
	}
	id := s.pod.Container().ImageID
	exit, whole := b.work(s, hangUp)
	var closer sync.WaitGroup
	closer.Go(s.close)
	// An init that has answered has left nothing running, so nobody need wait for the cluster.
	if b.client.Delete(context.WithoutCancel(ctx), kube.Pods, b.Name) == nil && whole {
		_ = os.Remove(filepath.Join(b.Job.Dir, recordFile)) // or Destroy does
	}
	if closer.Wait(); !whole {
		exit = s.epitaph(b.Job.Limits)
	}
	exit.Image, exit.OutOfMemory = digestOf(image, id), exit.OutOfMemory && b.Job.Limits.Memory > 0
	return exit
}

// work takes the job through a Pod. It reports false if init fell silent on the way.
func (b *box) work(s *session, hangUp func()) (exit drivers.Exit, whole bool) {
	s.Grace = killGrace
	b.tell(func() { b.line = s.Line })
	if err := b.fill(s); err != nil {
		return drivers.Failed(fmt.Errorf("send the workspace into the Pod: %w", err)), !errors.Is(err, inner.ErrCut)
	}
	b.command = b.Job.Command(drivers.BoxWorkspace, drivers.BoxCache, slices.Concat([]string{inner.DefaultPath}, s.hello.Env, drivers.BoxIdentity()))
	o := inner.Order{Command: b.command, More: true}
	if door := b.Job.Door; door != nil {
		o.Door = door.Address
		s.ServeDoor(filepath.Join(b.Job.Dir, door.Socket))
	}
	if exit, whole = b.Run(s.Line, o); !whole || exit.Failure != "" || b.Job.Workspace == "" || !b.Running() {
		return exit, whole
	}
	defer time.AfterFunc(changesPatience, hangUp).Stop()
	limit := cmp.Or(b.Job.Limits.Disk, maxChanges)
	switch err := tree.UnpackWhole(s.Collect, b.Job.Dir, b.Job.Workspace, tree.Terms{Owner: b.Owner, Limit: int64(limit)}); {
	case errors.Is(err, tree.ErrTooLarge):
		exit = drivers.Failed(fmt.Errorf("out of disk: the changed files are more than the limit of %v; raise it with --disk", limit))
		exit.OutOfDisk, exit.Message = true, exit.Failure
	case err != nil:
		return drivers.Failed(fmt.Errorf("the command exited with %d, but its files did not come back: %s", exit.Code, policy.Note(err.Error()))), !errors.Is(err, inner.ErrCut)
	}
	return exit, true
}

func (b *box) fill(s *session) error {
	folders := map[string]string{drivers.BoxWorkspace: b.Job.Workspace}
	for _, dir := range b.Job.ReadOnly {
		folders[dir] = dir
	}
	for there, here := range folders {
		if here != "" {
			if err := s.Fill(there, func(w io.Writer) error { return tree.Pack(w, here) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// epitaph is the exit of a closed session whose init fell silent.
func (s *session) epitaph(limits policy.Limits) drivers.Exit {
	exit, status, why := drivers.Killed(syscall.SIGKILL), s.pod.Status, "it was deleted, or its init did not answer"
	switch ended := s.pod.Container().State.Terminated; {
	case errors.Is(s.link.Err(), resume.ErrLost):
		why = "the stream to it broke, and " + resume.ErrLost.Error()
	case status.Reason == "Evicted" && limits.Disk > 0 && strings.Contains(status.Message, "ephemeral local storage"):
		exit.OutOfDisk, why = true, fmt.Sprintf("it outgrew the limit of %v; raise it with --disk", limits.Disk)
	case status.Message != "":
		why = status.Message
	case ended != nil:
		exit.OutOfMemory, why = ended.Reason == "OOMKilled", fmt.Sprintf("its init ended with %d (%s)", ended.ExitCode, ended.Reason)
	}
	exit.Vanished = !exit.OutOfDisk && !exit.OutOfMemory
	exit.Message = policy.Note("the Pod ended, and the run's files with it: " + why)
	return exit
}

// tell makes a change to what init must know, and passes it all on.
func (b *box) tell(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if change(); b.line != nil && b.leased {
		b.line.SetSecrets(b.secrets)
	}
	if b.line != nil && b.fence != 0 {
		b.line.SetFence(b.fence)
	}
}

// SetSecrets implements drivers.Distant.
func (b *box) SetSecrets(files []drivers.SecretFile) {
	b.tell(func() { b.secrets, b.leased = files, true })
}

// SetFence implements drivers.Distant.
func (b *box) SetFence(at time.Duration) { b.tell(func() { b.fence = at }) }

// PID implements drivers.Detached.
func (*box) PID() int { return 0 }

// Exec implements drivers.Execer. A session has a stream of its own, and ends if that breaks.
func (b *box) Exec(argv, env []string, files drivers.Files) (drivers.Box, error) {
	return b.Beside(files, func(ctx context.Context, r *inner.Remote) drivers.Exit {
		stream, err := b.client.Exec(ctx, b.Name, inner.InitPath, inner.Beside)
		if err != nil {
			return drivers.Failed(err)
		}
		line, _ := inner.NewLine(ctx, stream, stream)
		defer line.Close()
		if _, ok := line.Greet(); !ok {
			return drivers.Failed(errors.New("nothing starts in the Pod: " + stream.Complaint()))
		}
		exit, _ := r.Run(line, inner.Order{Command: b.command.Beside(argv, env)})
		return exit
	})
}
