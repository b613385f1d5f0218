package policy

// Limits bounds one attempt. A zero field sets no bound.
type Limits struct {
	CPUs    float64  `json:"cpus,omitempty"`
	Memory  Size     `json:"memory,omitempty"`
	PIDs    int      `json:"pids,omitempty"`
	Timeout Duration `json:"timeout,omitempty"`
}

// Driver names.
const (
	DriverSandbox = "sandbox"
	DriverProcess = "process"
)

// Names of the limits that a driver may be unable to enforce.
const (
	LimitCPUs   = "cpus"
	LimitMemory = "memory"
	LimitPIDs   = "pids"
)

// Capabilities is what a driver can honour on one machine.
type Capabilities struct {
	// Isolated is true if a workload is kept from the host's files, processes and network.
	Isolated bool `json:"isolated,omitempty"`
	// Unavailable says why the driver cannot run anything here, and the fix. It is empty if it can.
	Unavailable string `json:"unavailable,omitempty"`
	// Unenforced maps each limit that cannot be had here to the reason and the fix.
	Unenforced map[string]string `json:"unenforced,omitempty"`
}
