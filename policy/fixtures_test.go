package policy

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"pgregory.net/rapid"
)

// TestMain makes the property tests repeatable. Flags on the command line still win.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var (
	linuxAMD = Platform{"linux", "amd64"}
	linuxARM = Platform{"linux", "arm64"}
)

// idleHost is a worker with 4 CPUs, 8 GiB, 4 slots and a sandbox. Its ID is its name.
func idleHost(name string) Host {
	return Host{Contact: Contact{Linked: true}, Node: &Node{ID: NodeID(name), Name: name, Role: Worker, Facts: Facts{
		Platform: linuxAMD, CPUs: 4, Memory: 8 * GiB, Slots: 4,
		Executors: []Executor{{Name: "sandbox", Driver: DriverSandbox, Capabilities: Capabilities{Isolated: true}}},
	}}}
}

func fleetOf(hosts ...Host) *Fleet {
	return &Fleet{Hosts: hosts, Warm: map[string][]NodeID{}, KeptOn: map[string]NodeID{}}
}

// plainRun is a queued run that any idleHost can take.
func plainRun(seq int, user string) *Run {
	return &Run{ID: fmt.Sprint(user, seq), Seq: uint64(seq), State: Queued, Order: &Order{
		Caller: Caller{User: user, Node: "home", NodeName: "home"}, Project: Project{ID: user}, Platform: linuxAMD,
		Spec: Spec{Argv: []string{"true"}, Driver: DriverSandbox, Workspace: Workspace{Kind: WorkspaceNone}, OnLost: OnLostRetry},
	}}
}

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func rarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 11).Draw(t, label) == 7 }

func drawHostName(t *rapid.T) string { return fmt.Sprint("h", rapid.IntRange(0, 8).Draw(t, "host")) }

func drawFleet(t *rapid.T) *Fleet {
	f := fleetOf()
	for i := range rapid.IntRange(1, 9).Draw(t, "hosts") {
		h := idleHost(fmt.Sprint("h", i))
		facts := &h.Facts
		facts.Platform, facts.Slots = oneOf(t, "platform", linuxAMD, linuxARM), oneOf(t, "slots", 4, 2, 8, 1, 0)
		facts.CPUs, facts.Memory = oneOf(t, "cpus", 4, 1, 16), oneOf(t, "memory", 8*GiB, GiB, 64*GiB)
		facts.Labels = oneOf(t, "labels", nil, map[string]string{"gpu": "a"}, map[string]string{"gpu": "b"})
		facts.Roaming, facts.NoGit, facts.DiskFull = rarely(t, "roaming"), rarely(t, "no git"), rarely(t, "full")
		h.Promoted, h.Away, h.Contact.Suspect = rarely(t, "trusted"), rarely(t, "away"), rarely(t, "suspect")
		if rarely(t, "silent") {
			h.Contact.Unanswered = oneOf(t, "unanswered", 3, 9)
		}
		if rarely(t, "held") {
			h.Hold = &Hold{By: "ana"}
		}
		if rarely(t, "unenforced") {
			facts.Executors[0].Unenforced = map[string]string{oneOf(t, "limit", LimitCPUs, LimitMemory, LimitPIDs): "no cgroup"}
		}
		if rapid.Bool().Draw(t, "process") {
			facts.Executors = append(facts.Executors, Executor{Name: "process", Driver: DriverProcess})
		}
		f.Hosts = append(f.Hosts, h)
	}
	f.Warm["ana"] = []NodeID{NodeID(drawHostName(t)), NodeID(drawHostName(t))}
	return f
}

// drawRun makes a run that reserves CPUs and memory only if sized.
func drawRun(t *rapid.T, seq int, sized bool) *Run {
	r := plainRun(seq, oneOf(t, "user", "ana", "bo", "cy"))
	s := &r.Spec
	r.Caller.Node, r.Caller.Admin = NodeID(drawHostName(t)), rarely(t, "admin")
	r.Platform = oneOf(t, "platform", linuxAMD, linuxARM)
	s.Workspace.Kind = oneOf(t, "workspace", WorkspaceNone, WorkspaceCheckout, WorkspaceGit, WorkspaceKept, WorkspaceBind)
	if sized {
		s.CPUs, s.Memory = oneOf(t, "cpus", 0, 0.1, 1, 3, 12), oneOf(t, "memory", 0, GiB, 5*GiB, 40*GiB)
	}
	if rarely(t, "pids") {
		s.PIDs = 10
	}
	if rarely(t, "pinned") {
		s.Node = drawHostName(t)
	}
	if rarely(t, "labelled") {
		s.Labels = map[string]string{"gpu": oneOf(t, "gpu", "a", "b")}
	}
	if rarely(t, "arch") {
		s.Arch = "arm64"
	}
	if rarely(t, "process") {
		s.Driver = DriverProcess
	}
	if rarely(t, "moving") {
		r.State, r.Attempts = Running, []Attempt{{Node: NodeID(drawHostName(t))}}
	}
	return r
}
