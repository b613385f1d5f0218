package drivers

import (
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Nameable reports whether the vendor's library can be told to use the GPU by its ID. Some of AMD's have no UUID.
func Nameable(gpu policy.GPU) bool { return strings.HasPrefix(gpu.ID, "GPU-") }

// GPUEnv returns the K=V pairs that have the vendors' libraries use these GPUs and no others.
// It leaves out a vendor with a GPU that is not Nameable, whom only the device files can restrict.
func GPUEnv(gpus []policy.GPU) (env []string) {
	for _, vendor := range [][2]string{{"nvidia", "CUDA_VISIBLE_DEVICES"}, {"amd", "ROCR_VISIBLE_DEVICES"}} {
		var ids []string
		for _, gpu := range gpus {
			if gpu.Vendor == vendor[0] {
				ids = append(ids, gpu.ID)
			}
		}
		if !slices.ContainsFunc(gpus, func(gpu policy.GPU) bool { return gpu.Vendor == vendor[0] && !Nameable(gpu) }) {
			env = append(env, vendor[1]+"="+strings.Join(ids, ","))
		}
	}
	return env
}
