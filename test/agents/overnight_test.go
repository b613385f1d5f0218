//go:build linux

package agents

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// TestANightsWork runs the manual's walk-through with the real claude. Only the vendor's address is changed.
func TestANightsWork(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("claude"); err != nil {
		need.Missing(t, "claude")
	}
	model, m, repo := newScriptedModel(t), rig.New(t), newRepo(t)
	a := m.Add("a")
	a.Env = []string{"SSL_CERT_FILE=" + model.ca}
	a.Enter(true, "--slots", "0")
	m.Add("b").Enter(false, "--slots", "2")
	m.Settle()
	rig.Sh(t, repo, `printf 'test:\n\tgrep agent numbers\n' >Makefile; echo key.txt >.gitignore; echo `+modelKey+` >key.txt`)

	manual, err := os.ReadFile(filepath.Join("..", "..", "docs", "plans.md"))
	rig.Check(t, err)
	_, section, _ := strings.Cut(string(manual), "## A night's work")
	section, _, _ = strings.Cut(section, "\n## ")
	script := `cloopd() { [ "$1 $2" != "secret add" ] || set -- "$@" --host ` + model.host + "; " + rig.Binary() + " --dir " + a.Dir + ` "$@"; }` + "\n"
	for _, block := range strings.Split(section, "```sh")[1:] {
		commands, _, _ := strings.Cut(block, "```")
		script += commands
	}
	rig.Exec(t, repo, "sh", "-ec", script).Exits(0, "3 done")
	rig.Equal(t, "the agents' lines on the one branch", rig.Sh(t, repo, `git show "$(git branch --list --format='%(refname)' 'cloop/*')":numbers | grep -c agent`), "2")
	rig.Contains(t, model.heard(), "A shop that takes orders", "Add a shopping cart", "Add a payment page", "Write the changelog")

	p, used := plan{t, a, "shop", repo}, int64(0)
	for _, task := range rig.JSON[[]api.Task](p.task("ls", "--json")) {
		rig.Equal(t, "the tokens of "+task.Title+" are counted", task.Tokens.Output >= 20, true)
		used += task.Tokens.Input + task.Tokens.Output
	}
	view, err := a.API.Plan(t.Context(), p.project, 0)
	rig.Check(t, err)
	rig.Equal(t, "the project's tokens", view.Tokens.Input+view.Tokens.Output, used)

	p.task("set", "--budget", strconv.FormatInt(used+1, 10)).OK()
	p.task("add", "--id", "costly", "One more").OK()
	p.add("later", "true", "--after", "costly")
	p.task("start", "--wait").Exits(1, "budget")
	rig.Equal(t, "the task beyond the budget", p.show("later").State, policy.TaskPending)
	p.task("set", "--budget", "5000000").OK()
	p.task("start", "--wait").Exits(0, "5 done")
}
