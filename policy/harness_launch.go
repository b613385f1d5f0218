package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
)

// HarnessSite is what the executing node knows of a harness's box.
type HarnessSite struct {
	// Program is the path of a harness that the node installed, or empty.
	Program string
	// Env holds the box's K=V pairs, the last of a name winning.
	Env []string
	// Notes tells the agent what it may use.
	Notes string
	// Scratch is empty for a box with a home of its own. Any other gets its settings in this folder, and its user's home is left alone.
	Scratch string
}

func (s *HarnessSite) getenv(name string) string {
	for _, pair := range slices.Backward(s.Env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// homeFile is a file to write below the home folder, unless an image has its own.
type homeFile struct{ path, text string }

// Launch returns the command line of a run of the harness, and the K=V pairs that go under site.Env.
func (h *Harness) Launch(r *Run, site HarnessSite) (argv, env []string) {
	argv = slices.Clone(r.Spec.Argv)
	if r.Spec.Harness != "" {
		argv = h.command(r.Spec.Model, strings.TrimSpace(argv[0]+"\n\n"+site.Notes))
	}
	argv[0] = cmp.Or(site.Program, argv[0])
	way := h.signIn(r.Leased(), r.EnvNames)
	env, files := h.settings(way, &site)
	switch {
	case site.Scratch == "":
		if env = append(env, h.boxed...); r.Spec.Harness == "" && site.Notes != "" {
			files = append(files, homeFile{h.notes, site.Notes})
		}
	case way == signIn{} || files == nil:
		files = nil
	default:
		env = append(env, "CLOOP_FILES="+site.Scratch, "CODEX_HOME="+site.Scratch+"/.codex", "GEMINI_CLI_HOME="+site.Scratch)
	}
	if env = append(env, h.quiet...); files == nil {
		return argv, env
	}
	// Only the box can write its home under every driver. The texts can hold a variable's value, so they stay out of argv.
	var script strings.Builder
	for i, f := range files {
		fmt.Fprintf(&script, `(cd "${CLOOP_FILES:-$HOME}" && mkdir -p %s && { [ -e %s ] || printf %%s "$CLOOP_FILE%d" >%[2]s; }) || exit 126; unset CLOOP_FILE%[3]d; `, path.Dir(f.path), f.path, i)
		env = append(env, fmt.Sprintf("CLOOP_FILE%d=%s", i, f.text))
	}
	return append([]string{"/bin/sh", "-c", script.String() + `exec "$@"`, "cloopd"}, argv...), env
}

// command returns the arguments with which the harness works alone, and prints its answer last.
func (h *Harness) command(model, prompt string) []string {
	argv := append([]string{h.Name}, h.unattended...)
	if model != "" {
		argv = slices.Insert(argv, len(argv)-1, "--model="+model)
	}
	if last := &argv[len(argv)-1]; strings.HasSuffix(*last, "=") {
		*last += prompt
		return argv
	}
	return append(argv, prompt)
}

// settings returns what a harness needs besides the relay's own variables.
func (h *Harness) settings(way signIn, site *HarnessSite) (env []string, files []homeFile) {
	switch h.Name {
	case "codex":
		text := "check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\nfeatures.plugins = false\n"
		if way != (signIn{}) {
			// A provider of our own takes a base URL and either key, and tries no WebSocket.
			url, _ := json.Marshal(cmp.Or(site.getenv("OPENAI_BASE_URL"), "https://api.openai.com/v1")) // TOML reads a JSON string
			text += fmt.Sprintf("model_provider = \"cloopd\"\n[model_providers.cloopd]\nname = \"OpenAI\"\nbase_url = %s\nenv_key = %q\n", url, cmp.Or(way.key, "OPENAI_API_KEY"))
		}
		return nil, []homeFile{{".codex/config.toml", text}}
	case "gemini":
		text := `{"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}, "privacy": {"usageStatisticsEnabled": false}`
		if site.getenv("GEMINI_API_KEY") != "" && site.getenv("GOOGLE_GENAI_USE_VERTEXAI") == "" {
			text += `, "security": {"auth": {"selectedType": "gemini-api-key"}}`
		}
		return nil, []homeFile{{".gemini/settings.json", text + "}\n"}}
	case "copilot":
		if prefix := strings.ToUpper(way.relay); prefix != "" {
			return []string{"COPILOT_OFFLINE=true", "COPILOT_PROVIDER_TYPE=" + way.relay,
				"COPILOT_PROVIDER_BASE_URL=" + site.getenv(prefix+"_BASE_URL"), "COPILOT_PROVIDER_API_KEY=" + site.getenv(prefix+"_API_KEY")}, nil
		}
	}
	return nil, nil
}
