package policy

import (
	"cmp"
	"slices"
	"strings"
)

// RefUpdate is one command of a push.
type RefUpdate struct {
	Ref    string
	Delete bool
}

// refuseUpdate says why a scope that can write does not allow the update, or returns nil.
func (s ForgeScope) refuseUpdate(u RefUpdate) *Refusal {
	switch {
	case !strings.HasPrefix(u.Ref, "refs/") || !IsRefName(u.Ref):
		return Refuse(Invalid, "%.80q is not the full name of a ref", u.Ref)
	case u.Delete:
		return Refuse(Forbidden, "%s would be deleted, which no grant allows", Printable(u.Ref))
	}
	for _, glob := range s.Branches {
		if !strings.HasPrefix(glob, "refs/") {
			glob = "refs/heads/" + glob
		}
		if matchBelow(glob, u.Ref) {
			return nil
		}
	}
	return Refuse(Forbidden, "%s is outside the grant's branches, which are %s", Printable(u.Ref), strings.Join(s.Branches, ", "))
}

// JudgePush returns the index of the first grant that allows all of a push. If none does, it returns
// the reason, with the index of the grant that came closest or -1. Without updates it asks for any right to write.
func JudgePush(project string, grants []Grant, repo Repo, updates []RefUpdate) (int, *Refusal) {
	closest, refusal := -1, (*Refusal)(nil)
	for i, g := range grants {
		if !g.Covers(repo) || !g.Secret.Forge.Write {
			continue
		}
		var first *Refusal
		for _, u := range updates {
			first = cmp.Or(first, g.Secret.Forge.refuseUpdate(u))
		}
		if first == nil {
			return i, nil
		}
		closest, refusal = i, first
	}
	if refusal != nil {
		if !slices.ContainsFunc(updates, func(u RefUpdate) bool { return u.Delete }) {
			refusal.Try = "push to one of those, or an admin adds more with cloopd secret grant " + grants[closest].Name + " --project " + project + " --write --repos " + repo.Path + " --branches GLOB"
		}
		return closest, refusal
	}
	refusal = NoForgeGrant(project, grants, repo, true)
	if closest = slices.IndexFunc(grants, func(g Grant) bool { return g.Covers(repo) }); closest >= 0 {
		refusal.Message = "the run's grant for " + repo.String() + " is read-only"
	}
	return closest, refusal
}
