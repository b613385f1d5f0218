//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cloopd/cloopd/test/rig"
)

type object = map[string]any

// agent is the SDK's client in a session with cloopd mcp.
type agent struct {
	*mcp.ClientSession
	t *testing.T
}

func connectAgent(t *testing.T, n *rig.Node, repo string, env ...string) *agent {
	server := n.CLI("mcp", "-C", repo)
	server.Stdout, server.Env = nil, append(server.Env, env...)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server.Cmd}, nil)
	rig.Check(t, err)
	t.Cleanup(func() {
		session.Close()
		rig.Equal(t, "the server's stderr", server.Err(), "")
	})
	return &agent{session, t}
}

func (a *agent) try(tool string, args object) (text string, failed bool) {
	a.t.Helper()
	result, err := a.CallTool(a.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	rig.Check(a.t, err)
	return result.Content[0].(*mcp.TextContent).Text, result.IsError
}

func (a *agent) call(tool string, args object) (out object) {
	a.t.Helper()
	text, failed := a.try(tool, args)
	if failed {
		a.t.Fatalf("%s %v: %s", tool, args, text)
	}
	rig.Check(a.t, json.Unmarshal([]byte(text), &out))
	return out
}

func (a *agent) refused(tool string, args object, says ...string) {
	a.t.Helper()
	text, failed := a.try(tool, args)
	rig.Equal(a.t, fmt.Sprint(tool, args, " fails"), failed, true)
	rig.Contains(a.t, text, says...)
}

func shell(script string) []string { return []string{"sh", "-c", script} }

func TestMCP(t *testing.T) {
	t.Parallel()
	m, repo := rig.New(t), newRepo(t)
	a := m.Add("a")
	me := connectAgent(t, a, repo)
	me.refused("status", nil, "cloopd up")
	a.Enter(true)
	m.Add("b").Enter(false)
	m.Settle()
	rig.Contains(t, fmt.Sprint(me.call("status", nil)), "quorum:true", "name:b")
	tools, err := me.ListTools(t.Context(), nil)
	rig.Check(t, err)
	var readers []string
	for _, tool := range tools.Tools {
		if tool.Annotations.ReadOnlyHint {
			readers = append(readers, tool.Name)
		}
	}
	slices.Sort(readers)
	rig.Equal(t, "the tools that only read", fmt.Sprint(readers), "[diff list logs show status task_list task_show wait]")

	// Work comes back from a checkout with uncommitted edits.
	rig.Sh(t, repo, "echo draft >draft; echo KEY=1 >.env")
	out := me.call("run", object{"command": shell(`cat draft; echo $WHO >&2; seq 500 | sed s/$/é/ >made; exit 3`), "node": "b", "env": object{"WHO": "me"}, "timeout": "5m"})
	rig.Contains(t, fmt.Sprint(out), "exit_code:3", "files_changed:1", "node:b", "draft\n", "me\n", "kept at home")
	id := object{"run": out["id"]}
	diff := ""
	for page := (object{"more": true, "next_offset": 0}); page["more"] == true; diff += page["diff"].(string) {
		page = me.call("diff", object{"run": "last", "offset": page["next_offset"], "max_bytes": 1001})
	}
	rig.Equal(t, "the pages of the diff", diff, a.CLI("diff", "last").In(repo).Exits(0).Out())
	rig.Equal(t, "the branch", rig.Sh(t, repo, fmt.Sprintf("git show %s:made | wc -l", me.call("fetch", id)["branch"])), "500")
	me.call("apply", id)
	rig.Equal(t, "the working tree", rig.Sh(t, repo, "tail -1 made"), "500é")
	rig.Contains(t, fmt.Sprint(me.call("show", id), me.call("list", object{"all": true})), "env_names:[WHO]", "ending:exit 3")

	// A run is followed page by page, and stopped.
	out = me.call("run", object{"command": shell("seq 60000 | sed s/$/€/; " + m.Gate("go") + "; echo later; sleep 600"), "wait_seconds": 0})
	id = object{"run": out["id"]}
	log, cursor := "", any("")
	readUntil := func(end string) {
		rig.Eventually(t, "the log reaches "+end, func() bool {
			page := me.call("logs", object{"run": id["run"], "cursor": cursor, "max_bytes": 50_001})
			rig.Equal(t, "a page is bounded", len(page["output"].(string)) <= 50_001, true)
			log, cursor = log+page["output"].(string), page["cursor"]
			return strings.HasSuffix(log, end)
		})
	}
	readUntil("\n60000€\n")
	rig.Equal(t, "the state after a short wait", me.call("wait", object{"run": id["run"], "wait_seconds": 0})["state"], "running")
	m.Open("go")
	readUntil("later\n")
	rig.Equal(t, "the pages are the log", log == a.CLI("logs", "last").Exits(0).Out(), true)
	out = me.call("stop", id)
	rig.Equal(t, "the state after stop", out["state"], "killed")
	rig.Equal(t, "the tail is the log's", len(out["output_tail"].(string)) <= 4096 && strings.HasSuffix(log, out["output_tail"].(string)), true)

	// A plan stops at its gate, which no tool opens.
	me.call("task_add", object{"project": "p", "goal": "Count", "tasks": []object{
		{"id": "one", "title": "One", "command": shell("echo 1 >one")},
		{"id": "two", "title": "Two", "command": shell("cp one two"), "after": []string{"one"}, "gate": true},
	}})
	me.call("task_start", object{"project": "p"})
	rest := object{"project": "p", "wait_seconds": 60}
	rig.Contains(t, fmt.Sprint(me.call("task_list", rest)), "state:gated")
	a.CLI("task", "approve", "two", "--project", "p").OK()
	me.call("apply", object{"run": me.call("task_list", rest)["results"].([]any)[0]})
	rig.Equal(t, "the plan's work", rig.Sh(t, repo, "cat one two"), "1\n1")
	me.call("task_stop", object{"project": "p"})
	me.call("task_reset", object{"project": "p", "task": "two"})
	rig.Contains(t, fmt.Sprint(me.call("task_show", object{"project": "p", "task": "two"})), "title:Two", "state:pending")

	me.refused("run", object{}, "either a command")
	me.refused("run", object{"command": shell("true"), "driver": "process"}, "driver")
	me.refused("run", object{"command": shell("true"), "memory": "lots"}, "lots")
	me.refused("run", object{"command": shell("true"), "gpus": 64}, "no executor can take this run", "b/sandbox")
	me.refused("run", object{"harness": "claude", "prompt": "hi"}, "no way to sign in", "try: cloopd secret add")
	me.refused("wait", object{"run": "last", "wait_seconds": -1}, "from 0 to 3600")
	me.refused("logs", object{"run": "last", "cursor": "1.-1.0"}, "not a cursor")
	me.refused("show", object{"run": "../x"}, "no run")
	me.refused("task_add", object{"project": "p", "tasks": []object{{"id": "x", "title": "X", "after": []string{"x"}}}}, "x")

	viewer := connectAgent(t, a, repo, "CLOOP_TOKEN="+a.CLI("token", "create", "looker", "--role", "viewer").OK())
	viewer.call("status", nil)
	viewer.refused("run", object{"command": shell("true")}, "viewer")
}
