package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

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
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	b, err := launch(p, drivers.Files{Stdin: null, Stdout: null, Stderr: null, Lock: null})
	if err == nil {
		defer b.Close()
		if exit := b.Wait(); exit.Code != 0 {
			err = errors.New(exit.Failure + exit.Message)
		}
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, remedy())
	}
	return nil
}

// remedy names the likeliest fix for a machine on which no box can be made.
func remedy() string {
	sysctl := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	}
	switch {
	case errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS):
		return "the sandbox needs Linux 5.12 or later"
	case sysctl("user.max_user_namespaces") == "0":
		return "allow user namespaces with `sysctl user.max_user_namespaces=15000`"
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return "allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`"
	case sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1" && os.Geteuid() != 0:
		return "run cloopd as root, give it an AppArmor profile with `userns,`, or set `sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
	}
	return "the sandbox needs user namespaces and its own /proc; in a container, lift the seccomp, AppArmor and masked-path restrictions"
}
