package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestHarnessTable(t *testing.T) {
	for _, h := range Harnesses() {
		version := h.Package[strings.LastIndexByte(h.Package, '@')+1:]
		if HarnessNamed(h.Name) == nil || CheckHosts(h.hosts) != nil || strings.Count(version, ".") != 2 || strings.Trim(version, ".0123456789") != "" {
			t.Errorf("%s is not found by its name, or has a bad host or a version that is not pinned", h.Name)
		}
		// A prompt is never read as a flag.
		argv := h.command("m", "--help")
		if last := len(argv) - 1; !slices.Contains(argv, "--model=m") || argv[last] != "--prompt=--help" && (argv[last] != "--help" || argv[last-1] != "--") {
			t.Errorf("%s is called as %q", h.Name, argv)
		}
	}
}

func TestHarnessSignsIn(t *testing.T) {
	secret := func(name string, c Credential) []Grant {
		return []Grant{{Name: name, Secret: &SecretGrant{Credential: c}}}
	}
	relay, key := secret("llm", Credential{Kind: SecretModel, Vendor: VendorAnthropic}), secret("ANTHROPIC_API_KEY", Credential{Kind: SecretEnv})
	asked, plain := Spec{Harness: "claude", Argv: []string{"hi"}}, Spec{Argv: []string{"/opt/claude"}}
	with := func(s Spec, box Box) Spec { s.Box = box; return s }
	for name, c := range map[string]struct {
		spec      Spec
		grants    []Grant
		variables []string
		ceiling   string
		want      string
	}{
		"the relay needs no host":       {spec: asked, grants: relay, want: "[]"},
		"and wins over a key":           {spec: asked, grants: slices.Concat(key, relay), want: "[]"},
		"an env secret gets the hosts":  {spec: asked, grants: key, want: "[api.anthropic.com]"},
		"so does a plain command":       {spec: plain, variables: []string{"CLAUDE_CODE_OAUTH_TOKEN"}, want: "[api.anthropic.com]"},
		"unless it wants no network":    {spec: with(plain, Box{Network: NetworkNone}), grants: key, want: "[]"},
		"a host is added once":          {spec: with(asked, Box{AllowHosts: []string{"api.anthropic.com"}}), grants: key, want: "[api.anthropic.com]"},
		"but not over a subscription":   {spec: Spec{Argv: []string{"copilot"}}, grants: relay, variables: []string{"COPILOT_GITHUB_TOKEN"}, want: "*.githubcopilot.com"},
		"a ceiling holds":               {spec: asked, grants: key, ceiling: NetworkNone, want: "more network than the ceiling"},
		"another vendor's is no use":    {spec: asked, grants: secret("llm", Credential{Kind: SecretModel, Vendor: VendorOpenAI}), want: "no way to sign in"},
		"nor one that was left out":     {spec: with(asked, Box{Secrets: []string{}}), grants: relay, want: "no way to sign in"},
		"an API elsewhere needs a host": {spec: asked, grants: key, variables: []string{"ANTHROPIC_BASE_URL"}, want: "has no network"},
		"a plain command needs nothing": {spec: plain, want: "[]"},
		"a prompt has a bound":          {spec: Spec{Harness: "claude", Argv: []string{strings.Repeat("x", MaxPromptBytes+1)}}, want: "the prompt is"},
	} {
		project := Project{Name: "p", Grants: c.grants, ProjectRules: ProjectRules{Ceiling: Ceiling{Network: c.ceiling}}}
		o, err := NewOrder(Caller{}, project, c.spec, &Roster{}, c.variables...)
		got := fmt.Sprint(o.Spec.AllowHosts)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLaunchKeepsValuesOutOfArgv(t *testing.T) {
	r := &Run{Order: &Order{Spec: Spec{Argv: []string{"codex", "exec"}}, EnvNames: []string{"OPENAI_BASE_URL"}}}
	argv, env := r.Spec.Agent().Launch(r, HarnessSite{Env: []string{`OPENAI_BASE_URL=https://u:"hunter2@h/v1`}})
	if strings.Contains(fmt.Sprint(argv), "hunter2") || !strings.Contains(fmt.Sprint(env), `base_url = "https://u:\"hunter2@h/v1"`) {
		t.Errorf("argv %q, env %q", argv, env)
	}
}

func TestAnImageBringsItsOwnHarness(t *testing.T) {
	for image, want := range map[string]string{"": "claude", "agents:1": ""} {
		spec, err := Spec{Harness: "claude", Argv: []string{"hi"}, Box: Box{Image: image}}.Complete()
		if err != nil || spec.HostHarness() != want {
			t.Errorf("with the image %q: got %q, %v", image, spec.HostHarness(), err)
		}
	}
}
