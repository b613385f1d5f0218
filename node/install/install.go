package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"runtime"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

const (
	// startPatience is how long a service has to answer, and settling how long it must go on doing so.
	startPatience = time.Minute
	settling      = time.Second
)

// Installer installs, upgrades or removes one service.
type Installer struct {
	Machine
	Service
	// From is the binary to install.
	From string
	// NoStart leaves the service running, or not, as it is. Force allows an earlier build, and ending runs.
	NoStart, Force bool
	// Warn is told of what went wrong without stopping the work.
	Warn func(error)
}

// Survey fills in what the machine tells: its manager if none is named, and what an earlier install chose.
func (in *Installer) Survey() {
	usual := Script
	switch {
	case runtime.GOOS == "darwin":
		usual = Launchd
	case in.User == nil && in.has(scriptFile):
	case in.Root != "" || in.has("/run/systemd/system") || in.User != nil:
		usual = Systemd
	}
	in.Manager = cmp.Or(in.Manager, usual)
	in.AppArmor = in.has(newAppArmor) && (in.Root != "" || in.has("/sys/kernel/security/apparmor"))
	in.Firewall = in.User == nil && in.has(firewallFile)
}

// Node is what an install tells the node: the keys of Flags that Given names, and how to enter a mesh.
type Node struct {
	Flags datadir.Config
	Given []string
	New   bool
	Join  string
}

// Install writes the service and starts it. Given again, it changes what it is told to, and restarts the daemon.
func (in *Installer) Install(ctx context.Context, n Node) error {
	private, err := in.privateFiles(n)
	if err != nil {
		return err
	}
	p, err := in.Plan()
	if err != nil {
		return err
	}
	installed := in.has(p.Files[0].Path)
	if !installed && datadir.Answers(ctx, in.path(in.Dir())) {
		return policy.Refuse(policy.Conflict, "a node is running on %s, and not as this service", in.Dir()).Hint("stop it; the service then takes its place")
	}
	staged, err := in.stage(ctx)
	if err != nil {
		return err
	}
	defer in.unstage()
	if err := in.rename(staged, in.Binary()); err != nil {
		return err
	}
	if err := in.change(func() error { return makeDir(in.path(in.Dir()), 0o711) }, "make %s", in.path(in.Dir())); err != nil {
		return err
	}
	for _, f := range append(private, p.Files...) {
		if err := in.put(f); err != nil {
			return err
		}
	}
	if err := in.run(ctx, p.Load...); err != nil {
		return err
	}
	for key, least := range in.sysctls() {
		if in.User != nil {
			break
		} else if err := in.raise(key, least); err != nil {
			in.Warn(err) // as in a container; the node works without
		}
	}
	if in.NoStart {
		return nil
	}
	if installed {
		in.stop(ctx, p)
	}
	return in.start(ctx, p)
}

// privateFiles returns what goes in the data folder, and takes the resulting config as the service's.
func (in *Installer) privateFiles(n Node) ([]File, error) {
	dir := in.path(in.Dir())
	config, err := datadir.PeekConfig(dir, &n.Flags, n.Given)
	if err != nil {
		return nil, err
	}
	in.Config = config.Config
	if in.Config.Group != "" && in.Root == "" {
		if _, err := datadir.SocketGroup(in.Config.Group); err != nil {
			return nil, err
		}
	}
	var files []File
	if len(n.Given) > 0 {
		text, err := config.Text()
		if err != nil {
			return nil, err
		}
		files = append(files, File{Path: path.Join(in.Dir(), datadir.ConfigFile), Mode: 0o600, Text: string(text)})
	}
	id, err := datadir.PeekIdentity(dir)
	if err != nil {
		return nil, err
	}
	id = cmp.Or(id, &datadir.Identity{})
	if id.Name != "" && in.Config.Name != "" && id.Name != in.Config.Name {
		return nil, policy.Refuse(policy.Conflict, "the node in %s is named %s, and a node keeps its name", dir, id.Name).Hint("leave the name out")
	}
	invite := File{Path: path.Join(in.Dir(), datadir.InviteFile), Mode: 0o600, Text: n.Join}
	switch token, err := mesh.ParseToken(n.Join); {
	case n.Join != "" && err != nil:
		return nil, err
	case n.Join != "" && id.Mesh != nil && !token.Mesh.Equal(id.Mesh):
		return nil, policy.Refuse(policy.Conflict, "the invite is for another mesh than the one that the node in %s belongs to", dir).
			Hint("cloopd install --uninstall --purge deletes that node")
	case id.Mesh != nil:
		return files, nil
	case n.New:
		invite.Text = datadir.FoundMesh
	case n.Join == "" && (in.has(invite.Path) || in.Root != "" || in.NoStart):
		return files, nil
	case n.Join == "":
		return nil, policy.Refuse(policy.Invalid, "the node in %s belongs to no mesh yet", dir).Hint("cloopd install --new, or cloopd install --join TOKEN")
	}
	return append(files, invite), nil
}

// stop does not fail, since some managers do for a service that is not running. One that goes on is found out by what follows.
func (in *Installer) stop(ctx context.Context, p Plan) {
	if err := in.run(ctx, p.Stop); err != nil && datadir.Answers(ctx, in.Dir()) {
		in.Warn(err)
	}
}

// start starts the service, and waits until its node has answered for a while.
func (in *Installer) start(ctx context.Context, p Plan) error {
	err := in.run(ctx, p.Start)
	if !in.live() {
		return err
	}
	for began, silent := time.Now(), time.Now(); err == nil; host.Sleep(ctx, 200*time.Millisecond) {
		switch answers := datadir.Answers(ctx, in.Dir()); {
		case ctx.Err() != nil:
			return ctx.Err()
		case answers && time.Since(silent) > settling:
			return nil
		case answers:
		case p.Alive != nil && in.run(ctx, p.Alive) != nil:
			err = errors.New("the daemon ended")
		case time.Since(began) > startPatience:
			err = errors.New("it did not answer in " + startPatience.String())
		default:
			silent = time.Now()
		}
	}
	log := exec.CommandContext(ctx, p.Log[0], p.Log[1:]...)
	log.Stderr = os.Stderr
	said, _ := log.Output() // the failure is reported without it too
	return &NotUpError{err, string(bytes.TrimSpace(said))}
}

// NotUpError is that of a service that did not come up.
type NotUpError struct {
	Cause error
	// Log is the end of the service's log.
	Log string
}

func (e *NotUpError) Error() string { return "the service did not come up: " + e.Cause.Error() }
