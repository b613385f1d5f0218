package drivers

import (
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// GPUEnv returns the K=V pairs that have the vendors' libraries use these GPUs and no others.
func GPUEnv(gpus []policy.GPU) []string {
	ids := map[string][]string{}
	for _, gpu := range gpus {
		ids[gpu.Vendor] = append(ids[gpu.Vendor], gpu.ID)
	}
	return []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(ids["nvidia"], ","), "ROCR_VISIBLE_DEVICES=" + strings.Join(ids["amd"], ",")}
}
