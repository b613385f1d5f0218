package policy

import (
	"strings"
	"testing"
)

func TestAdvise(t *testing.T) {
	const offline = "npm error code EAI_AGAIN"
	online := Spec{Argv: []string{"npm", "ci"}}
	online.Network = NetworkRegistries
	for _, c := range []struct {
		spec       Spec
		code       int
		tail, want string
	}{
		{Spec{Argv: []string{"npm", "ci"}}, 1, offline, "--network registries"},
		{Spec{Argv: []string{"npm", "ci"}}, 0, offline, ""},
		{online, 1, offline, ""},
		{Spec{Argv: []string{"npm", "ci"}, Driver: DriverProcess}, 1, offline, ""},
		{Spec{Argv: []string{"make"}}, 2, "a test failed", ""},
		{Spec{Argv: []string{"go test ./..."}}, 127, "", "sh -c"},
		{Spec{Argv: []string{"cd", "sub"}}, 127, "", "sh -c"},
		{Spec{Argv: []string{"./a script"}}, 127, "line 2: gone: not found", ""},
		{Spec{Argv: []string{"KEY=hunter2", "make"}}, 127, "", "--env KEY=VALUE"},
		{Spec{Argv: []string{"./.venv/bin/pytest"}}, 127, "", "--include .venv,"},
		{Spec{Argv: []string{"nosuch"}}, 127, "", ""},
		{Spec{Argv: []string{"/src/app/test.sh"}}, 127, "", "relative paths"},
		{Spec{Argv: []string{"cat", "/src/app/x"}}, 1, "cat: /src/app/x: No such file", "relative paths"},
		{Spec{Argv: []string{"cat", "/src/apple/x"}}, 1, "cat: /src/apple/x: No such file", ""},
	} {
		c.spec.Workspace.Kind = WorkspaceCheckout
		if got := c.spec.Advise(c.code, []byte(c.tail), "/src/app"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%q, exit %d, %q: got %q, want %q", c.spec.Argv, c.code, c.tail, got, c.want)
		}
	}
}
