package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func drawLimits(t *rapid.T) Limits {
	n := func() int { return rapid.IntRange(0, 3).Draw(t, "amount") }
	return Limits{CPUs: float64(n()), Memory: Size(n()) * GiB, Disk: Size(n()) * GiB, PIDs: n(), Timeout: Duration(n())}
}

func TestCeilingsOnlyTighten(t *testing.T) {
	amounts := func(l Limits) []float64 {
		return []float64{l.CPUs, float64(l.Memory), float64(l.Disk), float64(l.PIDs), float64(l.Timeout)}
	}
	rapid.Check(t, func(t *rapid.T) {
		all := []Limits{drawLimits(t), drawLimits(t), drawLimits(t), drawLimits(t)}
		var bounds []Bound
		for i, l := range all[1:] {
			bounds = append(bounds, Bound{Ceiling{Limits: l}, fmt.Sprint(i + 1)})
		}
		got, cuts := all[0].Under(bounds...)
		for i, name := range []string{LimitCPUs, LimitMemory, LimitDisk, LimitPIDs, LimitTimeout} {
			lowest, source := 0.0, 0
			for n, l := range all {
				if v := amounts(l)[i]; v > 0 && (lowest == 0 || v < lowest) {
					lowest, source = v, n
				}
			}
			cut := slices.IndexFunc(cuts, func(r Reduction) bool { return r.Limit == name })
			if amounts(got)[i] != lowest || (cut >= 0) != (source > 0) || cut >= 0 && cuts[cut].Source != fmt.Sprint(source) {
				t.Fatalf("%s of %+v: got %+v, %v", name, all, got, cuts)
			}
		}
	})
}

func TestCeilingLimitsButDoesNotReserve(t *testing.T) {
	r, f := plainRun(1, "ana"), fleetOf(idleHost("a"))
	r.Spec.CPUs, r.Ceiling.Limits = 64, Limits{CPUs: 2, Memory: 100 * GiB}
	need := NeedOf(r)
	if _, ok := f.Select(&need); !ok || need.CPUs != 2 || need.Memory != 0 {
		t.Fatalf("got %+v", need)
	}
	f.Hosts[0].Facts.Executors[0].Unenforced = map[string]string{LimitMemory: "no cgroup"}
	if got := f.Explain(&need).Rejected; len(got) != 1 || got[0].Constraint != LimitMemory {
		t.Fatalf("a ceiling that cannot be enforced gave %+v", got)
	}
}

func labProject() Project {
	return Project{ID: "p", Name: "lab", Grants: []Grant{
		{Name: "db", Egress: &Egress{Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}},
		{Name: "scope", Node: "a", Device: &HostDevice{Source: "/dev/ttyUSB0"}},
		{Name: "scope", Node: "b", Device: &HostDevice{Source: "/dev/ttyUSB1"}},
		{Name: "data", Node: "b", Folder: &HostFolder{Source: "/data"}},
	}}
}

func TestNewOrder(t *testing.T) {
	roster := &Roster{Nodes: []*Node{
		{Name: "a", Executors: []ExecutorDef{{Name: "gvisor", Driver: DriverContainer}, {Name: "bare", Driver: DriverProcess}}},
		{Name: "b", Executors: []ExecutorDef{{Name: "bare", Driver: DriverSandbox}}},
	}}
	for want, set := range map[string]func(*Spec, *Project){
		"sandbox / wait scope scope data":    func(*Spec, *Project) {},
		"sandbox / retry db data":            func(s *Spec, _ *Project) { s.Network, s.Devices = "db", []string{} },
		"container a/gvisor wait":            func(_ *Spec, p *Project) { p.Grants, p.Executor = nil, "a/gvisor" },
		"container /gvisor retry":            func(s *Spec, p *Project) { p.Grants, s.Executor = nil, "gvisor" },
		"has no egress grant named scope":    func(s *Spec, _ *Project) { s.Network = "scope" },
		"has no interface grant named eth":   func(s *Spec, _ *Project) { s.Interfaces = []string{"eth"} },
		"only a named project has grants":    func(s *Spec, p *Project) { *p, s.Network = Project{}, "db" },
		"project lab, which is public":       func(s *Spec, p *Project) { s.Network, p.Ceiling.Network = "db", NetworkPublic },
		"project lab, which is none":         func(s *Spec, p *Project) { s.Network, p.Ceiling.Network = NetworkPublic, NetworkNone },
		"so the run cannot go to b":          func(s *Spec, p *Project) { s.Node, p.Executor = "b", "a/gvisor" },
		"so the run cannot go to sandbox":    func(s *Spec, p *Project) { s.Executor, p.Executor = "sandbox", "gvisor" },
		"has the container driver, not proc": func(s *Spec, p *Project) { s.Driver, p.Executor = DriverProcess, "gvisor" },
		"bare has no isolation":              func(_ *Spec, p *Project) { p.Executor = "a/bare" },
		"process has no isolation":           func(_ *Spec, p *Project) { p.Executor = "a/process" },
		"process a/process wait":             func(s *Spec, p *Project) { p.Grants, p.Executor, s.Executor = nil, "a/process", "process" },
		`"a/" has no name`:                   func(s *Spec, _ *Project) { s.Executor = "a/" },
		"have different drivers":             func(s *Spec, _ *Project) { s.Executor = "bare" },
		"no executor b/gvisor":               func(s *Spec, _ *Project) { s.Executor = "b/gvisor" },
		"need the container driver":          func(s *Spec, _ *Project) { s.Image, s.Executor = "alpine", "sandbox" },
	} {
		spec, project := Spec{Argv: []string{"true"}}, labProject()
		set(&spec, &project)
		o, err := NewOrder(Caller{}, project, spec, roster)
		got := fmt.Sprintf("%s %s/%s %s", o.Spec.Driver, o.Spec.Node, o.Spec.Executor, o.Spec.OnLost)
		for _, g := range o.Project.Grants {
			got += " " + g.Name
		}
		if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestOnlyAnAdminNamesAndLabelsAnExecutor(t *testing.T) {
	f := fleetOf(idleHost("a"))
	h, low := &f.Hosts[0], map[string]string{"trust": "low"}
	e := &h.Facts.Executors[0]
	bound, labelled := plainRun(1, "ana"), plainRun(2, "ana")
	e.Name, bound.Spec.Executor = "vault", "vault"
	h.Labels, e.Labels, labelled.Spec.Labels = map[string]string{"trust": "none"}, low, low
	for _, defined := range []bool{false, true} {
		if defined {
			h.Executors = []ExecutorDef{e.Def()}
		}
		for _, r := range []*Run{bound, labelled} {
			if _, ok := f.Select(new(NeedOf(r))); ok != defined {
				t.Errorf("run %s, with the executor defined %v: placed %v", r.ID, defined, ok)
			}
		}
	}
}

func TestExclusiveThingsAreGivenOutOnce(t *testing.T) {
	f, q := fleetOf(idleHost("a"), idleHost("b"), idleHost("c")), new(Queue)
	f.Hosts[2].Facts.GPUs = []GPU{{ID: "g0"}, {ID: "g1"}}
	var last [2]*Run
	for seq := range 6 {
		r := plainRun(seq, "ana")
		if last[seq%2] = r; seq%2 == 0 {
			r.Spec.GPUs = 1
		} else {
			r.Project.Grants = labProject().Grants[1:3]
		}
		q.Push(r)
	}
	var got []string
	for _, p := range q.Plan(f, map[string]int{}, 10) {
		got = append(got, fmt.Sprint(p.Host.Name, p.GPUs))
	}
	if want := []string{"c[g0]", "a[]", "c[g1]", "b[]"}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	for i, want := range []string{"has none; has none; 2 of 2 in use, needs 1", "another run has the device /dev/ttyUSB0; another run has the device /dev/ttyUSB1; the project's device scope is not here"} {
		got = nil
		for _, r := range f.Explain(new(NeedOf(last[i]))).Rejected {
			got = append(got, r.Detail)
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestIsolationIsEnforcedAtPlacement(t *testing.T) {
	gvisor, kata := Isolation{KernelIsolated: true, Verdict: Verified}, Isolation{Virtualized: true, KernelIsolated: true, Verdict: Verified}
	as := func(i Isolation, v Verdict) Isolation { i.Verdict = v; return i }
	for _, c := range []struct {
		has  Isolation
		asks Box
		want string
	}{
		{Isolation{}, Box{}, ""}, {Isolation{}, Box{KernelIsolated: true}, "kernel_isolation"},
		{gvisor, Box{KernelIsolated: true}, ""}, {gvisor, Box{Virtualized: true}, "virtualization"}, {kata, Box{Virtualized: true, KernelIsolated: true}, ""},
		{as(kata, Unverified), Box{Virtualized: true}, "virtualization"}, {as(gvisor, Unverified), Box{}, ""}, {as(kata, Contradicted), Box{}, "isolation"},
	} {
		f, r := fleetOf(idleHost("a")), plainRun(1, "ana")
		r.Spec.Box, f.Hosts[0].Facts.Executors[0].Isolation = c.asks, c.has
		got := ""
		for _, rejection := range f.Explain(new(NeedOf(r))).Rejected {
			got = rejection.Constraint
		}
		if got != c.want || (f.Hosts[0].Facts.Executors[0].Refuses(r) == "") != (c.want == "") {
			t.Errorf("%+v for %+v: got %q, want %q", c.has, c.asks, got, c.want)
		}
	}
}

func TestNodeLendsOnlyWhatItsConfigAllows(t *testing.T) {
	l := Lendable{Devices: []string{"/dev/ttyUSB*"}, Interfaces: []string{"eth1"}, Folders: []string{"/data"}}
	for g, want := range map[*Grant]bool{
		{Device: &HostDevice{Source: "/dev/ttyUSB3"}}: true, {Device: &HostDevice{Source: "/dev/sda"}}: false,
		{Device: &HostDevice{Source: "/dev/ttyUSB0/../sda"}}: false,
		{Interface: &HostInterface{Source: "eth1"}}:          true, {Interface: &HostInterface{Source: "eth10"}}: false,
		{Folder: &HostFolder{Source: "/data/set"}}: true, {Folder: &HostFolder{Source: "/database"}}: false, {Folder: &HostFolder{Source: "/data/../etc"}}: false,
	} {
		g.Name, g.NodeName = "g", "a"
		if got := g.Complete() == nil && l.Permit("a", g) == nil; got != want {
			t.Errorf("%s: got %v", g.Source(), got)
		}
	}
}
