package container

import "github.com/cloopd/cloopd/policy"

// readKernel knows nothing: no box has this kernel.
func readKernel() policy.Kernel { return policy.Kernel{} }
