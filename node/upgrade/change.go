package upgrade

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// trialPatience is how long a build has to come up healthy.
const trialPatience = time.Minute

// What the old build knew to work, and the one on trial must show too.
const (
	TrialPlain       = "plain"
	TrialWithSandbox = "sandbox"
)

func (s *Shelf) args() []string { return []string{"cloopd", "up", "--dir", s.Dir} }

func (s *Shelf) become(b policy.Build) error {
	return host.PassPrivileges(func() error { return syscall.Exec(s.binary(b), s.args(), os.Environ()) })
}

// HandOver replaces this process with the shelf's current build, if that is later and still trusted. Otherwise it returns.
// It calls keepFlags just before, since the later build reads them from the config file.
func (s *Shelf) HandOver(log *slog.Logger, keepFlags func() error) {
	current := s.state().Current
	if b, err := policy.OpenBuild(current); err != nil || b.Number <= s.Own.Number {
		return
	}
	b, err := s.Own.Trusting(s.Keys, current)
	if err == nil {
		err = s.check(b)
	}
	if err == nil {
		err = keepFlags()
	}
	if err == nil {
		err = s.become(b)
	}
	log.Error("staying on the installed build", "later", b.Version, "error", err)
}

// Change tries the build of an order in a child process, while this daemon is stopped, and becomes it if it comes up healthy.
// It returns if the build did not, and the daemon is then to start again. A crash meanwhile counts as a failure.
func (s *Shelf) Change(ctx context.Context, order mesh.UpgradeOrder, trial string, log *slog.Logger) {
	b, _ := policy.OpenBuild(order.Build) // it has been opened before
	st := s.state()
	st.Tried, st.Failure = order.Key, "it was stopped while it tried the build"
	err := s.save(st)
	if err == nil {
		log.Info("trying a new build", "version", b.Version, "build", b.Number)
		err = s.try(ctx, b, trial)
	}
	if err == nil {
		if err = s.save(state{Current: order.Build, Previous: st.Current, Tried: order.Key}); err == nil && ctx.Err() != nil {
			return
		} else if err == nil {
			err = s.become(b)
		}
	}
	st.Failure = policy.Note(fmt.Sprintf("%s did not come up healthy (%v), so it went back to %s; its log says more", b.Version, err, s.Own.Version))
	log.Error("going back to the old build", "error", err, "recorded", s.save(st) == nil)
}

func (s *Shelf) try(ctx context.Context, b policy.Build, trial string) error {
	ctx, cancel := context.WithTimeout(ctx, trialPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.binary(b), append(s.args()[1:], "--trial", trial)...)
	cmd.Stderr, cmd.WaitDelay = os.Stderr, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	// It stops when this pipe closes, should this process die.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	return host.PassPrivileges(cmd.Run)
}
