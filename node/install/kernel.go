package install

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cloopd/cloopd/policy"
)

const (
	profileFile = "/etc/apparmor.d/cloopd"
	// newAppArmor is there where AppArmor knows the rule for user namespaces.
	newAppArmor = "/etc/apparmor.d/abi/4.0"

	profile = header + `# It confines nothing: it lets cloopd, and the builds that it upgrades to, make user namespaces.
abi <abi/4.0>,
include <tunables/global>

profile cloopd /{usr/local/bin/cloopd,var/lib/cloopd/builds/cloopd-*} flags=(unconfined) {
  userns,

  include if exists <local/cloopd>
}
`
)

// sysctls returns the least that each of the kernel's settings should be.
func (s Service) sysctls() map[string]int64 {
	least := map[string]int64{"net.core.rmem_max": int64(policy.WantedBuffer), "net.core.wmem_max": int64(policy.WantedBuffer)}
	if s.Firewall {
		least["net.ipv4.ip_forward"] = 1
	}
	return least
}

func (s Service) kernelFiles() []File {
	text, least := header, s.sysctls()
	for _, key := range slices.Sorted(maps.Keys(least)) {
		text += fmt.Sprintf("%s = %d\n", key, least[key])
	}
	// Its name sorts early, so that the machine's own settings win.
	return []File{plain("/etc/sysctl.d/10-cloopd.conf", text), plain(profileFile, profile).when(s.AppArmor)}
}
