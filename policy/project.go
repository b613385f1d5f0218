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
	// Members is empty in a run's own copy.
	Members []Principal `json:"members,omitempty"`
	ProjectRules
	// Grants, in a run's own copy, has only those that the run holds.
	Grants []Grant `json:"grants,omitempty"`
}

// ProjectRules is what an admin holds a project to.
type ProjectRules struct {
	// Executor, NODE/NAME or NAME, is the only one that its runs go to.
	Executor string  `json:"executor,omitempty"`
	Ceiling  Ceiling `json:"ceiling,omitzero"`
	// NodeLabels keeps its runs on nodes to which an admin has given these labels.
	NodeLabels map[string]string `json:"node_labels,omitempty"`
	// PushScan can only tighten the mesh's mode.
	PushScan ScanMode `json:"push_scan,omitempty"`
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

// Belongs refuses a caller who is not among a named project's people.
func (c Caller) Belongs(p *Project) error {
	switch {
	case !c.reaches(p.Name):
		return Refuse(Forbidden, "%s is only for the projects %s", c, strings.Join(c.Login.Projects, ", ")).Hint("--project %s", c.Login.Projects[0])
	case p.Name == "" || c.Admin || c.Is(p.Owner) || slices.ContainsFunc(p.Members, func(m Principal) bool { return c.Is(m.Key) }):
		return nil
	}
	return Refuse(Forbidden, "project %s belongs to %s", p.Name, p.OwnerName).Hint("choose another --project, or have its owner run cloopd project add-member %s %s", p.Name, c)
}

// MayUse refuses a caller who may not run work in a project.
func (c Caller) MayUse(p Project) error { return cmp.Or(c.Require(Runner, "run work"), c.Belongs(&p)) }

// MayManage refuses a caller who may not change a named project's members, or remove it.
func (c Caller) MayManage(p *Project) error {
	if c.Admin || c.Is(p.Owner) && c.MayUse(*p) == nil {
		return nil
	}
	return Refuse(Forbidden, "project %s is %s's, and %s is not an admin", p.Name, p.OwnerName, c)
}

// People names the project's owner and members.
func (p *Project) People() []string { return append([]string{p.OwnerName}, Names(p.Members)...) }

// NewOrder vets a request against its project and the roster. The caller fills in the key and the variables,
// whose names can sign a harness in.
func NewOrder(caller Caller, project Project, spec Spec, roster *Roster, variables ...string) (o Order, err error) {
	o = Order{Caller: caller, Project: project, Ceiling: roster.Settings.Ceiling}
	o.Project.Members = nil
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
	if err := o.wireHarness(variables); err != nil {
		return o, err
	}
	for _, b := range o.bounds() {
		lent := slices.ContainsFunc(o.Project.Grants, func(g Grant) bool { return g.Interface != nil })
		if !b.allows(o.Spec.reach()) || lent && b.confines() {
			return o, Refuse(Forbidden, "the run asks for more network than the ceiling of %s, which is %s", b.Source, b.Network)
		}
	}
	if spec.Image != "" {
		err = roster.Settings.Images.Permit(spec.Image)
	}
	return o, cmp.Or(err, o.CheckForge())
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
