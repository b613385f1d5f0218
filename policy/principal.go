package policy

import (
	"slices"
	"strings"
)

// Principal names one or several callers in a list of who may do something.
type Principal struct {
	// Key is a Caller.Key, or a kind and a name with a colon between.
	Key string `json:"key"`
	// Name is how it is typed and shown.
	Name string `json:"name"`
}

// The kinds of principal, besides USER@NODE.
const (
	PrincipalToken   = "token"
	PrincipalOIDC    = "oidc"
	PrincipalGroup   = "group"
	PrincipalPerson  = "person"
	PrincipalProject = "project"
)

// MaxPrincipals is the most members of a project, entries of an access list or callers of a person.
const MaxPrincipals = 256

// GroupKey returns the key of an OIDC group, whose path and bare name mean the same.
func GroupKey(group string) string { return PrincipalGroup + ":" + strings.TrimPrefix(group, "/") }

func userOn(key string, node NodeID) bool { return strings.HasSuffix(key, "@"+string(node)) }

// Principal reads USER@NODE or KIND:NAME. ID returns the ID of the token or the project with a name, or "".
func (r *Roster) Principal(text string, id func(kind, name string) string) (Principal, error) {
	text = strings.TrimSpace(text)
	kind, name, _ := strings.Cut(text, ":")
	at := strings.LastIndexByte(text, '@')
	switch {
	case Note(text) != text || len(text) > MaxLabelLen:
	case name != "" && (kind == PrincipalToken || kind == PrincipalProject):
		if id(kind, name) == "" {
			return Principal{}, Refuse(NotFound, "there is no %s named %s", kind, name).Hint("cloopd %s ls", kind)
		}
		return Principal{kind + ":" + id(kind, name), text}, nil
	case name != "" && kind == PrincipalGroup:
		return Principal{GroupKey(name), GroupKey(name)}, nil
	case name != "" && (kind == PrincipalOIDC || kind == PrincipalPerson):
		return Principal{text, text}, nil
	case at > 0 && name == "":
		n, err := r.Named(text[at+1:])
		if err != nil {
			return Principal{}, err
		}
		return Principal{text[:at+1] + string(n.ID), text}, nil
	}
	return Principal{}, Refuse(Invalid, "%.80q names nobody: write USER@NODE, person:NAME, token:NAME, oidc:EMAIL or group:NAME", text)
}

// Single reports whether the principal is one caller.
func (p Principal) Single() bool {
	kind, _, _ := strings.Cut(p.Key, ":")
	return kind != PrincipalGroup && kind != PrincipalPerson && kind != PrincipalProject
}

// Names returns how each of the principals is shown.
func Names(list []Principal) (names []string) {
	for _, p := range list {
		names = append(names, p.Name)
	}
	return names
}

// Link says that a caller is one of a person's.
type Link struct {
	Person string `json:"person"`
	Principal
}

// Links has each caller once at most.
type Links []Link

// of returns the person that key belongs to or names, and all that person's callers.
func (l Links) of(key string) (keys []string) {
	i := slices.IndexFunc(l, func(link Link) bool { return link.Key == key || PrincipalPerson+":"+link.Person == key })
	if i < 0 {
		return nil
	}
	for _, link := range l {
		if link.Person == l[i].Person {
			keys = append(keys, link.Key)
		}
	}
	return append(keys, PrincipalPerson+":"+l[i].Person)
}
