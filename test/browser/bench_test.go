//go:build linux

package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/web"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// measuring are the flags that let a page tell its heap.
func measuring() []chromedp.ExecAllocatorOption {
	return []chromedp.ExecAllocatorOption{chromedp.Flag("enable-precise-memory-info", true), chromedp.Flag("js-flags", "--expose-gc")}
}

// painted runs a statement, and returns at the end of the first frame in which the condition holds.
func (b tab) painted(statement, condition string) {
	b.t.Helper()
	eval[bool](b, "new Promise(done => { "+statement+"; const look = () => requestAnimationFrame(() => ("+condition+") ? setTimeout(done, 0, true) : look()); look() })")
}

func (b tab) reportSize(bench *testing.B) {
	bench.ReportMetric(eval[float64](b, "gc({type: 'major', execution: 'async'}).then(() => (gc(), performance.memory.usedJSHeapSize / 1e6))"), "heap-MB")
	bench.ReportMetric(float64(b.count("*")), "elements")
}

// BenchmarkHundredNodes draws a mock of a mesh, in which every node's load changes with each request.
func BenchmarkHundredNodes(b *testing.B) {
	var turn atomic.Int64
	site, err := web.ListenLocal(0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var reply any = []api.Run{}
		switch r.URL.Path {
		case "/v1/whoami":
			reply = api.Identity{Name: "bench", Access: policy.Admin}
		case "/v1/status":
			status := api.Status{Node: "node-0", Leader: "node-0", Quorum: true, Tolerates: 2, Queued: int(turn.Add(1))}
			for i := range 100 {
				n := api.Node{Name: fmt.Sprint("node-", i), ID: policy.NodeID(fmt.Sprint(i)), Role: policy.Worker, State: policy.Ready, Path: "direct", RTTMillis: 1.5,
					Labels: map[string]string{"rack": fmt.Sprint(i / 10)}, Facts: policy.Facts{CPUs: 8, Slots: 8}, Running: (i + status.Queued) % 9}
				if i < 5 {
					n.Role = policy.Voter
				} else if i%31 == 0 {
					n.State, n.Path = policy.Cordoned, "relay"
				}
				status.Nodes, status.Running = append(status.Nodes, n), status.Running+n.Running
			}
			reply = status
		}
		_ = json.NewEncoder(w).Encode(reply) // the page has moved on
	}))
	rig.Check(b, err)
	ctx, stop := context.WithCancel(b.Context())
	served := make(chan error)
	go func() { served <- site.Serve(ctx) }()
	defer func() { stop(); rig.Check(b, <-served) }()
	page := launch(b, measuring()...)
	page.do(chromedp.Navigate(site.Link()))
	page.see("tr", "node-99")
	page.look("hundred")

	const drawn = "document.querySelectorAll('.picture .node').length"
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			page.painted("location.hash = '#/runs'", drawn+" === 0")
			b.StartTimer()
			page.painted("location.hash = '#/'", drawn+" === 100")
		}
		page.reportSize(b)
	})
	b.Run("refresh", func(b *testing.B) {
		const queued = "document.querySelector('.tile:last-child .value').textContent"
		for b.Loop() {
			page.painted("const before = "+queued+"; dispatchEvent(new Event('changed'))", queued+" !== before")
		}
	})
}

// BenchmarkHugeLog reads a real log of 100 MB, a million coloured lines, through cloopd ui.
func BenchmarkHugeLog(b *testing.B) {
	const write = `seq -f "$(printf '\033[32m%%07.0f\033[0m %082d' 0)" 1000000`
	m, page := rig.Start(b, 1, 1), launch(b, measuring()...)
	a := m.Node("a")
	run := a.Detach(write, "--node", "b")
	a.CLI("wait", run).OK()
	page.do(chromedp.Navigate(ui(b, a.CLI("ui"))))
	page.see("h1", "Mesh")
	shows := func(text string) string {
		return script("document.querySelector('.rows')?.textContent.includes(%s)", text)
	}
	press := func(label string) string {
		return script("[...document.querySelectorAll('.bar button')].find(e => e.innerText === %s).click()", label)
	}
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			page.painted("location.hash = '#/runs'", "!document.querySelector('.rows')")
			b.StartTimer()
			page.painted(script("location.hash = %s", "#/runs/"+run), shows("1000000 "))
		}
		page.reportSize(b)
	})
	b.Run("jump", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			page.painted(press("Start"), shows("0000001 "))
			b.StartTimer()
			page.painted("const slider = document.querySelector('[type=range]'); slider.value = 500; slider.onchange({target: slider})", "document.querySelector('.rows').textContent.match(/^0(49|50)/)")
		}
	})
	b.Run("find", func(b *testing.B) {
		line := 999_000
		for b.Loop() {
			line++
			page.enter(".bar [type=search]", fmt.Sprint(line, kb.Enter))
			page.painted("", script("document.querySelector('.found')?.textContent.includes(%s)", fmt.Sprint(line)))
		}
	})
	b.Run("follow", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			gate := a.Detach("true")
			page.painted(script("location.hash = %s", "#/runs/"+a.Detach("echo ready; "+m.Gate(gate)+"; "+write, "--node", "b")), shows("ready"))
			b.StartTimer()
			m.Open(gate)
			page.painted("", shows("1000000 "))
		}
		page.reportSize(b)
	})
}
