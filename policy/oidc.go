package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// maxGroups bounds the groups of a login, which are stored with each of its runs.
const maxGroups = 256

// GroupRoles gives the members of an issuer's groups their roles. Everyone else is refused.
type GroupRoles map[string]string

// Check refuses a mapping that admits nobody, or has an unknown role.
func (g GroupRoles) Check() error {
	if len(g) == 0 {
		return Refuse(Invalid, "no group has a role, so nobody could sign in").Hint("--oidc-role GROUP=viewer")
	}
	for _, group := range slices.Sorted(maps.Keys(g)) {
		if err := Access(g[group]).CheckRole(); err != nil {
			return err
		}
	}
	return nil
}

// Admit returns the caller that the claims of a verified ID token describe, with the highest role of its groups.
func (g GroupRoles) Admit(claims map[string]any, groupsClaim string) (Caller, error) {
	login := &Login{Kind: PrincipalOIDC, Role: Anyone}
	login.ID, _ = claims["sub"].(string)
	if email, _ := claims["email"].(string); claims["email_verified"] == true {
		login.ID = cmp.Or(email, login.ID)
	}
	if login.ID == "" || Note(login.ID) != login.ID || len(login.ID) > MaxLabelLen {
		return Caller{}, Refuse(Unauthenticated, "the ID token has no usable subject or email")
	}
	groups, listed := claims[groupsClaim].([]any)
	if !listed {
		groups = []any{claims[groupsClaim]}
	}
	if len(groups) > maxGroups {
		return Caller{}, Refuse(TooLarge, "%s is in %d groups, and the limit is %d; have the issuer filter them", login.ID, len(groups), maxGroups)
	}
	for _, value := range groups {
		group, _ := value.(string)
		if group = strings.TrimPrefix(group, "/"); group == "" || len(group) > MaxLabelLen {
			continue
		}
		login.Groups = append(login.Groups, group)
		for _, role := range []Access{Access(g[group]), Access(g["/"+group])} {
			if role.CheckRole() == nil && role.Covers(login.Role) {
				login.Role = role
			}
		}
	}
	if login.Role == Anyone {
		return Caller{}, Refuse(Forbidden, "%s is in no group that has a role here; the claim %q names %d", login.ID, groupsClaim, len(login.Groups))
	}
	return Caller{User: login.ID, UID: -1, GID: -1, Login: login}, nil
}
