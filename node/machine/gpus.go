package machine

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// toolPatience bounds a vendor's tool, which is slow on a cold GPU and hangs on a broken one.
const toolPatience = 30 * time.Second

// GPUs returns the machine's GPUs whose devices are there. Without any it costs three look-ups.
func GPUs() []policy.GPU { return findGPUs(os.DirFS("/"), runTool) }

// runTool returns what a program printed, even if it then failed: one bad GPU need not hide the rest.
func runTool(name string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), toolPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second
	output, _ := cmd.Output()
	return string(output)
}

func findGPUs(root fs.FS, tool func(name string, args ...string) string) []policy.GPU {
	absent := func(file string) bool { return !exists(root, file) }
	var gpus []policy.GPU
	for _, gpu := range append(nvidiaGPUs(root, tool), amdGPUs(root)...) {
		if !slices.ContainsFunc(gpu.Devices, absent) && !slices.ContainsFunc(gpus, func(other policy.GPU) bool { return other.ID == gpu.ID }) {
			gpus = append(gpus, gpu)
		}
	}
	return gpus
}

func exists(root fs.FS, file string) bool {
	_, err := fs.Stat(root, file[1:])
	return err == nil
}

func content(root fs.FS, file string) string {
	text, _ := fs.ReadFile(root, file) // a file that is not there has nothing to say
	return strings.TrimSpace(string(text))
}

// nvidiaGPUs asks nvidia-smi, which also makes device files that are missing, and failing that the kernel's driver.
func nvidiaGPUs(root fs.FS, tool func(name string, args ...string) string) []policy.GPU {
	const control, unified = "/dev/nvidiactl", "/dev/nvidia-uvm"
	if !exists(root, control) && !exists(root, "/proc/driver/nvidia") {
		return nil
	}
	gpus := parseNVIDIA(tool("nvidia-smi", "-q"))
	if len(gpus) == 0 {
		files, _ := fs.Glob(root, "proc/driver/nvidia/gpus/*/information")
		for _, file := range files {
			gpus = append(gpus, parseNVIDIA(content(root, file))...)
		}
	}
	if !exists(root, unified) {
		tool("nvidia-modprobe", "-u", "-c=0") // as CUDA does at its first use, which it cannot from a box
	}
	shared := []string{control}
	for _, device := range []string{unified, unified + "-tools"} {
		if exists(root, device) {
			shared = append(shared, device)
		}
	}
	gpus = slices.DeleteFunc(gpus, func(gpu policy.GPU) bool { return gpu.Devices == nil })
	for i := range gpus {
		gpus[i].Devices = append(gpus[i].Devices, shared...)
	}
	return gpus
}

// parseNVIDIA reads the "key: value" lines of nvidia-smi -q, or of the driver's information file. In both a GPU begins with its model.
func parseNVIDIA(report string) []policy.GPU {
	var blocks []map[string]string
	var heading string
	for line := range strings.Lines(report) {
		key, value, pair := strings.Cut(line, ":")
		if key, value = strings.TrimSpace(key), strings.TrimSpace(value); !pair {
			heading = key
			continue
		}
		if key == "Product Name" || key == "Model" {
			blocks = append(blocks, map[string]string{})
		}
		if key == "Total" || key == "Current" {
			key = heading + " " + key
		}
		if len(blocks) > 0 {
			blocks[len(blocks)-1][key] = value
		}
	}
	var gpus []policy.GPU
	for _, b := range blocks {
		gpu := policy.GPU{ID: b["GPU UUID"], Vendor: "nvidia", Model: policy.Note(cmp.Or(b["Product Name"], b["Model"]))}
		minor, err := strconv.ParseUint(cmp.Or(b["Minor Number"], b["Device Minor"]), 10, 8)
		if digits, ok := strings.CutPrefix(gpu.ID, "GPU-"); err != nil || !ok || digits == "" || !policy.IsID(strings.ToLower(gpu.ID)) {
			continue
		}
		if mebibytes, err := strconv.ParseUint(strings.TrimSuffix(b["FB Memory Usage Total"], " MiB"), 10, 32); err == nil {
			gpu.Memory = policy.Size(mebibytes) * policy.MiB
		}
		if b["MIG Mode Current"] != "Enabled" { // CUDA cannot use a split one as a whole
			gpu.Devices = []string{fmt.Sprint("/dev/nvidia", minor)}
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// amdGPUs reads the topology of the kernel's compute driver, in which the processors are nodes too.
func amdGPUs(root fs.FS) (gpus []policy.GPU) {
	files, _ := fs.Glob(root, "sys/class/kfd/kfd/topology/nodes/*/properties")
	for _, file := range files {
		p := parseProperties(content(root, file))
		if p["simd_count"] == 0 {
			continue
		}
		render := fmt.Sprint("renderD", p["drm_render_minor"])
		about := func(name string) string { return content(root, path.Join("sys/class/drm", render, "device", name)) }
		memory, _ := strconv.ParseUint(about("mem_info_vram_total"), 10, 63)
		gpu := policy.GPU{
			ID: fmt.Sprintf("GPU-%016x", p["unique_id"]), Vendor: "amd", Model: policy.Note(about("product_name")),
			Memory: policy.Size(memory), Devices: []string{"/dev/dri/" + render, "/dev/kfd"},
		}
		if at := p["location_id"]; p["unique_id"] == 0 {
			gpu.ID = fmt.Sprintf("PCI-%04x-%02x-%02x-%x", p["domain"], at>>8, at>>3&0x1f, at&7)
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// parseProperties reads lines of a name and a number.
func parseProperties(text string) map[string]uint64 {
	properties := map[string]uint64{}
	for line := range strings.SplitSeq(text, "\n") {
		name, value, _ := strings.Cut(line, " ")
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			properties[name] = n
		}
	}
	return properties
}
