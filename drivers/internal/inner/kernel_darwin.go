package inner

import "github.com/cloopd/cloopd/policy"

// ReadKernel knows nothing: no box has this kernel.
func ReadKernel() policy.Kernel { return policy.Kernel{} }
