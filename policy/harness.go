package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// Harness is a coding agent's command-line program, and what a run of it needs.
type Harness struct {
	// Name is also the program's.
	Name string
	// Package is the pinned npm package, and Program a glob for what to run of it, below node_modules.
	Package, Program string

	// unattended are the arguments before the prompt. A last one that ends in '=' is joined to it.
	unattended []string
	// vendors are the APIs that it can use through the relay.
	vendors []string
	// keys are the variables that sign it in without the relay, when it needs hosts.
	keys, hosts []string
	// elsewhere are the variables that lead it to an API of the user's own choosing.
	elsewhere []string
	// quiet turns off its telemetry and update checks, and boxed tells it that it is in a sandbox.
	quiet, boxed []string
	// notes is the file of standing instructions, below the home folder.
	notes string
}

// Harnesses returns the table.
func Harnesses() []Harness {
	return []Harness{{
		Name: "claude", Package: "@anthropic-ai/claude-code@2.1.358", Program: "@anthropic-ai/claude-code-*/claude",
		unattended: []string{"--print", "--dangerously-skip-permissions", "--"},
		vendors:    []string{VendorAnthropic},
		keys:       []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
		hosts:      []string{"api.anthropic.com"},
		elsewhere:  []string{"ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"},
		quiet:      []string{"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_AUTOUPDATER=1"},
		boxed:      []string{"IS_SANDBOX=1"}, // or it skips no permissions for a container's root
		notes:      ".claude/CLAUDE.md",
	}, {
		Name: "codex", Package: "@openai/codex@0.177.4", Program: "@openai/codex/bin/codex.js",
		unattended: []string{"exec", "--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check", "--"},
		vendors:    []string{VendorOpenAI},
		keys:       []string{"CODEX_API_KEY", "OPENAI_API_KEY"},
		hosts:      []string{"api.openai.com"},
		elsewhere:  []string{"OPENAI_BASE_URL"},
		notes:      ".codex/AGENTS.md",
	}, {
		Name: "gemini", Package: "@google/gemini-cli@0.72.0", Program: "@google/gemini-cli/bundle/gemini.js",
		unattended: []string{"--approval-mode=yolo", "--skip-trust", "--prompt="},
		vendors:    []string{VendorGemini},
		keys:       []string{"GEMINI_API_KEY"},
		hosts:      []string{"generativelanguage.googleapis.com"},
		elsewhere:  []string{"GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_VERTEXAI"},
		quiet:      []string{"GEMINI_TELEMETRY_ENABLED=false"},
		boxed:      []string{"GEMINI_CLI_TRUST_WORKSPACE=true"},
		notes:      ".gemini/GEMINI.md",
	}, {
		Name: "copilot", Package: "@github/copilot@1.0.102", Program: "@github/copilot/npm-loader.js",
		unattended: []string{"--allow-all", "--no-ask-user", "--silent", "--prompt="},
		vendors:    []string{VendorAnthropic, VendorOpenAI},
		keys:       []string{"COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"},
		hosts:      []string{"api.github.com", "*.githubcopilot.com"},
		elsewhere:  []string{"COPILOT_PROVIDER_BASE_URL"},
		quiet:      []string{"COPILOT_AUTO_UPDATE=false"},
		notes:      ".copilot/copilot-instructions.md",
	}}
}

// HarnessNames lists the table's names.
func HarnessNames() (names []string) {
	for _, h := range Harnesses() {
		names = append(names, h.Name)
	}
	return names
}

// HarnessNamed returns an entry of the table, or nil.
func HarnessNamed(name string) *Harness {
	switch name { // every run asks, and few need the table made
	case "claude", "codex", "gemini", "copilot":
		all := Harnesses()
		return &all[slices.IndexFunc(all, func(h Harness) bool { return h.Name == name })]
	}
	return nil
}

// CheckHarness refuses a name, unless it is empty, that the table lacks.
func CheckHarness(name string) error {
	if name != "" && HarnessNamed(name) == nil {
		return Refuse(Invalid, "there is no harness %.40q: they are %s", name, strings.Join(HarnessNames(), ", ")).Hint("give any other agent as a command, after --")
	}
	return nil
}

// Agent returns the harness that the run names or has as its command, or nil.
func (s *Spec) Agent() *Harness {
	if s.Harness != "" || len(s.Argv) == 0 {
		return HarnessNamed(s.Harness)
	}
	return HarnessNamed(path.Base(s.Argv[0]))
}

// HostHarness names the harness that the run's node must have. An image, and a command with a path, bring their own.
func (s *Spec) HostHarness() string {
	if h := s.Agent(); h != nil && (s.Driver == DriverSandbox || s.Driver == DriverProcess) && (s.Harness != "" || s.Argv[0] == h.Name) {
		return h.Name
	}
	return ""
}

// MaxPromptBytes leaves room in one argument for what the node adds.
const MaxPromptBytes = 120 << 10

func (s Spec) checkHarness() error {
	switch {
	case s.Model != "" && !IsModel(s.Model):
		return Refuse(Invalid, "%.80q is not the name of a model", s.Model)
	case s.Harness == "":
		return nil
	case HarnessNamed(s.Harness) == nil:
		return CheckHarness(s.Harness)
	case len(s.Argv) != 1 || strings.TrimSpace(s.Argv[0]) == "":
		return Refuse(Invalid, "a harness takes one argument, the prompt, with some text in it").
			Hint(`cloopd run --harness %s "PROMPT", with flags before the prompt; or cloopd run -- %[1]s ARG... for arguments of its own`, s.Harness)
	case len(s.Argv[0]) > MaxPromptBytes:
		return Refuse(TooLarge, "the prompt is %s, and the limit is %s", Size(len(s.Argv[0])), Size(MaxPromptBytes)).Hint("put the text in a file of the checkout, and name it in the prompt")
	}
	return nil
}

// signIn is how a harness gets to a model. The zero value is not at all.
type signIn struct {
	// relay is a vendor, key a variable, and elsewhere true if the run's variables choose the API.
	relay, key string
	elsewhere  bool
}

// signIn prefers the relay, which keeps the key from the box. Variables has the names of the run's own.
func (h *Harness) signIn(grants []Grant, variables []string) (way signIn) {
	given := func(name string) bool {
		return slices.Contains(variables, name) || slices.ContainsFunc(grants, func(g Grant) bool { return g.Variable() && g.Name == name })
	}
	if i := slices.IndexFunc(h.keys, given); i >= 0 {
		way.key = h.keys[i]
	}
	if way.elsewhere = slices.ContainsFunc(h.elsewhere, given); way.elsewhere || way.key == "COPILOT_GITHUB_TOKEN" { // a subscription, which the relay cannot stand in for
		return way
	}
	for _, g := range grants {
		if g.Secret != nil && g.Secret.Kind == SecretModel && slices.Contains(h.vendors, g.Secret.Vendor) {
			return signIn{relay: g.Secret.Vendor}
		}
	}
	return way
}

// SignsInWith reports whether variables of these names are all that the harness needs.
func (h *Harness) SignsInWith(variables []string) bool { return h.signIn(nil, variables) != signIn{} }

// wireHarness allows the hosts of a harness that holds its own key, and refuses one that could not sign in.
// A plain command is never refused, since it may need no model.
func (o *Order) wireHarness(variables []string) error {
	s := &o.Spec
	h := s.Agent()
	if h == nil || s.Driver == DriverProcess { // that has the host's network, and its user's own sign-in
		return nil
	}
	way := h.signIn(o.Project.Grants, variables)
	if way.key != "" && !way.elsewhere && (s.Network == "" || s.Network == NetworkRegistries) {
		missing := slices.DeleteFunc(h.hosts, func(host string) bool { return slices.Contains(s.AllowHosts, host) })
		s.AllowHosts = slices.Concat(s.AllowHosts, missing)
	}
	project := cmp.Or(o.Project.Name, "PROJECT")
	switch {
	case s.Harness == "":
	case way == signIn{}:
		return Refuse(Forbidden, "%s has no way to sign in: the run holds no %s model secret, and no variable %s", h.Name, strings.Join(h.vendors, " or "), strings.Join(h.keys, " or ")).
			Hint("cloopd secret add %s --kind model --file KEYFILE && cloopd secret grant %[1]s --project %s, and run with --project %[2]s; or hand the key to the box with --env %s",
				h.vendors[0], project, h.keys[0])
	case way.relay == "" && s.reach() == NetworkNone:
		return Refuse(Forbidden, "%s would call its API itself, and the run has no network", h.Name).Hint("--allow-host HOST, or a secret of the kind model, which needs none")
	case way.relay != "" && h.Name == "copilot" && s.Model == "" && !slices.Contains(variables, "COPILOT_MODEL"):
		return Refuse(Invalid, "copilot has no default model for the %s API", way.relay).Hint("--model NAME")
	}
	return CheckHosts(s.AllowHosts)
}

// HarnessFacts names the harnesses that a node has, and those that it would install on their first use.
type HarnessFacts struct {
	Present     []string `json:"present,omitempty"`
	Installable []string `json:"installable,omitempty"`
}

func (f *HarnessFacts) lacks(name string) bool {
	return name != "" && !slices.Contains(f.Present, name) && !slices.Contains(f.Installable, name)
}

func harnessWords(h *Host, _ *Executor, n *Need) (detail, fix string) {
	return "has no " + n.harness + " on its PATH, and may not or cannot install it",
		"install " + n.harness + " on " + h.Name + ", or start that node with cloopd up --install-harness " + n.harness + ", which needs npm"
}
