package policy

import (
	"fmt"
	"time"
)

// Finding is the result of one of doctor's checks.
type Finding struct {
	Check string `json:"check"`
	// Node is empty for one about the whole mesh.
	Node   string `json:"node,omitempty"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Level is how much a finding matters.
type Level string

// The levels.
const (
	LevelOK      Level = "ok"
	LevelWarning Level = "warning"
	LevelFault   Level = "fault"
)

// Judge returns a finding that is ok, or if bad holds has the level and the fix.
func Judge(check string, bad bool, level Level, fix, format string, args ...any) Finding {
	if !bad {
		level, fix = LevelOK, ""
	}
	return Finding{Check: check, Level: level, Detail: Note(fmt.Sprintf(format, args...)), Fix: fix}
}

// Vitals is what a node measures of its own machine.
type Vitals struct {
	// Buffer is the most that the kernel lets a socket's buffers have, or zero if that is unknown.
	Buffer Size
	// MTU is the least of the interfaces that have the node's addresses, and Interface names that one.
	MTU         int
	Interface   string
	Free, Total Size
}

// WantedBuffer is what QUIC asks for.
const WantedBuffer = 7 * MiB

// Findings judges the vitals.
func (v Vitals) Findings() []Finding {
	const leastMTU = 1280
	findings := []Finding{Judge("disk", v.Free < min(v.Total/5, 5*GiB), LevelWarning, "cloopd gc --caches there, or make room", "%s of %s is free", v.Free, v.Total)}
	if v.Buffer > 0 {
		findings = append(findings, Judge("buffers", v.Buffer < WantedBuffer, LevelWarning,
			fmt.Sprintf("sysctl -w net.core.rmem_max=%d net.core.wmem_max=%[1]d, which cloopd install makes lasting", int64(WantedBuffer)), "a UDP socket may have %s", v.Buffer))
	}
	if v.MTU > 0 {
		findings = append(findings, Judge("mtu", v.MTU < leastMTU, LevelWarning, fmt.Sprintf("ip link set %s mtu %d, or its peers fall back to TCP", v.Interface, leastMTU), "%s has an MTU of %d", v.Interface, v.MTU))
	}
	return findings
}

// ClockFinding judges how far a node's clock is from mesh time.
func ClockFinding(skew time.Duration) Finding {
	return Judge("clock", skew.Abs() >= 5*time.Second, LevelWarning, "turn NTP on there; the mesh does not mind, but certificates and the times of files do", "%s from mesh time", skew)
}

// ExecutorFindings judges an executor. A container or process executor that every node has may rightly be off.
func ExecutorFindings(node string, e *Executor) []Finding {
	ref := node + "/" + e.Name
	switch optional := e.Name == e.Driver && e.Driver != DriverSandbox; {
	case e.Unavailable != "" && optional:
		return []Finding{Judge("driver", false, LevelOK, "", "%s is off: %s", e.Name, e.Unavailable)}
	case e.Unavailable != "":
		return []Finding{Judge("driver", true, LevelFault, "mend that, then cloopd executor probe "+ref, "%s takes no runs: %s", e.Name, e.Unavailable)}
	case e.Isolation.Verdict == Contradicted:
		return []Finding{Judge("driver", true, LevelFault, "mend its runtime, then cloopd executor probe "+ref, "%s is not as isolated as it claims: %s", e.Name, e.Isolation.Evidence)}
	}
	findings := []Finding{Judge("driver", e.Pending, LevelWarning, "try again in a moment", "%s is %s", e.Name, map[bool]string{true: "starting", false: "available"}[e.Pending])}
	// The reasons of these three are nearly always one.
	for _, limit := range []string{LimitMemory, LimitCPUs, LimitPIDs} {
		if why := e.Unenforced[limit]; why != "" && e.Driver != DriverProcess {
			return append(findings, Judge("driver", true, LevelWarning, why, "%s cannot limit %s", e.Name, limit))
		}
	}
	return findings
}
