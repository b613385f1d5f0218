package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

// box is the shim's side of an attempt's container.
type box struct {
	*inner.Remote
	plan
	lock *os.File
	note func(line string)
	// command is final once the box has started.
	command drivers.Command
	pid     atomic.Int64
}

// Launch returns at once. The box then fetches its image, bakes its setup and starts its command. It runs in the shim.
func Launch(planJSON []byte, files drivers.Files) (drivers.Box, error) {
	b := &box{lock: files.Lock, note: files.Note}
	if err := json.Unmarshal(planJSON, &b.plan); err != nil {
		return nil, err
	}
	// The lock keeps a later version of the daemon from sweeping this one's init away.
	binary, err := lockFile(b.Container.Init, os.O_RDONLY, shared)
	if err != nil {
		return nil, err
	}
	var ctx context.Context
	if b.Remote, ctx, err = inner.NewRemote(files); err != nil {
		return nil, err
	}
	go func() {
		defer binary.Close()
		exit, err := b.live(ctx)
		if err != nil {
			exit = drivers.Failed(err)
		}
		b.Finish(exit)
	}()
	return b, nil
}

func (b *box) live(ctx context.Context) (exit drivers.Exit, err error) {
	image, err := b.resolve(ctx)
	if err == nil && len(b.Job.Setup) > 0 {
		image.ID, err = b.bake(ctx, image)
		image.digest = image.ID
	}
	if err != nil {
		return exit, err
	}
	c := b.Container
	c.Image = image.ID
	if err := c.coverVolumes(image.Config.Volumes); err != nil {
		return exit, err
	}
	b.command = b.Job.Command(drivers.BoxWorkspace, b.Cache, slices.Concat([]string{inner.DefaultPath}, image.Config.Env, b.Env))
	s, err := b.start(ctx, c, b.Job.Interfaces)
	if err != nil {
		return exit, err
	}
	o := inner.Order{Command: b.command, Counted: c.Limits.PIDs > 0, NoSetID: b.borrows(), Mounted: b.Mounted}
	if door := b.Job.Door; door != nil {
		o.Door = door.Address
		s.ServeDoor(filepath.Join(c.Dir, door.Socket))
	}
	exit, told := b.Run(s.Line, o)
	exit = b.conclude(context.WithoutCancel(ctx), s, exit, told)
	if exit.Image = image.digest; len(b.Job.Interfaces) > 0 {
		_ = network.Return(c.Dir) // so that the next run finds them; Destroy tries again, and reports
	}
	return exit, nil
}

// start runs a container up to where its init waits for an order, with its network in place.
func (b *box) start(ctx context.Context, c container, nics []policy.HostInterface) (*session, error) {
	s, h, err := b.Engine.start(ctx, c, b.lock)
	if err != nil {
		return nil, err
	}
	// A runtime can be registered anew between two probes.
	if now := policy.Classify(c.Runtime, inner.ReadKernel(), h.Kernel); b.Verified && now.Verdict != policy.Verified {
		err = fmt.Errorf("the runtime %s is not what it was when it was probed: %s; run cloopd executor probe", c.Runtime, now.Evidence)
	} else if b.Job.Egress != nil || len(nics) > 0 {
		err = b.connect(ctx, c.Dir, h, nics)
	}
	if err != nil {
		_ = s.close() // err says more
		return nil, err
	}
	return s, nil
}

// start runs a container up to where its init waits for an order.
func (e engine) start(ctx context.Context, c container, lock *os.File) (*session, inner.Hello, error) {
	args, err := c.argv()
	if err != nil {
		return nil, inner.Hello{}, err
	}
	s, err := e.open(ctx, nameOf(c.Dir), lock, args)
	if err != nil {
		return nil, inner.Hello{}, err
	}
	h, err := s.greet()
	if err == nil && h.PID != 1 {
		_ = s.close()
		err = fmt.Errorf("%s did not give the box a PID namespace of its own", e.name())
	}
	return s, h, err
}

func (b *box) connect(ctx context.Context, dir string, h inner.Hello, nics []policy.HostInterface) error {
	found, err := b.Engine.inspect(ctx, "container", nameOf(dir))
	if err != nil {
		return err
	}
	if !isOfProcess(h, found.State.PID) {
		return errors.New("the box's network is not to be seen from the host")
	}
	if b.Job.Egress != nil {
		err = network.Connect(dir, found.State.PID, *b.Job.Egress)
	}
	if err == nil && len(nics) > 0 {
		err = network.Lend(dir, found.State.PID, nics)
	}
	return err
}

// isOfProcess reports whether the host's process pid is in init's network namespace, and this one is not.
func isOfProcess(h inner.Hello, pid int) bool {
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
	ours, _ := os.Readlink("/proc/self/ns/net")
	return err == nil && theirs == h.Network && theirs != ours
}

// conclude makes sure that the container has ended, and adds what the engine knows to the exit that init told, or did not.
func (b *box) conclude(ctx context.Context, s *session, exit drivers.Exit, told bool) drivers.Exit {
	trouble := s.close()
	if trouble != nil {
		found, _ := b.Engine.inspect(ctx, "container", s.container) // without it the exit only says less
		exit.OutOfMemory = exit.OutOfMemory || !told && found.State.OOMKilled
		if err := b.Engine.remove(ctx, s.container); err != nil {
			return drivers.Failed(fmt.Errorf("lost touch with the box: %w", err))
		}
		if !told {
			exit.Message = "the box's init was killed: " + trouble.Error()
		}
	}
	exit.OutOfMemory = exit.OutOfMemory && b.Job.Limits.Memory > 0
	return exit
}

// PID implements drivers.Detached.
func (b *box) PID() int {
	if b.pid.Load() == 0 && b.HostKernel && b.Running() {
		found, _ := b.Engine.inspect(context.Background(), "container", nameOf(b.Container.Dir))
		b.pid.Store(int64(found.State.PID))
	}
	return int(b.pid.Load())
}

// Exec implements drivers.Execer.
func (b *box) Exec(argv, env []string, files drivers.Files) (drivers.Box, error) {
	args := []string{"exec", "--interactive", nameOf(b.Container.Dir), inner.InitPath, inner.Beside}
	if b.Container.Podman {
		args = slices.Insert(args, 1, "--detach-keys=")
	}
	return b.Beside(files, func(ctx context.Context, r *inner.Remote) drivers.Exit {
		return b.beside(ctx, r, args, b.command.Beside(argv, env))
	})
}

func (b *box) beside(ctx context.Context, r *inner.Remote, args []string, command drivers.Command) drivers.Exit {
	s, err := b.Engine.open(ctx, "", nil, args)
	if err == nil {
		_, err = s.greet()
	}
	if err != nil {
		return drivers.Failed(err)
	}
	exit, _ := r.Run(s.Line, inner.Order{Command: command, NoSetID: b.borrows()})
	_ = s.close() // it ends with the workload at the latest
	return exit
}
