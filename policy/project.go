package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Project owns runs, caches and grants. A named one belongs to whoever first used the name.
type Project struct {
	ID string `json:"id"`
	// Name is empty for the private project of a caller and a repository.
	Name      string `json:"name,omitempty"`
	Owner     string `json:"owner,omitempty"` // a Caller.Key
	OwnerName string `json:"owner_name,omitempty"`
	ProjectRules
	// Grants, in a run's own copy, has only those that the run holds.
	Grants []Grant `json:"grants,omitempty"`
}

// ProjectRules is what an admin holds a project to.
type ProjectRules struct {
	// Executor, NODE/NAME or NAME, is the only one that its runs go to.
	Executor string  `json:"executor,omitempty"`
	Ceiling  Ceiling `json:"ceiling,omitzero"`
}

const projectIDLen = 20

// PrivateProject returns the project of a run that names none. Repository may be empty.
func PrivateProject(c Caller, repository string) Project {
	return Project{ID: DeriveID(projectIDLen, "private", c.Key(), repository)}
}

// NamedProject returns the project that the caller founds by using a free name.
func NamedProject(c Caller, name string) Project {
	return Project{ID: DeriveID(projectIDLen, "named", c.Key(), name), Name: name, Owner: c.Key(), OwnerName: c.String()}
}

// MayUse refuses a caller who may not run work in a named project.
func (c Caller) MayUse(p Project) error {
	if c.Admin || p.Owner == c.Key() {
		return nil
	}
	return Refuse(Forbidden, "project %s belongs to %s", p.Name, p.OwnerName).Hint("choose another --project")
}

// The kinds of grant.
const (
	GrantEgress    = "egress"
	GrantDevice    = "device"
	GrantInterface = "interface"
	GrantFolder    = "folder"
)

// MaxGrants is the most grants of a project.
const MaxGrants = 64

// Grant lets a project use one thing. Exactly one of its pointers is set. Grants of one name on
// several nodes are alternatives.
type Grant struct {
	Name string `json:"name"`
	// Node and NodeName say whose thing it is. They are empty for egress.
	Node     NodeID `json:"node_id,omitempty"`
	NodeName string `json:"node,omitempty"`

	Egress    *Egress        `json:"egress,omitempty"`
	Device    *HostDevice    `json:"device,omitempty"`
	Interface *HostInterface `json:"interface,omitempty"`
	Folder    *HostFolder    `json:"folder,omitempty"`
	Secret    *SecretGrant   `json:"secret,omitempty"`
}

// Kind returns what the grant is of, or "" unless that is one thing.
func (g *Grant) Kind() (kind string) {
	for i, set := range [...]bool{g.Egress != nil, g.Device != nil, g.Interface != nil, g.Folder != nil} {
		if set && kind != "" {
			return ""
		} else if set {
			kind = [...]string{GrantEgress, GrantDevice, GrantInterface, GrantFolder}[i]
		}
	}
	return kind
}

// Source returns the host's name for what is granted, or "" for egress.
func (g *Grant) Source() string {
	switch {
	case g.Device != nil:
		return g.Device.Source
	case g.Interface != nil:
		return g.Interface.Source
	case g.Folder != nil:
		return g.Folder.Source
	}
	return ""
}

// exclusive reports whether only one attempt at a time can have it.
func (g *Grant) exclusive() bool { return g.Device != nil || g.Interface != nil }

// Complete lets each target default to its source, and vets the grant.
func (g *Grant) Complete() (err error) {
	switch g.Kind() {
	case GrantEgress:
		err = g.Egress.Check()
	case GrantDevice:
		g.Device.Target = cmp.Or(g.Device.Target, g.Source())
		err = g.Device.check()
	case GrantInterface:
		g.Interface.Target = cmp.Or(g.Interface.Target, g.Source())
		err = g.Interface.check()
	case GrantFolder:
		g.Folder.Target = cmp.Or(g.Folder.Target, g.Source())
		err = g.Folder.check()
	default:
		return Refuse(Invalid, "a grant is of exactly one of egress, device, interface and folder")
	}
	switch {
	case (g.Egress == nil) != (g.NodeName != ""):
		return Refuse(Invalid, "a device, an interface or a folder is granted on one node, and egress on all").Hint("--node NAME")
	case slices.Contains([]string{NetworkNone, NetworkPublic, NetworkGranted, "registries"}, g.Name):
		return Refuse(Invalid, "%s cannot name a grant: it is a kind of network", g.Name)
	}
	return cmp.Or(CheckName("grant", g.Name), err)
}

// Holds reports whether the project has a grant with this name, on this node unless that is empty.
func (p *Project) Holds(name string, node NodeID) bool {
	return slices.ContainsFunc(p.Grants, func(g Grant) bool { return g.Name == name && cmp.Or(node, g.Node) == g.Node })
}

// grantsFor returns the grants that a run gets: the egress that it names, every folder, and
// the devices and interfaces that it names or, if it has no list of them, all.
func (p *Project) grantsFor(s *Spec) (held []Grant, err error) {
	asked := map[string][]string{GrantEgress: {}, GrantDevice: s.Devices, GrantInterface: s.Interfaces}
	if s.reach() == NetworkGranted {
		asked[GrantEgress] = []string{s.Network}
	}
	for _, g := range p.Grants {
		if names := asked[g.Kind()]; names == nil || slices.Contains(names, g.Name) {
			held = append(held, g)
		}
	}
	for _, kind := range []string{GrantEgress, GrantDevice, GrantInterface} {
		for _, name := range asked[kind] {
			if !slices.ContainsFunc(held, func(g Grant) bool { return g.Name == name && g.Kind() == kind }) {
				return nil, noSuchGrant(p.Name, kind, name)
			}
		}
	}
	return held, nil
}

func noSuchGrant(project, kind, name string) error {
	command := "cloopd grant " + kind
	if kind == GrantEgress {
		command = "cloopd egress grant"
	}
	if project == "" {
		return Refuse(Forbidden, "the run asks for the %s grant %s, and only a named project has grants", kind, name).Hint("--project NAME")
	}
	return Refuse(Forbidden, "project %s has no %s grant named %s", project, kind, name).Hint("an admin makes one with %s %s --project %s", command, name, project)
}

// Egress returns where the run may send packets, or nil if it has no network.
func (o *Order) Egress() *Egress {
	if o.Spec.reach() == NetworkPublic {
		return &Egress{Public: true}
	}
	for _, g := range o.Project.Grants {
		if g.Egress != nil {
			return g.Egress
		}
	}
	return nil
}

// NewOrder vets a request against its project and the roster. The caller fills in the key and the variables.
func NewOrder(caller Caller, project Project, spec Spec, roster *Roster) (o Order, err error) {
	o = Order{Caller: caller, Project: project, Ceiling: roster.Settings.Ceiling}
	if o.Project.Grants, err = project.grantsFor(&spec); err != nil {
		return o, err
	}
	_, named := SplitExecutor(spec.Executor)
	if err := cmp.Or(spec.choose(spec.Executor, "the run"), spec.choose(project.Executor, "project "+project.Name), spec.takeDriver(roster, named)); err != nil {
		return o, err
	}
	if slices.ContainsFunc(o.Project.Grants, func(g Grant) bool { return g.exclusive() }) {
		spec.OnLost = cmp.Or(spec.OnLost, OnLostWait)
	}
	if o.Spec, err = spec.Complete(); err != nil {
		return o, err
	}
	for _, b := range o.bounds() {
		lent := slices.ContainsFunc(o.Project.Grants, func(g Grant) bool { return g.Interface != nil })
		if !b.allows(spec.reach()) || lent && b.confines() {
			return o, Refuse(Forbidden, "the run asks for more network than the ceiling of %s, which is %s", b.Source, b.Network)
		}
	}
	if spec.Image != "" {
		err = roster.Settings.Images.Permit(spec.Image)
	}
	return o, err
}

// choose narrows the run to the executor that ref names, if any, on the word of who.
func (s *Spec) choose(ref, who string) error {
	if ref == "" {
		return nil
	}
	node, name := SplitExecutor(ref)
	if name == "" {
		return Refuse(Invalid, "an executor is NODE/NAME or NAME, and %.130q has no name", ref).Hint("cloopd executor ls")
	}
	if _, own := SplitExecutor(s.Executor); cmp.Or(own, name) != name || node != "" && cmp.Or(s.Node, node) != node {
		return Refuse(Invalid, "%s is bound to the executor %s, so the run cannot go to %s", who, Note(ref), Note(strings.Trim(s.Node+"/"+own, "/")))
	}
	s.Node, s.Executor = cmp.Or(node, s.Node), name
	return nil
}

// takeDriver gives a run that has an executor its driver. Host execution is never implied, not even by
// a project's binding: named is the executor that the run itself asked for.
func (s *Spec) takeDriver(roster *Roster, named string) error {
	if s.Executor == "" {
		return nil
	}
	driver, err := roster.DriverOf(strings.TrimPrefix(s.Node+"/"+s.Executor, "/"))
	switch {
	case err != nil:
		return err
	case s.Driver == "" && driver == DriverProcess && named != DriverProcess:
		return Refuse(Invalid, "the executor %s has no isolation", s.Executor).Hint("--driver process accepts that")
	case cmp.Or(s.Driver, driver) != driver:
		return Refuse(Invalid, "the executor %s has the %s driver, not %.40s", s.Executor, driver, Note(s.Driver))
	}
	s.Driver = driver
	return nil
}
