package container

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

// enginePatience bounds a request that moves no image.
const enginePatience = time.Minute

// engine is the command of Docker or Podman.
type engine struct {
	Path string
	Env  []string
}

func (e engine) name() string { return filepath.Base(e.Path) }

func getenv(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func isProxy(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	return strings.HasSuffix(strings.ToUpper(name), "_PROXY")
}

// findProgram looks for a program on the PATH of env, and gives it those variables that are its business.
func findProgram(name string, env []string) (engine, bool) {
	env = slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		return !isProxy(pair) && !slices.ContainsFunc([]string{
			"PATH=", "HOME=", "USER=", "TMPDIR=", "XDG_", "DBUS_SESSION_BUS_ADDRESS=", "SSL_CERT_", "REGISTRY_AUTH_FILE=", "CONTAINERS_", "CONTAINER_HOST=",
			"DOCKER_HOST=", "DOCKER_CONTEXT=", "DOCKER_CONFIG=", "DOCKER_CERT_PATH=", "DOCKER_TLS", "DOCKER_API_VERSION=",
		}, func(prefix string) bool { return strings.HasPrefix(pair, prefix) })
	})
	for _, dir := range filepath.SplitList(getenv(env, "PATH")) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return engine{path, env}, true
		}
	}
	return engine{}, false
}

// command returns a call that is asked to end, and soon made to, when ctx does.
func (e engine) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, e.Path, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", e.Env, 2*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

// output runs one call. What it printed comes back even with an error.
func (e engine) output(cmd *exec.Cmd) ([]byte, error) {
	complaint := &lines{}
	cmd.Stderr = complaint
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %s", e.name(), cmd.Args[1], cmp.Or(complaint.last(), err.Error()))
	}
	return out, err
}

// ask makes a request that should not take long.
func (e engine) ask(ctx context.Context, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, enginePatience)
	defer cancel()
	return e.output(e.command(ctx, args...))
}

// isMissing reports whether an engine failed for want of the image or container.
func isMissing(err error) bool {
	return err != nil && slices.ContainsFunc([]string{"no such image", "no such container", "no such object", "image not known"},
		func(sign string) bool { return strings.Contains(strings.ToLower(err.Error()), sign) })
}

// object is what both engines say of an image or a container.
type object struct {
	ID          string
	RepoDigests []string
	SizeRw      int64
	Config      struct {
		Env     []string
		Labels  map[string]string
		Volumes map[string]struct{}
	}
	State struct {
		PID       int
		OOMKilled bool
	}
}

// inspect describes one image or container, as what says.
func (e engine) inspect(ctx context.Context, what string, args ...string) (object, error) {
	out, err := e.ask(ctx, append([]string{what, "inspect"}, args...)...)
	var found []object
	if err == nil && (json.Unmarshal(out, &found) != nil || len(found) != 1) {
		err = fmt.Errorf("%s does not describe the %s as expected", e.name(), what)
	}
	if err != nil {
		return object{}, err
	}
	found[0].ID = "sha256:" + strings.TrimPrefix(found[0].ID, "sha256:")
	return found[0], nil
}

// remove kills and removes a container, if there is one.
func (e engine) remove(ctx context.Context, name string) error {
	// Somebody else may be at it too.
	if _, err := e.ask(ctx, "rm", "--force", "--volumes", name); err != nil && !isMissing(err) && !strings.Contains(err.Error(), "already in progress") {
		return err
	}
	return nil
}

// engineInfo has the fields of both engines' answers.
type engineInfo struct {
	ServerVersion   string
	ServerErrors    []string
	SecurityOptions []string
	Runtimes        map[string]struct{}
	Host            struct{ Security struct{ Rootless bool } }
}

// findEngine returns the wanted engine, or with none wanted the first that answers.
func findEngine(ctx context.Context, wanted string, env []string) (engine, engineInfo, error) {
	var reasons []string
	for _, name := range policy.Engines() {
		if e, ok := findProgram(name, env); ok && cmp.Or(wanted, name) == name {
			info, err := e.info(ctx)
			if err == nil {
				return e, info, nil
			}
			reasons = append(reasons, err.Error())
		}
	}
	if reasons == nil {
		return engine{}, engineInfo{}, fmt.Errorf("%s is not on the node's PATH; install it", cmp.Or(wanted, "docker or podman"))
	}
	return engine{}, engineInfo{}, errors.New(strings.Join(reasons, "; "))
}

func (e engine) info(ctx context.Context) (info engineInfo, err error) {
	if socket := e.dockerSocket(); socket != "" {
		conn, err := host.Dial(ctx, socket)
		if err != nil {
			return info, fmt.Errorf("docker does not answer at %s (%w); start it, let this user use it, or set DOCKER_HOST", socket, errors.Unwrap(err))
		}
		conn.Close()
	}
	out, err := e.ask(ctx, "info", "--format={{json .}}")
	if err == nil {
		err = json.NewDecoder(bytes.NewReader(out)).Decode(&info)
	}
	if err == nil && len(info.ServerErrors) > 0 {
		err = fmt.Errorf("%s info: %s", e.name(), info.ServerErrors[0])
	}
	return info, err
}

// dockerSocket returns where Docker's command would call, if that can be told without the cost of starting it.
func (e engine) dockerSocket() string {
	if e.name() != "docker" || getenv(e.Env, "DOCKER_CONTEXT") != "" {
		return ""
	}
	address := getenv(e.Env, "DOCKER_HOST")
	settings := cmp.Or(getenv(e.Env, "DOCKER_CONFIG"), filepath.Join(getenv(e.Env, "HOME"), ".docker"))
	if _, err := os.Stat(filepath.Join(settings, "contexts")); err != nil {
		address = cmp.Or(address, "unix:///var/run/docker.sock")
	}
	if socket, ok := strings.CutPrefix(address, "unix://"); ok {
		return socket
	}
	return ""
}
