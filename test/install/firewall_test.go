//go:build linux

package install

import (
	"fmt"
	"os"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// The node has what the firewall's drop-in gives it, in a network namespace with no way out.
func TestOnlyTheShimOfADirectRunHasCapabilities(t *testing.T) {
	need.Root(t)
	m := rig.New(t)
	a := m.Add("a")
	rig.Check(t, os.Mkdir(a.Dir, 0o711))
	rig.Check(t, os.Chown(a.Dir, 1001, 1001))
	const granted = "+net_admin,+sys_admin"
	a.Unshare("-n", `ip link set lo up && sysctl -qw net.ipv4.ip_forward=1 && set -- setpriv --reuid 1001 --regid 1001 --clear-groups --no-new-privs --inh-caps `+granted+` --ambient-caps `+granted+` "$@"`)
	a.Enter(true).Mesh.Settle()
	for permitted, flags := range map[string][]string{"0000000000000000": nil, "0000000000001000": {"--network", "public", "--direct"}} {
		run := a.Detach("grep ^Cap /proc/self/status | cut -f2 | sort -u; cat /proc/net/dev; echo started; "+m.Gate(permitted), flags...)
		a.AwaitLog(run, "started")
		shims := map[string]bool{}
		for _, pid := range a.Shims() {
			shims[rig.Sh(t, "/", fmt.Sprintf("grep -E '^Cap(Prm|Amb)' /proc/%d/status | cut -f2 | xargs", pid))] = true
		}
		delete(shims, "0000000000000000 0000000000000000")
		if flags != nil { // with what is left, the shim still puts its rules back
			inside := fmt.Sprintf("nsenter -n -t %d nft ", a.PID())
			rig.Sh(t, "/", inside+"delete $("+inside+"list tables | grep cloop-)")
			rig.Eventually(t, "the table is back", func() bool { return rig.Sh(t, "/", inside+"list tables") != "" })
		}
		m.Open(permitted)
		a.CLI("wait", run).OK()
		log := a.CLI("logs", run).OK()
		rig.Equal(t, "the workload's capabilities", log[:len(permitted)+len("\nInter")], "0000000000000000\nInter")
		if flags == nil {
			rig.Equal(t, "a plain run's shim", fmt.Sprint(shims), "map[]")
		} else {
			rig.Equal(t, "a direct run's shim", fmt.Sprint(shims), "map["+permitted+" 0000000000000000:true]")
			rig.Contains(t, log, "egress0")
		}
	}
}
