//go:build linux

package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

const markup = `<img src=x onerror="throw 1">`

// fuzzLines gives the page's parsers seeded logs, whole and in pieces, and returns what it finds wrong.
const fuzzLines = `(async () => {
	const {Lines} = await import('/ui/lines.js'), {spans} = await import('/ui/ansi.js');
	let seed = 1;
	const random = n => (seed = seed * 48271 % 2147483647) % n;
	const words = ['\x1b[', '\x1b]', '\x1b', '\x07', '38;5;', '48;2;', '999', '1', '0', ';', ':', 'm', 'm', '\r', '\n', '\0', 'é', '\u202e', '<b>', 'x'.repeat(900)];
	for (let round = 0; round < 300; round++) {
		const log = Uint8Array.from(Array.from({length: 6}, () => {
			const payload = new TextEncoder().encode(Array.from({length: random(40)}, () => words[random(words.length)]).join(''));
			return [1 + random(2), 0, payload.length >> 8, payload.length & 255, ...payload];
		}).flat());
		const whole = new Lines(0), pieces = new Lines(0), shown = read => read.lines.flatMap(line => spans(line.style, line.text));
		whole.add(log);
		for (let at = 0; at < log.length;) pieces.add(log.subarray(at, at += 1 + random(500)));
		if (pieces.end !== log.length || JSON.stringify(shown(whole)) !== JSON.stringify(shown(pieces))) return 'pieces differ in round ' + round;
		if (shown(whole).some(({text, style}) => text.length > 2000 || /[\0-\x08\n-\x1f\u202e]/.test(text) || Object.entries(style).some(pair => !CSS.supports(...pair)))) return 'a bad span in round ' + round;
	}
	return '';
})()`

func TestDashboard(t *testing.T) {
	t.Parallel()
	b, m := launch(t), rig.New(t)
	for i, name := range []string{"lab-1", "lab-2", "lab-3", "gpu-box", "build-1", "pi"} {
		m.Add(name).Enter(i < 3, "--slots", []string{"4", "1"}[i/5], "--label", "site="+[]string{"lab", "office"}[i/3])
	}
	m.Settle()
	admin, repo := m.Node("lab-1"), rig.TempDir(t)
	rig.Sh(t, repo, `git init -q; printf 'package main\n\nfunc main() {\n\tserve(80)\n}\n' >main.go; git add .; git commit -qm first`)
	// The scripts lie in the checkout, so that the commands read as a user's do.
	for name, body := range map[string]string{
		"train.sh": `printf '\033[1;32mok\033[0m  loaded the data\n10%%\r100%%\n\033]8;;http://x\007plain\033]8;;\007\n%s\n' '` + markup + `'; echo 'warning: no GPU' >&2; ` +
			m.Gate("more") + "; echo epoch 2; " + m.Gate("never"),
		"serve.sh": m.Gate("never"), "lint.sh": "exit 2", "fix.sh": `sed -i s/80/8080/ main.go; echo '` + markup + `' >notes.md`, "count.sh": "seq 400000",
	} {
		rig.Exec(t, repo, "sh", "-c", "cat >"+name+" && chmod +x "+name).Input("#!/bin/sh\n" + body).OK()
	}
	start := func(script string, flags ...string) string {
		return admin.CLI(append(append([]string{"run", "-d"}, flags...), "--", "./"+script)...).In(repo).OK()
	}
	admin.CLI("secret", "add", "HF_TOKEN", "--kind", "env").Input("the value of the secret").OK()
	admin.CLI("secret", "grant", "HF_TOKEN", "--project", "shop").OK()
	admin.CLI("pool", "create", "burst").OK()
	counted, linted, fixed := start("count.sh"), start("lint.sh"), start("fix.sh", "--node", "build-1")
	serving, queued := start("serve.sh", "--node", "pi"), start("lint.sh", "--node", "pi")
	training := start("train.sh", "--node", "gpu-box", "--project", "shop")
	admin.AwaitLog(training, "loaded")
	b.do(chromedp.Navigate(ui(t, admin.CLI("ui"))))

	b.run("the mesh", func(t *testing.T, b tab) {
		b.see(".tile", "Can lose", "1 voter")
		b.see(".feed a", linted, "exit 2")
		b.see(".feed a", fixed, "exit 0")
		rig.Equal(t, "nodes drawn", b.count(".picture .node"), 6)
		rig.Equal(t, "leaders drawn", b.count(".picture .leader"), 1)
		rig.Equal(t, "the address", eval[string](b, "location.hash"), "")
		b.look("mesh")
	})
	b.run("a live log is coloured text", func(t *testing.T, b tab) {
		b.open("/runs/" + training)
		b.see(".rows", "ok  loaded the data\n100%\nplain\n"+markup)
		b.see(".rows .stderr", "no GPU")
		rig.Equal(t, "the colour", eval[string](b, "getComputedStyle(document.querySelector('.rows span')).color"), "rgb(95, 219, 167)")
		rig.Equal(t, "elements made of the log", b.count("main img, .rows a"), 0)
		m.Open("more")
		b.see(".rows", "epoch 2")
		b.look("run")
	})
	b.run("a terminal", func(_ *testing.T, b tab) {
		const screen = "document.querySelector('iframe').contentDocument.querySelector('.xterm-rows').innerText"
		b.press("main", "", "Terminal")
		b.press("main", "", "Open a shell")
		b.until("/[$#] *$/m.test(" + screen + ")")
		b.typeLine("ls; echo on $CLOOP_NODE; stty size")
		b.until(screen + ".match(new RegExp(`on gpu-box\\\\s+${frames[0].terminal.rows} ${frames[0].terminal.cols}`))")
		b.look("terminal")
		b.typeLine("exit 7")
		b.see(".bar", "exited with 7")
	})
	b.run("a long log is never held whole", func(t *testing.T, b tab) {
		b.open("/runs/" + counted)
		b.see(".rows", "399999\n400000")
		b.press(".bar", "", "Start")
		b.see(".rows", "1\n2\n3\n")
		// Scrolling on passes from one stretch to the next with no line lost.
		b.until(`(view => (view.scrollTop = view.scrollHeight, parseInt(view.innerText) > 100000))(document.querySelector('.view'))`)
		b.until(`[...document.querySelectorAll('.rows div')].slice(1, -1).every((row, i, rows) => row.innerText - rows[0].innerText === i)`)
		b.enter(".bar [type=search]", "314159"+kb.Enter)
		b.see(".rows .found", "314159")
		if rows, held := b.count(".rows div"), eval[int](b, "document.querySelector('.view').scrollHeight / 20 | 0"); rows > 100 || held > 200_000 {
			t.Errorf("%d rows are in the document, and %d in memory", rows, held)
		}
		b.press(".bar", "", "End")
		b.see(".rows", "400000")

		saved := rig.TempDir(t)
		_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: saved})
		rig.Check(t, err)
		b.press(".bar", "", "Save")
		rig.Eventually(t, "the whole log is saved", func() bool { return rig.Exec(t, saved, "sh", "-c", "seq 400000 | cmp - *.log").Code() == 0 })
	})
	b.run("any bytes make the same lines however they arrive", func(t *testing.T, b tab) {
		rig.Equal(t, "the first fault", eval[string](b, fuzzLines), "")
	})
	b.run("the diff", func(t *testing.T, b tab) {
		b.open("/runs/" + fixed)
		b.press("main", fixed, "Diff")
		b.see(".diff details", "main.go", "-\tserve(80)", "+\tserve(8080)")
		b.see(".diff .added", markup)
		rig.Equal(t, "files", b.count(".diff details"), 2)
		b.look("diff")
	})
	b.run("why a run waits", func(t *testing.T, b tab) {
		b.open("/runs")
		b.see("tr", queued, "queued")
		b.look("runs")
		b.press("tr", queued, "why?")
		b.see(".card", "Why it waits", "pi/sandbox", "slot")
		b.look("queued")
		b.open("/runs/" + serving)
		b.confirm(".heading", serving, "Stop")
		b.see("h1", "killed")
		rig.Equal(t, "the exit of the run that waited", admin.CLI("wait", queued).Code(), 2)
	})
	b.run("a group, a retry, and a run that is not there", func(t *testing.T, b tab) {
		rig.Sh(t, m.Dir, "printf 'left\\nright\\n' >items")
		group := admin.Detach("echo did $CLOOP_ITEM", "--each", "items")
		b.open("/runs/" + group)
		b.press("tr", "right", group+"-2")
		b.see(".rows", "did right")
		b.open("/runs/" + linted)
		b.confirm(".heading", linted, "Retry")
		b.until(script("document.querySelector('h1 .mono').innerText !== %s", linted))
		b.open("/runs/%3Cb%3E%")
		b.see("[role=alert]", "<b>%")
	})
	b.run("operating on nodes", func(t *testing.T, b tab) {
		b.open("/")
		b.press("tr", "build-1", "Cordon")
		b.do(chromedp.KeyEvent(markup + kb.Enter)) // the dialog has put the focus in its field
		b.see("tr", "build-1", "cordoned", "<img src=x")
		b.confirm("tr", "build-1", "Drain")
		rig.Equal(t, "state", m.Member("build-1").State, policy.Draining)
		b.confirm("tr", "build-1", "Uncordon")
		b.press("tr", "gpu-box", "gpu-box")
		b.confirm(".heading", "gpu-box", "Promote")
		b.see(".facts", "standby")
		b.look("node")
		b.open("/")
		b.press("main", "", "Invite a node")
		b.press("dialog", "", "Invite a node")
		b.see("dialog", "cloopd up --join")
		b.look("invite")
		m.Add("new").Up(strings.Fields(eval[string](b, "document.querySelector('.once').innerText"))[2:]...)
		b.press("dialog", "", "Done")
		b.see("tr", "new", "ready")
	})
	b.run("executors", func(_ *testing.T, b tab) {
		b.open("/executors")
		b.see("tr", "pi/sandbox", "shared kernel")
		b.confirm("tr", "burst", "Cordon")
		b.see("tr", "burst", "cordoned")
		b.look("executors")
	})
	b.run("grants and leases", func(t *testing.T, b tab) {
		b.open("/grants")
		b.see("tr", training, "active", "HF_TOKEN")
		b.look("grants")
		b.confirm("tr", training, "Revoke")
		rig.Contains(t, admin.AwaitRun(training, "ends", func(r *api.Run) bool { return r.State.Final() }).Reason, "revoking its lease")
		b.confirm("tr", "kind env", "Revoke")
		b.see("main", "No project has a grant")
	})
	b.run("credentials", func(_ *testing.T, b tab) {
		b.open("/credentials")
		b.press("main", "HF_TOKEN", "New token")
		b.do(chromedp.KeyEvent("not a name" + kb.Enter))
		b.see("dialog [role=alert]", "not a name")
		b.enter("dialog [name=name]", "ci"+kb.Enter)
		b.see("dialog .once", policy.TokenPrefix)
		b.do(chromedp.KeyEvent(kb.Escape))
		b.see("tr", "ci", "viewer")
		b.look("credentials")
		b.confirm("tr", "viewer", "Revoke")
		b.see("main", "There are no tokens")
	})
	b.run("the plan", func(t *testing.T, b tab) {
		task := func(id, title string, gate bool, after ...string) policy.TaskSpec {
			return policy.TaskSpec{ID: id, Title: title, Description: markup, Command: []string{"true"}, Gate: gate, After: after}
		}
		_, err := admin.API.EditPlan(t.Context(), "shop", api.PlanRequest{PlanSettings: policy.PlanSettings{Goal: new("Take payments by card")}, Tasks: []policy.TaskSpec{
			task("schema", "Add the tables", false), task("api", "Write the endpoints", false, "schema"), task("form", "Build the form", false, "schema"),
			task("deploy", "Deploy to staging", true, "api", "form"), task("announce", "Tell the team", false, "deploy"),
		}})
		rig.Check(t, err)
		_, err = admin.API.StartPlan(t.Context(), "shop", api.StartRequest{Run: api.RunRequest{Spec: policy.Spec{Workspace: admin.Show(training).Workspace}}})
		rig.Check(t, err)
		b.open("/plans")
		b.press("tr", "Take payments", "shop")
		b.see(".task", "Deploy", "gated")
		rig.Equal(t, "columns", eval[string](b, "[...document.querySelectorAll('.task')].map(e => e.offsetLeft / 232).join()"), "0,1,1,2,3")
		b.see(".prose", markup)
		b.look("plan")
		b.confirm("tr", "Tell the team", "Skip")
		b.confirm("tr", "Deploy", "Approve")
		b.see("h1", "done")
	})
	b.run("the audit trail, by keyboard", func(_ *testing.T, b tab) {
		b.open("/audit")
		b.see("tr", "token.create")
		b.look("audit")
		b.do(chromedp.KeyEvent("/" + kb.Tab + kb.Tab + training))
		b.see("tr", "run.attach", training)
		b.until(fmt.Sprintf("[...document.querySelectorAll('tbody tr')].every(row => row.innerText.includes('%s'))", training))
	})
	b.run("a lost quorum", func(_ *testing.T, b tab) {
		b.open("/")
		m.Node("lab-2").PowerOff()
		m.Node("lab-3").PowerOff()
		b.see("[role=alert]", "no quorum", "lab-2, lab-3")
		b.see("tr", "lab-2", "unreachable")
		b.look("outage")
		admin.PowerOff()
		b.see("[role=alert]", "connection to the daemon")
	})
}
