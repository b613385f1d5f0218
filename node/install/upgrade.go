package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/upgrade"
	"github.com/cloopd/cloopd/policy"
)

// These follow the name of the binary, or of the folder of builds, that waits or has been replaced.
const (
	nextSuffix = ".new"
	oldSuffix  = ".old"
)

// stage copies the binary to beside its place, and there makes sure that it runs and is not an earlier build.
func (in *Installer) stage(ctx context.Context) (staged string, err error) {
	source, err := os.Open(in.From)
	if err != nil {
		return "", err
	}
	defer source.Close()
	staged, tried := in.Binary()+nextSuffix, source.Name()
	if err := in.change(func() error {
		tried = in.path(staged)
		return write(tried, 0o755, source)
	}, "copy %s to %s", in.From, in.path(staged)); err != nil {
		return "", err
	}
	next, err := upgrade.Identify(ctx, tried)
	if err == nil && next.Format == "" {
		err = errors.New("it names no build")
	}
	if err != nil {
		in.unstage()
		return "", policy.Refuse(policy.Invalid, "%s does not run here as cloopd: %v", in.From, err).
			Hint("give the binary for this platform, not its archive")
	}
	// One that is missing or broken has no number, so anything replaces it. A staged system's is not trusted to run.
	if in.Root == "" && !in.Force {
		if now, _ := upgrade.Identify(ctx, in.Binary()); next.Number < now.Number {
			in.unstage()
			return "", policy.Refuse(policy.Conflict, "build %d is earlier than the installed one, %d", next.Number, now.Number).Hint("cloopd install --upgrade --force goes back to it")
		}
	}
	return staged, nil
}

func (in *Installer) unstage() {
	if in.DryRun == nil {
		_ = os.Remove(in.path(in.Binary() + nextSuffix)) // it is gone if it was installed
	}
}

// Upgrade replaces the binary and restarts the daemon. If that does not come up, it puts everything back.
func (in *Installer) Upgrade(ctx context.Context) error {
	p, err := in.Plan()
	if err != nil {
		return err
	}
	if !in.has(p.Files[0].Path) {
		return policy.Refuse(policy.NotFound, "there is no service to upgrade: %s is missing", in.path(p.Files[0].Path)).Hint("cloopd install")
	}
	staged, err := in.stage(ctx)
	if err != nil {
		return err
	}
	defer in.unstage()
	// A link, so that there is a binary at every moment.
	binary, old := in.Binary(), in.Binary()+oldSuffix
	if err := errors.Join(in.remove(old), in.change(func() error { return os.Link(in.path(binary), in.path(old)) }, "keep %s", in.path(old))); err != nil {
		return err
	}
	builds := path.Join(in.Dir(), datadir.BuildsDir)
	shelved := in.Force && in.has(builds)
	clearOld := func() error {
		return in.change(func() error { return os.RemoveAll(in.path(builds + oldSuffix)) }, "remove %s", in.path(builds+oldSuffix))
	}
	if !in.NoStart {
		in.stop(ctx, p)
	}
	if err = in.rename(staged, binary); err == nil && shelved {
		err = errors.Join(clearOld(), in.rename(builds, builds+oldSuffix))
	}
	if err == nil && !in.NoStart {
		err = in.start(ctx, p)
	}
	if err == nil && shelved {
		return clearOld()
	} else if err == nil || in.NoStart {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	in.stop(ctx, p)
	back := errors.Join(in.rename(old, binary), in.remove(old))
	if shelved && in.has(builds+oldSuffix) {
		back = errors.Join(back, os.RemoveAll(in.path(builds)), in.rename(builds+oldSuffix, builds))
	}
	if back = errors.Join(back, in.start(ctx, p)); back != nil {
		return fmt.Errorf("%w; going back to the old binary failed too: %w", err, back)
	}
	return fmt.Errorf("%w; it is back on the old binary", err)
}
