//go:build linux

package agents

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// grantModels gives project p a key for each vendor at host, and a repository.
func grantModels(a *rig.Node, host string) {
	for _, vendor := range []string{policy.VendorAnthropic, policy.VendorOpenAI, policy.VendorGemini} {
		a.CLI("secret", "add", vendor, "--kind", "model", "--vendor", vendor, "--host", host).Input(modelKey).OK()
		a.CLI("secret", "grant", vendor, "--project", "p").OK()
	}
	a.CLI("secret", "add", "forge", "--kind", "git", "--host", host).Input("a-forge-token").OK()
	a.CLI("secret", "grant", "forge", "--project", "p", "--repos", "acme/widgets").OK()
}

// TestVendorsProgramsEditAFile drives the real programs on the PATH that CLOOPD_TEST_HARNESSES names.
func TestVendorsProgramsEditAFile(t *testing.T) {
	t.Parallel()
	names := strings.Fields(cmp.Or(os.Getenv("CLOOPD_TEST_HARNESSES"), "claude"))
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			need.Missing(t, name)
		}
	}
	model, m := newScriptedModel(t), rig.New(t)
	a := m.Add("a")
	a.Env = []string{"SSL_CERT_FILE=" + model.ca}
	a.Enter(true, "--slots", "0")
	m.Add("b").Enter(false)
	m.Settle()
	grantModels(a, model.host)
	repo := newRepo(t)
	for _, name := range names {
		modelName := map[string]string{"claude": "claude-haiku-4-5", "codex": "gpt-5.2", "gemini": "gemini-2.5-flash", "copilot": "claude-sonnet-4.5"}[name]
		own := map[string][]string{
			"claude": {"-p", "--allowedTools=Bash", "--model"}, "codex": {"exec", "--sandbox=danger-full-access", "--model"},
			"gemini": {"--yolo", "--model"}, "copilot": {"--allow-all", "-s", "--model"},
		}[name]
		prompt := map[string]string{"gemini": "--prompt=", "copilot": "--prompt="}[name] + "add a line"
		for form, args := range map[string][]string{
			"--harness": {"--harness", name, "--model", modelName, "--", "- add a line"},
			"a command": append(append([]string{"--", name}, own...), modelName, prompt),
		} {
			out := a.CLI(append([]string{"run", "--project", "p"}, args...)...).In(repo).Exits(0, "1 file changed").Out()
			run, what := a.Show("last"), name+" as "+form
			rig.Equal(t, what+": the answer comes last", strings.HasSuffix(strings.TrimSpace(out), scriptedAnswer), true)
			rig.Equal(t, what+": the edit", rig.Sh(t, repo, "git show cloop/"+run.ID+":numbers | tail -1"), "by the agent")
			rig.Equal(t, what+": refusals", fmt.Sprint(run.Attempts[0].Refusals), "[]")
			rig.Equal(t, what+": tokens are counted", run.Tokens.Output >= 10, true)
			heard := model.heard()
			for _, text := range []string{"add a line", "acme/widgets", modelName[:6], scriptedProof} {
				rig.Equal(t, what+": the model heard "+text, strings.Contains(heard, text), true)
			}
		}
	}
	a.CLI("task", "add", "--project", "p", "--harness", names[0], "--check", "grep agent numbers", "Add a line").OK()
	a.CLI("task", "start", "--project", "p", "--model", "mock", "--wait").In(repo).Exits(0, "is done", "1 file")
}

// echoing is a harness that prints its arguments, and runs SHOW.
const echoing = "#!/bin/sh\nfor arg; do printf '[%s]' \"$arg\"; done; echo; eval \"$SHOW\"\n"

// fakeRegistry serves npm a gemini package that is echoing, with an install script that leaves a mark. It has no other package.
func fakeRegistry(t *testing.T, mark string) (url string, downloads *atomic.Int32) {
	dir, pinned := rig.TempDir(t), policy.HarnessNamed("gemini").Package
	at := strings.LastIndexByte(pinned, '@')
	manifest := fmt.Sprintf(`"name": %q, "version": %q, "scripts": {"postinstall": "touch %s"}`, pinned[:at], pinned[at+1:], mark)
	rig.Check(t, os.MkdirAll(dir+"/package/bundle", 0o755))
	rig.Check(t, os.WriteFile(dir+"/package/bundle/gemini.js", []byte(echoing), 0o755))
	rig.Check(t, os.WriteFile(dir+"/package/package.json", []byte("{"+manifest+"}"), 0o644))
	rig.Sh(t, dir, "tar czf p.tgz package")
	downloads = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/" + pinned[:at]:
			fmt.Fprintf(w, `{"name": %q, "versions": {%q: {%s, "dist": {"tarball": "http://%s/p.tgz"}}}}`, pinned[:at], pinned[at+1:], manifest, r.Host)
		case "/p.tgz":
			downloads.Add(1)
			http.ServeFile(w, r, dir+"/p.tgz")
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, downloads
}

func TestHarnessWiring(t *testing.T) {
	t.Parallel()
	npm, err := exec.LookPath("npm")
	if err != nil {
		need.Missing(t, "npm")
	}
	m, bin := rig.New(t), filepath.Join(rig.TempDir(t), "bin")
	rig.Check(t, os.Mkdir(bin, 0o755))
	rig.Check(t, os.WriteFile(bin+"/claude", []byte(echoing), 0o755))
	mark := filepath.Join(m.Dir, "script-ran")
	registry, downloads := fakeRegistry(t, mark)
	a, b := m.Add("a"), m.Add("b")
	a.Env = []string{"PATH=/usr/bin:/bin"}
	b.Env = []string{"PATH=" + bin + ":" + filepath.Dir(npm), "npm_config_registry=" + registry, "npm_config_userconfig=" + os.DevNull}
	b.Launch = func(cmd *exec.Cmd) error {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 077 && exec "$@"`, "sh"}, cmd.Args...)
		return cmd.Start()
	}
	a.Enter(true)
	b.Enter(false, "--install-harness", "gemini,copilot", "--slots", "4", "--allow-host-process")
	m.Settle()
	if len(m.Member("a").Harnesses.Present) > 0 || len(m.Member("b").Harnesses.Present) > 1 {
		need.Missing(t, "system folders without a harness in them")
	}
	rig.Equal(t, "what b reports", fmt.Sprint(m.Member("b").Harnesses), "{[claude] [gemini copilot]}")
	grantModels(a, "127.0.0.1:1")
	run := func(show string, args ...string) *rig.Command {
		return a.CLI(append([]string{"run", "--env", "SHOW=" + show}, args...)...)
	}

	out := run("echo $ANTHROPIC_API_KEY $DISABLE_AUTOUPDATER", "--project", "p", "--harness", "claude", "--", "-it's $HOME").Exits(0, "on b/sandbox").Out()
	rig.Contains(t, out, "[--print][--dangerously-skip-permissions][--][-it's $HOME\n\nYou have access", "acme/widgets", "cloopd-placeholder 1")
	rig.Contains(t, a.CLI("ps", "-a").OK(), "claude '-it")
	out = run("cat ~/.claude/CLAUDE.md; env | grep -c ^CLOOP_FILE; true", "--project", "p", "--", "claude", "-p", "a b", "").Exits(0, "on b/sandbox").Out()
	rig.Contains(t, out, "[-p][a b][]\nYou have access", "acme/widgets", "\n0\n")
	run("", "--", "claude", "--version").Exits(0, "claude has no key")

	own := rig.JSON[api.Run](run("", "--json", "--env", "ANTHROPIC_API_KEY=my-own", "--harness", "claude", "hi"))
	rig.Equal(t, "the hosts of a harness with its own key", fmt.Sprint(own.AllowHosts), "[api.anthropic.com]")
	a.CLI("retry", own.ID).OK()

	for says, c := range map[string]*rig.Command{
		"cloopd secret grant anthropic --project q": run("", "--project", "q", "--harness", "claude", "hi"),
		"has no network":                    run("", "--env", "ANTHROPIC_API_KEY=my-own", "--network", "none", "--harness", "claude", "hi"),
		"cloopd up --install-harness codex": run("", "--project", "p", "--harness", "codex", "hi"),
		"has no codex":                      run("", "--", "codex", "exec"),
		"claude, codex, gemini, copilot":    run("", "--harness", "hal", "hi"),
		"takes one argument":                run("", "--harness", "claude", "fix", "it"),
		"--model is for --harness":          run("", "--model", "m", "--", "claude"),
		"--model NAME":                      run("", "--project", "p", "--harness", "copilot", "hi"),
	} {
		c.Exits(125, says)
	}

	// Two runs share one installation, which they cannot write.
	const look = `cat ~/.gemini/settings.json; touch "$0" 2>/dev/null || echo read-only`
	both := []*rig.Command{run(look, "--project", "p", "--harness", "gemini", "hi").Go(), run(look, "--project", "p", "--", "gemini", "-p", "hi").Go()}
	for _, c := range both {
		rig.Contains(t, c.OK(), "hi", "gemini-api-key", "read-only")
	}
	rig.Equal(t, "downloads", downloads.Load(), 1)
	_, err = os.Stat(mark)
	rig.Equal(t, "the package's script did not run", os.IsNotExist(err), true)
	rig.Contains(t, run(`cat $GEMINI_CLI_HOME/.gemini/settings.json; echo $GEMINI_CLI_HOME`, "--project", "p", "--driver", "process", "--harness", "gemini", "hi").OK(), "gemini-api-key", b.Dir)

	// A node that failed to install one stops offering to, and one that appears on the PATH is noticed.
	run("", "--project", "p", "--harness", "copilot", "--model", "m", "hi").Exits(125, "install @github/copilot@", "404")
	rig.Check(t, os.WriteFile(bin+"/codex", []byte(echoing), 0o755))
	rig.Eventually(t, "b reports anew", func() bool { return fmt.Sprint(m.Member("b").Harnesses) == "{[claude codex gemini] []}" })
	rig.Contains(t, run("cat ~/.codex/config.toml", "--project", "p", "--harness", "codex", "hi").OK(), "[exec]", `/model/openai/v1"`)

	m.Add("c").CLI("up", "--new", "--install-harness", "hal").Exits(1, "install-harness takes claude")
}
