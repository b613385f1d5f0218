//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// plan is one project's, worked on from one checkout.
type plan struct {
	t             *testing.T
	node          *rig.Node
	project, repo string
}

func (p plan) task(verb string, args ...string) *rig.Command {
	return p.node.CLI(append([]string{"task", verb, "--project", p.project}, args...)...).In(p.repo)
}

func (p plan) add(id, script string, flags ...string) {
	p.t.Helper()
	rig.Equal(p.t, "the ID", p.task("add", append(flags, "--id", id, "do "+id, "--", "sh", "-ec", script)...).OK(), id)
}

func (p plan) show(id string) api.Task { return rig.JSON[api.Task](p.task("show", id, "--json")) }

func (p plan) await(id string, state policy.TaskState) api.Task {
	p.t.Helper()
	var found api.Task
	rig.Eventually(p.t, "task "+id+" is "+string(state), func() bool {
		view, err := p.node.API.Plan(p.t.Context(), p.project, 0)
		for i := 0; err == nil && i < len(view.Tasks) && found.State != state; i++ {
			if view.Tasks[i].ID == id {
				found = view.Tasks[i]
			}
		}
		return found.State == state
	})
	return found
}

func (p plan) files(id string) string {
	return strings.Join(strings.Fields(rig.Sh(p.t, p.repo, "git ls-tree -r --name-only "+p.node.CLI("fetch", p.show(id).Run).In(p.repo).OK())), " ")
}

func TestTwelveTasksOutliveANodeAndTheLeader(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 3, 0, "--slots", "3")
	leader := m.Leader()
	others := m.Running(leader)
	p := plan{t, others[0], "night", newRepo(t)}
	rig.Sh(t, p.repo, "echo uncommitted >dirty")
	// Three chains of three between a first task and two last ones. Each sees the work of all before it.
	text := "goal: twelve files\ntasks:\n- {id: first, title: first, command: echo $CLOOP_RUN >first}\n"
	for _, chain := range "abc" {
		for n, before := 1, "first"; n <= 3; n, before = n+1, fmt.Sprintf("%c%d", chain, n) {
			gate := map[int]string{1: m.Gate("one"), 2: "true", 3: m.Gate("two")}[n]
			text += fmt.Sprintf("- {id: %c%d, title: step, after: %s, command: 'test -s %[3]s; test -s dirty; %s; echo $CLOOP_RUN >%[1]c%[2]d'}\n", chain, n, before, gate)
		}
	}
	text += "- {id: last, title: last, after: join, command: 'touch last; ls | wc -l >last', check: 'grep -qx 14 last'}\n- {id: join, title: join, after: [a3, b3, c3], command: cat a3 b3 c3 >join}\n"
	rig.Check(t, os.WriteFile(filepath.Join(m.Dir, "plan.yaml"), []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), 0o644))
	p.task("load", filepath.Join(m.Dir, "plan.yaml")).OK()
	p.task("start", "--lost-after", "1s").OK()

	p.await("c1", policy.TaskRunning)
	others[1].PowerOff()
	m.Open("one")
	p.await("c3", policy.TaskRunning)
	others[1].Up()
	m.Settle()
	m.Leader().PowerOff()
	m.Open("two")
	if p.node = m.Running()[0]; p.node != others[0] {
		p.node = m.Running()[1]
	}
	p.task("wait").Exits(0, "12 done", "task last and those before it changed 12 files: branch cloop/")
	rig.Equal(t, "the last branch", p.files("last"), "a1 a2 a3 b1 b2 b3 c1 c2 c3 dirty first join last numbers")
	runs := map[string]int{}
	for _, run := range rig.JSON[[]api.Run](p.node.CLI("ps", "-a", "--json")) {
		if run.Task != "" && run.Result() != nil {
			runs[run.Task]++
		}
	}
	for _, task := range rig.JSON[[]api.Task](p.task("ls", "--json")) {
		rig.Equal(t, "accepted results of "+task.ID, runs[task.ID], map[bool]int{false: 1, true: 2}[task.Check != ""])
		if task.ID != "last" && task.ID != "join" {
			rig.Equal(t, "whose work "+task.ID+" is", rig.Sh(t, p.repo, "git show cloop/"+p.show("last").Run+":"+task.ID), task.Run)
		}
	}
	p.task("start", "--wait").Exits(0, "12 done")
	rig.Equal(t, "runs after another start", len(rig.JSON[[]api.Run](p.node.CLI("ps", "-a", "--json"))), 15)
}

func TestTasks(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 2, "--slots", "4")
	for name, test := range map[string]func(*testing.T, plan){"conflict": conflict, "reports": reports, "operator": operator, "redone": redone, "refusals": refusals, "starter": starter, "budget": budget} {
		t.Run(name, func(t *testing.T) { test(t, plan{t, m.Node("b"), name, newRepo(t)}) })
	}
}

func starter(t *testing.T, p plan) {
	p.add("once", "true")
	p.task("start", "--wait").OK()
	p.node.CLI("project", "add-member", p.project, need.Caller("c")).OK()
	other := plan{t, p.node.Mesh.Node("c"), p.project, p.repo}
	other.task("reset", "once").Exits(1, "run as "+need.Caller("b"), "cloopd task start")
	other.task("skip", "once").Exits(1, "run as "+need.Caller("b"))
	other.task("start").OK()
	other.task("reset", "once").OK()
	rig.Equal(t, "who ran it again", p.node.Show(other.await("once", policy.TaskDone).Run).Caller, need.Caller("c"))
}

func budget(_ *testing.T, p plan) {
	const says = "budget cannot be kept"
	p.task("add", "--gate", "ask an agent", "--", "claude", "-p", "hello").OK()
	p.task("set", "--budget", "1000").OK()
	p.task("start", "--env", "ANTHROPIC_API_KEY=its-own").Exits(1, says, "ANTHROPIC_API_KEY")
	p.task("set", "--budget", "0").OK()
	p.task("start", "--env", "ANTHROPIC_API_KEY=its-own").OK()
	p.task("set", "--budget", "1000").Exits(1, says)
}

func conflict(t *testing.T, p plan) {
	p.add("left", "sed -i s/5/left/ numbers; sed -i s/1/top/ numbers")
	p.add("right", "sed -i s/5/right/ numbers")
	p.add("far", "sed -i s/9/bottom/ numbers; git commit -qam 'its own commit'")
	p.add("clash", "cat numbers >seen", "--after", "left,right")
	p.add("calm", `test -z "$(git status --porcelain)"; git log --oneline | grep -q 'its own commit'; grep -c '[a-z]' numbers >count`, "--after", "left", "--after", "far")
	p.task("start", "--wait").Exits(1, "task clash (do clash) is held: the tasks that it follows conflict in numbers")
	rig.Equal(t, "changed lines after a clean merge", rig.Sh(t, p.repo, "git show cloop/"+p.show("calm").Run+":count"), "3")
	rig.Sh(t, p.repo, "echo both >numbers")
	p.task("start").OK()
	p.task("reset", "clash", "--from-checkout").OK()
	p.task("wait").OK()
	rig.Equal(t, "what the task saw", rig.Sh(t, p.repo, "git show cloop/"+p.show("clash").Run+":seen"), "both")
}

func reports(t *testing.T, p plan) {
	p.task("set", "--goal", "the goal").OK()
	p.add("seed", `grep -q 'the goal' .cloop/state.json; touch seen; git add -A; git add -f .cloop; git commit -qm all`)
	p.add("says-failed", "echo TASK_FAILED; echo")
	p.add("says-skipped", "touch dropped; echo '**TASK_SKIPPED**'", "--after", "seed")
	p.add("after-skipped", "test -e seen; test ! -e dropped; echo TASK_FAILED; echo TASK_DONE", "--after", "says-skipped")
	p.add("exits", "echo TASK_DONE; exit 3")
	p.add("checked", "touch wrong", "--check", "test -e right")
	p.add("garbled", "echo '{' >.cloop/result.json")
	p.add("adds", `printf '%s' '{"summary": "did\u001b[2J it", "tasks": [{"title": "more", "command": ["touch", "x"], "gate": true, "approved_by": "me"}]}' >.cloop/result.json`)
	p.task("start", "--wait").Exits(1)
	for id, state := range map[string]policy.TaskState{"seed": policy.TaskDone, "says-failed": policy.TaskFailed, "says-skipped": policy.TaskSkipped, "after-skipped": policy.TaskDone,
		"exits": policy.TaskFailed, "checked": policy.TaskFailed, "garbled": policy.TaskFailed, "adds": policy.TaskDone, "9": policy.TaskHeld} {
		rig.Equal(t, "task "+id+": "+p.show(id).Reason, p.show(id).State, state)
	}
	rig.Equal(t, "the files of the seeded task", p.files("seed"), "numbers seen")
	rig.Equal(t, "commits with the seed", rig.Sh(t, p.repo, "git log --all --oneline -- .cloop"), "")
	rig.Equal(t, "the summary", p.show("adds").Summary, "did[2J it")
	if added := p.show("9"); added.Command != nil || added.ApprovedBy != "" || added.AddedBy != "adds" {
		t.Errorf("a run added %+v", added)
	}
}

func operator(_ *testing.T, p plan) {
	p.add("slow", "touch slow; "+p.node.Mesh.Gate("never"))
	p.add("gated", "test ! -e slow", "--after", "slow", "--gate")
	p.task("start").OK()
	first := p.await("slow", policy.TaskRunning).Run
	p.task("stop").OK()
	p.await("slow", policy.TaskPending)
	p.task("start").OK()
	second := p.await("slow", policy.TaskRunning).Run
	p.add("late", "true")
	p.task("skip", "slow").OK()
	for _, run := range []string{first, second} {
		p.node.AwaitRun(run, "is killed", func(r *api.Run) bool { return r.State == policy.Killed })
	}
	p.task("wait").Exits(1, "slow (do slow) is skipped", "is gated", "late (do late) is draft")
	p.task("approve", "gated").OK()
	p.await("gated", policy.TaskDone)
	p.node.CLI("retry", first).Exits(125, "cloopd task reset slow")
	p.node.Mesh.Node("c").CLI("task", "ls", "--project", p.project).Exits(1, "belongs to "+need.Caller("b"))
}

// A task that is done again has work that those after it never saw.
func redone(t *testing.T, p plan) {
	p.add("early", "echo $CLOOP_RUN >early")
	p.add("left", "true", "--after", "early")
	p.add("right", "true", "--after", "early")
	p.add("late", "touch late", "--after", "left,right")
	branches := func() string {
		return strings.Join(strings.Fields(rig.Sh(t, p.repo, "git branch --list 'cloop/*'")), " ")
	}
	p.task("start", "--wait").OK()
	rig.Equal(t, "the branches", branches(), "cloop/"+p.show("late").Run)
	p.task("reset", "early").OK()
	p.task("wait").OK()
	rig.Contains(t, branches(), "cloop/"+p.show("early").Run)
}

func refusals(t *testing.T, p plan) {
	p.task("load", "-").Input("tasks:\n- {id: a, title: a, after: c}\n- {id: b, title: b, after: a}\n- {id: c, title: c, after: b}\n").Exits(1, "cycle: a after c after b after a")
	p.task("add", "x", "--after", "nope").Exits(1, `follows "nope"`)
	p.task("load", "-").Input("tasks:\n- {id: a, title: a}\n- {id: b, description: b}\n").Exits(1, `task b has the title ""`)
	p.task("add", "two", "words").Exits(1, "one title")
	rig.Equal(t, "the first ID", p.task("add", "vague").OK(), "1")
	p.task("start").Exits(1, "task 1 has neither a command nor a harness")
	p.task("clear").OK()
	p.add("a", "true")
	p.task("start", "--label", "gpu=none").Exits(1, "no executor can take")
	p.task("start").In(os.TempDir()).Exits(1, "not in a git checkout")
}

func TestATaskThatTakesDownTwoNodesIsQuarantined(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 3)
	p := plan{t, m.Node("a"), "p", newRepo(t)}
	p.node.CLI("node", "cordon", "a").OK()
	p.add("killer", "echo attempt $CLOOP_ATTEMPT; "+m.Gate("safe"))
	p.task("start", "--lost-after", "1s").OK()
	run := p.await("killer", policy.TaskRunning).Run
	p.node.AwaitLog(run, "attempt 1").PowerOff()
	p.node.AwaitLog(run, "attempt 2").PowerOff()
	p.await("killer", policy.TaskQuarantined)
	m.Open("safe")
	p.task("reset", "killer").OK()
	p.task("wait").OK()
	rig.Equal(t, "the quarantined run", p.node.Show(run).State, policy.Killed)
}

func TestFeatures(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 1)
	repo := newRepo(t)
	feature := func(args ...string) *rig.Command {
		return m.Node("a").CLI(append([]string{"feature"}, args...)...).In(repo)
	}
	feature("run", "login", "--", "true").Exits(125, "there is no feature login")
	feature("new", "login").OK()
	feature("land", "login").Exits(1, "has changed anything yet")
	feature("run", "login", "-d", "--node", "a", "--", "sh", "-c", m.Gate("go")+"; echo one >log").OK()
	second := feature("run", "login", "--node", "b", "--", "sh", "-c", "echo two >>log").Await("waiting for run")
	m.Open("go")
	second.OK()
	rig.Equal(t, "the branch", feature("land", "login").OK(), "login")
	rig.Equal(t, "its work", rig.Sh(t, repo, "git show login:log; git branch --list 'cloop/*'"), "one\ntwo")

	feature("run", "login", "--", "sh", "-c", "echo three >>log").OK()
	rig.Sh(t, repo, "git checkout -q login; echo mine >numbers")
	kept := strings.TrimSpace(feature("land", "login").Exits(1, "has uncommitted changes", "cloop/returned/login-").Out())
	rig.Equal(t, "the dirty worktree", rig.Sh(t, repo, "cat numbers log; git show "+kept+":log | wc -l"), "mine\none\ntwo\n3")
	rig.Sh(t, repo, "git checkout -q numbers")
	feature("land", "login").OK()
	rig.Equal(t, "the clean worktree", rig.Sh(t, repo, "tail -1 log; git status --porcelain"), "three")

	feature("run", "login", "--", "touch", "four").OK()
	rig.Sh(t, repo, "git commit -q --allow-empty -m mine")
	feature("land", "login").Exits(1, "has commits that the feature lacks")
	rig.Contains(t, feature("ls").OK(), "login")
	feature("rm", "login").OK()

	feature("new", "HEAD").Exits(1, "a name that a git branch can have")
	feature("new", "login/page").OK()
	feature("run", "login/page", "--", "touch", "page").OK()
	feature("land", "login/page").Exits(1, "'refs/heads/login' exists", "the work is on cloop/returned/login/page-")
}
