package machine

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cloopd/cloopd/policy"
)

// smiBlock is a mock of one GPU in the output of nvidia-smi -q.
func smiBlock(uuid string, minor int, mig string) string {
	return fmt.Sprintf(`GPU 00000000:0%[2]d:00.0
    Product Name                          : NVIDIA H100 80GB HBM3
    MIG Mode
        Current                           : %[3]s
    Driver Model
        Current                           : N/A
    GPU UUID                              : %[1]s
    Minor Number                          : %[2]d
    FB Memory Usage
        Total                             : 81559 MiB
    BAR1 Memory Usage
        Total                             : 131072 MiB
`, uuid, minor, mig)
}

const amdNodes = "sys/class/kfd/kfd/topology/nodes/"

func TestFindGPUs(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		smi   string
		want  []policy.GPU
	}{
		"none": {smi: "must not be asked"},
		"by nvidia-smi, less one that is split and one whose device is missing": {
			files: map[string]string{"dev/nvidiactl": "", "dev/nvidia-uvm": "", "dev/nvidia0": "", "dev/nvidia3": ""},
			smi:   smiBlock("GPU-aa-1", 3, "Disabled") + smiBlock("GPU-bb-2", 0, "Enabled") + smiBlock("GPU-cc-3", 1, "N/A"),
			want: []policy.GPU{{
				ID: "GPU-aa-1", Vendor: "nvidia", Model: "NVIDIA H100 80GB HBM3", Memory: 81559 * policy.MiB,
				Devices: []string{"/dev/nvidia3", "/dev/nvidiactl", "/dev/nvidia-uvm"},
			}},
		},
		"by the kernel's driver, less one that it has not woken": {
			files: map[string]string{
				"dev/nvidiactl": "", "dev/nvidia0": "", "dev/nvidia1": "",
				"proc/driver/nvidia/gpus/0000:01:00.0/information": "Model: \t\t Tesla T4\nGPU UUID: \t GPU-dd-4\nDevice Minor: \t 1\n",
				"proc/driver/nvidia/gpus/0000:02:00.0/information": "Model: \t\t Tesla T4\nGPU UUID: \t GPU-????-??\nDevice Minor: \t 0\n",
			},
			want: []policy.GPU{{ID: "GPU-dd-4", Vendor: "nvidia", Model: "Tesla T4", Devices: []string{"/dev/nvidia1", "/dev/nvidiactl"}}},
		},
		"AMD's, with and without a UUID": {
			files: map[string]string{
				"dev/kfd": "", "dev/dri/renderD128": "", "dev/dri/renderD129": "",
				amdNodes + "0/properties":                             "cpu_cores_count 8\nsimd_count 0\n",
				amdNodes + "1/properties":                             "simd_count 416\ndrm_render_minor 128\nunique_id 255\n",
				amdNodes + "2/properties":                             "simd_count 64\ndrm_render_minor 129\nlocation_id 776\ndomain 0\n",
				"sys/class/drm/renderD128/device/product_name":        "MI210\n",
				"sys/class/drm/renderD128/device/mem_info_vram_total": "1048576\n",
			},
			want: []policy.GPU{
				{ID: "GPU-00000000000000ff", Vendor: "amd", Model: "MI210", Memory: policy.MiB, Devices: []string{"/dev/dri/renderD128", "/dev/kfd"}},
				{ID: "PCI-0000-03-01-0", Vendor: "amd", Devices: []string{"/dev/dri/renderD129", "/dev/kfd"}},
			},
		},
	} {
		root := fstest.MapFS{}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		got := findGPUs(root, func(tool string, _ ...string) string {
			if c.files == nil {
				t.Errorf("%s: ran %s", name, tool)
			}
			return c.smi
		})
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
}

func FuzzFindGPUs(f *testing.F) {
	f.Add(smiBlock("GPU-aa-1", 0, "Disabled"))
	f.Add("simd_count 1\ndrm_render_minor 0\nunique_id 1")
	f.Fuzz(func(t *testing.T, text string) {
		root := fstest.MapFS{"dev/nvidiactl": {}, "dev/nvidia0": {}, "dev/kfd": {}, "dev/dri/renderD0": {}, amdNodes + "1/properties": {Data: []byte(text)}}
		for _, gpu := range findGPUs(root, func(string, ...string) string { return text }) {
			if gpu.ID == "" || strings.ContainsAny(gpu.ID, ",= \n\x00") || gpu.Memory < 0 || len(gpu.Devices) != 2 {
				t.Errorf("got %+v", gpu)
			}
		}
	})
}

func BenchmarkGPUs(b *testing.B) {
	for b.Loop() {
		GPUs()
	}
}
