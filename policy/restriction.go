package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Applicant is what decides where a run is allowed, whatever the nodes say of themselves.
type Applicant struct {
	Caller Caller
	// ProjectID and ProjectName are the run's, and Confined those of its grants that have NodeLabels.
	ProjectID, ProjectName string
	Confined               []Grant
	Pool                   string
}

// Applicant returns the part of the order that access lists and node labels are held against.
func (o *Order) Applicant() Applicant {
	a := Applicant{Caller: o.Caller, ProjectID: o.Project.ID, ProjectName: o.Project.Name, Pool: o.Spec.Pool}
	for _, g := range o.Project.Grants {
		if len(g.NodeLabels) > 0 {
			a.Confined = append(a.Confined, Grant{Name: g.Name, NodeLabels: g.NodeLabels})
		}
	}
	return a
}

// key is the same for applicants that are allowed on the same executors.
func (a *Applicant) key() string {
	key := a.Caller.Key() + " " + a.ProjectID + " " + a.Pool
	if a.Caller.Login != nil || a.Confined != nil {
		key += Digest([]any{a.Caller.Login, a.Confined})
	}
	return key
}

// Barred says why an admin's rules keep the applicant off an executor of n, or is empty. P is its project today, or nil.
func (a *Applicant) Barred(n *Node, executor string, links Links, p *Project) string {
	if why := a.unseated(n); why != "" {
		return why
	}
	if p != nil {
		if label := n.lacks(p.NodeLabels); label != "" {
			return fmt.Sprintf("project %s runs only where an admin has set the label %s", p.Name, label)
		}
	}
	for _, g := range a.Confined {
		if label := n.lacks(g.NodeLabels); label != "" {
			return fmt.Sprintf("the grant %s holds only where an admin has set the label %s", g.Name, label)
		}
	}
	def := n.defined(executor)
	if def == nil || len(def.Allow) == 0 {
		return ""
	}
	caller := a.Caller
	caller.linked = links.of(caller.Key())
	if slices.ContainsFunc(def.Allow, func(p Principal) bool { return caller.Is(p.Key) || p.Key == PrincipalProject+":"+a.ProjectID }) {
		return ""
	}
	return Note("it is only for " + strings.Join(Names(def.Allow), ", "))
}

// lacks returns one of the labels that no admin has given the node, or "".
func (n *Node) lacks(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if value, ok := n.Labels[key]; !ok || value != labels[key] {
			return key + "=" + labels[key]
		}
	}
	return ""
}

func (f *Fleet) barred(h *Host, e *Executor, n *Need) string {
	return n.Applicant.Barred(h.Node, e.Name, f.Links, f.Projects[n.Applicant.ProjectName])
}

// guarded reports whether any executor has an access list.
func (f *Fleet) guarded() bool {
	return slices.ContainsFunc(f.Hosts, func(h Host) bool {
		return slices.ContainsFunc(h.Executors, func(def ExecutorDef) bool { return len(def.Allow) > 0 })
	})
}

// confined reports whether node labels or a pool keep the applicant off some nodes.
func (f *Fleet) confined(a *Applicant) bool {
	p := f.Projects[a.ProjectName]
	return a.Pool != "" || a.Confined != nil || p != nil && len(p.NodeLabels) > 0
}
