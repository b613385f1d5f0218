package policy

import (
	"strings"
	"testing"
	"time"
)

func TestEachWarningOfAMachineHasItsFix(t *testing.T) {
	for want, findings := range map[string][]Finding{
		"":                            append(Vitals{WantedBuffer, 1280, "eth0", 5 * GiB, 100 * GiB}.Findings(), ClockFinding(-4*time.Second)),
		"net.core.rmem_max=7340032":   Vitals{208 * KiB, 1500, "eth0", GiB, 2 * GiB}.Findings(),
		"ip link set wg0 mtu 1280":    Vitals{0, 1279, "wg0", GiB, 2 * GiB}.Findings(),
		"cloopd gc --caches there":    Vitals{0, 0, "", 4 * GiB, 100 * GiB}.Findings(),
		"turn NTP on there; the mesh": {ClockFinding(-time.Minute)},
	} {
		var fixes []string
		for _, f := range findings {
			if f.Level != LevelOK {
				fixes = append(fixes, f.Fix)
			}
		}
		if len(fixes) != min(len(want), 1) || !strings.Contains(strings.Join(fixes, ""), want) {
			t.Errorf("want the one fix %q, got %q", want, fixes)
		}
	}
}
