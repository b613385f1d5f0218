// Package sandbox is the default driver on Linux: six namespaces, no
// capabilities, a seccomp filter, and the host's programs read-only. It needs
// no daemon, image or root.
//
// The daemon decides what the box shows. The shim turns that plan into a list of
// system calls and forks. The fork, PID 1 of the box, makes the calls and starts
// the workload, so a box costs no second start of the Go runtime.
package sandbox

// Config configures the driver.
type Config struct {
	// Dir is the driver's scratch folder, made if it is missing.
	Dir string
	// Hide lists data folders that no box shows, even below an exposed or system path.
	Hide []string
	// Secrets lists files that are covered wherever they lie.
	Secrets []string
	// Expose lists further host files and folders that every box shows, read-only.
	Expose []string
}
