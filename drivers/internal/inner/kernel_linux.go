package inner

import (
	"bytes"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// ReadKernel asks the kernel that serves this process about itself.
func ReadKernel() (k policy.Kernel) {
	k.Release, k.BootID = readLine("/proc/sys/kernel/osrelease"), readLine("/proc/sys/kernel/random/boot_id")
	log := make([]byte, 4<<10)
	n, _ := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log)
	k.GVisor = n > 0 && bytes.HasPrefix(bytes.TrimLeft(log[:n], "<>[] .0123456789"), []byte("Starting gVisor"))
	if cpus, err := os.Open("/proc/cpuinfo"); err == nil {
		defer cpus.Close()
		if n, _ = cpus.Read(log); bytes.Contains(log[:n], []byte(" hypervisor")) {
			k.Hypervisor = "a hypervisor that the CPU reports"
		}
	}
	// ARM's CPUs do not say.
	board := readLine("/sys/class/dmi/id/sys_vendor") + " " + readLine("/sys/firmware/devicetree/base/compatible")
	for _, name := range []string{"QEMU", "Cloud Hypervisor", "dummy-virt"} {
		if strings.Contains(board, name) {
			k.Hypervisor = name
		}
	}
	return k
}
