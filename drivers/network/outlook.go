package network

import (
	"maps"
	"sync/atomic"

	"github.com/cloopd/cloopd/policy"
)

// Outlook remembers the last answer of Unavailable for a driver, so that no run waits for a new one.
// The zero value is ready for use.
type Outlook struct {
	reasons atomic.Pointer[map[string]string]
}

// Refresh asks again.
func (o *Outlook) Refresh() {
	egress, interfaces := Unavailable()
	reasons := map[string]string{policy.FeatureEgress: egress, policy.FeatureInterfaces: interfaces}
	maps.DeleteFunc(reasons, func(_, reason string) bool { return reason == "" })
	o.reasons.Store(&reasons)
}

// With returns a driver's own Capabilities.Unenforced together with what the host's network rules out.
func (o *Outlook) With(unenforced map[string]string) map[string]string {
	if o.reasons.Load() == nil {
		o.Refresh()
	}
	all := maps.Clone(*o.reasons.Load())
	maps.Copy(all, unenforced)
	return all
}
