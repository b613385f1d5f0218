package policy

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func admit(text string) (Caller, error) {
	var claims map[string]any
	_ = json.Unmarshal([]byte(text), &claims) // no claims admit nobody
	return GroupRoles{"ops": "admin", "/dev": "runner", "staff": "viewer", "odd": "operator"}.Admit(claims, "groups")
}

func TestGroupRolesAdmit(t *testing.T) {
	for claims, want := range map[string]string{
		`{"sub": "u", "groups": ["staff", "/ops", "dev"]}`:                             "oidc:u admin",
		`{"sub": "u", "groups": "dev", "email": "a@b"}`:                                "oidc:u runner",
		`{"sub": "u", "groups": [7, "staff"], "email": "a@b", "email_verified": true}`: "oidc:a@b viewer",
		`{"sub": "u", "groups": ["staff"], "email": "a@b", "email_verified": "false"}`: "oidc:u viewer",
		`{"sub": "u", "groups": ["team/ops", "OPS", "odd", ""]}`:                       "no group that has a role",
		`{"sub": "u"}`:                       "no group that has a role",
		`{"sub": "u\nv", "groups": ["ops"]}`: "no usable subject",
		`{"sub": "u", "groups": [` + strings.Repeat(`"g",`, maxGroups) + `"ops"]}`: "the limit is 256",
	} {
		caller, err := admit(claims)
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && caller.Key()+" "+string(caller.Access()) != want {
			t.Errorf("%.80s: got %+v, %v; want %s", claims, caller.Login, err, want)
		}
	}
}

func FuzzGroupRolesAdmit(f *testing.F) {
	f.Add(`{"sub": "u", "groups": ["/ops", "odd"], "email": "a@b", "email_verified": true}`)
	f.Fuzz(func(t *testing.T, claims string) {
		c, err := admit(claims)
		if err == nil && (c.Login.Role.CheckRole() != nil || c.Login.ID == "" || (c.Login.Role == Admin) != slices.Contains(c.Login.Groups, "ops")) {
			t.Errorf("admitted %+v", c.Login)
		}
	})
}
