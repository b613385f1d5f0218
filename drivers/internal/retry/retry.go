// Package retry waits for killed processes to go, where the kernel offers no event to wait on.
package retry

import "time"

// patience outlasts the death of any process that is not stuck in the kernel.
const patience = 10 * time.Second

// Until calls try, ever less often, until it succeeds. It reports false if that takes too long.
func Until(try func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := 200 * time.Microsecond; !try(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
