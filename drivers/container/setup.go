package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

const (
	// setupImage, with a key for its tag, names a baked image.
	setupImage = policy.OwnImages + "setup:"
	// setupDir, in an attempt's folder, is the folder of the container that bakes.
	setupDir = "setup"
)

// setupKey names the result of a setup, which depends on what it could reach.
func setupKey(node, engine, imageID string, setup []string, egress *policy.Egress) string {
	return engine + "-" + policy.DeriveID(40, append([]string{node, imageID, policy.Digest(egress)}, setup...)...)
}

// bake returns the ID of the image that the job's setup makes of base, which it makes unless another run has.
func (b *box) bake(ctx context.Context, base image) (id string, err error) {
	keyWith := func(egress *policy.Egress) string {
		return setupKey(b.State.id(), b.Engine.name(), base.ID, b.Job.Setup, egress)
	}
	key := keyWith(b.Job.Egress)
	// A run with no network can use what was baked with the public Internet, but not the reverse.
	if public := keyWith(&policy.Egress{Public: true}); b.Job.Egress == nil {
		if _, err := b.Engine.inspect(ctx, "image", setupImage+public); err == nil {
			key = public
		}
	}
	dir, err := b.State.folder(setupsDir)
	if err != nil {
		return "", err
	}
	lock, err := b.awaitTurn(ctx, filepath.Join(dir, key))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	_ = os.Chtimes(lock.Name(), time.Time{}, time.Now()) // else it is only swept sooner
	baked, err := b.Engine.inspect(ctx, "image", setupImage+key)
	if isMissing(err) {
		if err = b.build(ctx, base, setupImage+key); err == nil {
			baked, err = b.Engine.inspect(ctx, "image", setupImage+key)
		}
	}
	return baked.ID, err
}

// awaitTurn locks the file, and says so if that takes more than another run's look at the image.
func (b *box) awaitTurn(ctx context.Context, path string) (*os.File, error) {
	var lock *os.File
	locked := make(chan error, 1)
	go func() { // if the wait is cancelled, the shim's end ends it
		var err error
		lock, err = lockFile(path, os.O_RDONLY|os.O_CREATE, exclusive)
		locked <- err
	}()
	for slow := time.After(time.Second); ; {
		select {
		case err := <-locked:
			return lock, err
		case <-slow:
			b.note("waiting for another run that has the same setup")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// build runs the setup in a container that has nothing of the host's or of the run's, and keeps it as the image tag.
func (b *box) build(ctx context.Context, base image, tag string) (err error) {
	c := b.Container
	c.Dir, c.Image, c.Baking = filepath.Join(c.Dir, setupDir), base.ID, true
	c.Devices, c.NVIDIA = nil, nil
	c.Mounts = slices.DeleteFunc(slices.Clone(c.Mounts), func(m policy.Mount) bool { return m.Source != ownFile(b.Job.Dir, resolvConf) })
	if err := os.Mkdir(c.Dir, 0o700); err != nil {
		return err
	}
	defer func() {
		err = cmp.Or(err, b.Engine.remove(context.WithoutCancel(ctx), nameOf(c.Dir)), network.Release(c.Dir))
	}()
	b.note("setting up " + base.digest + ", once for all runs")
	limited, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s, err := b.start(limited, c, nil)
	if err != nil {
		return err
	}
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		stop(b.watchSetup(limited, s.container))
	}()
	err = b.runSetup(s, slices.Concat([]string{"HOME=/root"}, base.Config.Env))
	err = cmp.Or(context.Cause(limited), err)
	stop(nil)
	<-watched
	_ = s.close() // on a slow machine this kills the container, whose work is done
	if err == nil {
		err = b.checkSetupSize(ctx, s.container)
	}
	if err == nil {
		_, err = b.Engine.output(b.Engine.command(ctx, "commit", s.container, tag))
	}
	return err
}

func (b *box) runSetup(s *session, env []string) error {
	for i, script := range b.Job.Setup {
		b.note(fmt.Sprintf("setup %d of %d: %.200s", i+1, len(b.Job.Setup), strings.TrimSpace(script)))
		command := drivers.Job{Argv: []string{drivers.Shell, "-c", script}, Env: env}.Command("/", "", []string{inner.DefaultPath})
		output := &lines{each: func(line string) { b.note("setup: " + line) }}
		exit := s.Ask(inner.Order{Command: command, Counted: b.Job.Limits.PIDs > 0, More: true}, output)
		if last := output.last(); exit.Code != 0 {
			if exit.OutOfMemory {
				exit.Message = "out of memory"
			}
			why := cmp.Or(exit.Failure, exit.Message, last, "it printed nothing")
			if b.Job.Egress == nil {
				why += "; it had no network, which --network public would give it"
			}
			return fmt.Errorf("setup command %d, %.80q, exited with %d: %s", i+1, script, exit.Code, why)
		}
	}
	return nil
}

// watchSetup returns when ctx ends, or with the limit that the setup has passed. The shim cannot see its disk.
func (b *box) watchSetup(ctx context.Context, container string) error {
	var timeout <-chan time.Time
	if limit := b.Job.Limits.Timeout; limit > 0 {
		timeout = time.After(limit.Std())
	}
	for pause := time.Second; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-timeout:
			return fmt.Errorf("the setup took more than the run's timeout of %v; raise it with --timeout", b.Job.Limits.Timeout)
		case <-time.After(pause):
		}
		began := time.Now()
		if err := b.checkSetupSize(ctx, container); errors.Is(err, errSetupSize) {
			return err
		}
		pause = max(time.Second, 10*time.Since(began))
	}
}

var errSetupSize = errors.New("the setup wrote more than the run's disk limit")

func (b *box) checkSetupSize(ctx context.Context, container string) error {
	limit := b.Job.Limits.Disk
	if limit == 0 {
		return nil
	}
	found, err := b.Engine.inspect(ctx, "container", "--size", container)
	if found.SizeRw > int64(limit) {
		return fmt.Errorf("%w of %v; raise it with --disk", errSetupSize, limit)
	}
	return err
}
