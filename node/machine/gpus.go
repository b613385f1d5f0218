package machine

import "github.com/cloopd/cloopd/policy"

// GPUs returns the machine's GPUs.
func GPUs() []policy.GPU { return nil }
