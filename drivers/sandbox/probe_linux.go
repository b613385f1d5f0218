package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// probeName is argv[0] of the probe's helper.
const probeName = "cloopd-probe"

// probe makes a whole box, all but the exec. Its error ends with the fix.
func (d *driver) probe(scratch string) error {
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(scratch, "probe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	p, err := d.plan(drivers.Job{Dir: dir})
	if err != nil {
		return err
	}
	if err := rehearseApart(p, dir); err != nil {
		return fmt.Errorf("%w; %s", err, remedy())
	}
	return nil
}

// rehearseApart has a helper process make the box, so that no fork holds a copy of the daemon's memory.
func rehearseApart(p plan, label string) error {
	theirOrder, order, err := os.Pipe()
	if err != nil {
		return err
	}
	defer order.Close()
	result, theirResult, err := os.Pipe()
	if err != nil {
		theirOrder.Close()
		return err
	}
	defer result.Close()
	helper, err := reexec.Start(probeName, label, theirOrder, theirResult)
	theirOrder.Close()
	theirResult.Close()
	if err != nil {
		return err
	}
	var exit drivers.Exit
	if err = json.NewEncoder(order).Encode(p); err == nil {
		err = json.NewDecoder(result).Decode(&exit)
	}
	order.Close()
	_, _ = helper.Wait() // only collects it
	if err == nil && exit.Code != 0 {
		err = errors.New(cmp.Or(exit.Failure, exit.Message, fmt.Sprint("the box ended with code ", exit.Code)))
	}
	return err
}

// The helper takes over before main, since a node's start waits for it.
func init() {
	const fdOrder, fdResult = 3, 4
	if reexec.Is(probeName) {
		_ = json.NewEncoder(reexec.File(fdResult)).Encode(rehearse(reexec.File(fdOrder))) // silence is a failure too
		syscall.Exit(0)
	}
}

func rehearse(order io.Reader) drivers.Exit {
	var p plan
	null, err := os.Open(os.DevNull)
	if err = errors.Join(err, json.NewDecoder(order).Decode(&p)); err != nil {
		return drivers.Failed(err)
	}
	defer null.Close()
	b, err := launch(p, drivers.Files{Stdin: null, Stdout: null, Stderr: null, Lock: null})
	if err != nil {
		return drivers.Failed(err)
	}
	defer b.Close()
	return b.Wait()
}

// remedy names the likeliest fix for a machine on which no box can be made.
func remedy() string {
	sysctl := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	}
	switch {
	case errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS):
		return "the sandbox needs Linux 5.12 or later, and does not work under an emulator such as qemu-user"
	case sysctl("user.max_user_namespaces") == "0":
		return "allow user namespaces with `sysctl user.max_user_namespaces=15000`"
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return "allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`"
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1" && os.Geteuid() != 0:
		return "run cloopd as root, give it an AppArmor profile with `userns,` as `sudo cloopd install` does, or set `sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
	}
	return "the sandbox needs user namespaces and its own /proc; in a container, lift the seccomp, AppArmor and masked-path restrictions"
}
