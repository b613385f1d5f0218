//go:build linux

// Package browser tests the dashboard in Chromium, and the ports that serve it.
// With CLOOPD_SCREENSHOTS set to a folder, it saves each page there: light, dark and phone-sized.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// tab is a page of a browser, as one test uses it.
type tab struct {
	t   testing.TB
	ctx context.Context
}

// launch starts a browser that can reach only loopback. An exception in a page, or a breach of its policy, fails the test.
func launch(t testing.TB, flags ...chromedp.ExecAllocatorOption) tab {
	program, err := exec.LookPath("chromium")
	if err != nil {
		need.Missing(t, "chromium")
	}
	// chromedp adds --no-sandbox for root alone.
	flags = append(flags, chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, quit := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:], flags...)...)
	ctx, leave := chromedp.NewContext(ctx)
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for m, err := range messages {
			if err != nil {
				return
			} else if m.IsException() || m.Source == "security" {
				t.Errorf("%s:%d: %s", m.URL, m.Line+1, m.Text)
			}
		}
	}()
	t.Cleanup(func() {
		leave()
		quit()
		<-read
	})
	b := tab{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 860))
	return b
}

// run gives the tab to a subtest.
func (b tab) run(name string, test func(*testing.T, tab)) {
	b.t.(*testing.T).Run(name, func(t *testing.T) { test(t, tab{t, b.ctx}) })
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	rig.Check(b.t, chromedp.Do(ctx, steps...))
}

// script fills each %s of a script with a value in JSON.
func script(format string, values ...any) string {
	for i, v := range values {
		values[i], _ = json.Marshal(v)
	}
	return fmt.Sprintf(format, values...)
}

func eval[T any](b tab, expression string) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	rig.Check(b.t, err)
	return v
}

// until waits for an expression to be true.
func (b tab) until(expression string) {
	b.t.Helper()
	met := false
	defer func() {
		if !met {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`(document.body.innerText + (frames[0]?.document.body.innerText ?? "")).replace(/\s+/g, " ")`))
			b.t.Logf("the page reads:\n%.3000s", text)
		}
	}()
	rig.Eventually(b.t, expression, func() bool {
		met, _ = chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")")) // it fails while a page loads
		return met
	})
}

// see waits until one element that matches the selector has all the texts.
func (b tab) see(selector string, texts ...string) {
	b.t.Helper()
	b.until(script("[...document.querySelectorAll(%s)].some(e => %s.every(text => e.innerText.includes(text)))", selector, texts))
}

func (b tab) count(selector string) int {
	return eval[int](b, script("document.querySelectorAll(%s).length", selector))
}

// open goes to a page of the dashboard as a link does.
func (b tab) open(path string) { eval[string](b, script("location.hash = %s", "#"+path)) }

// press clicks the button or link with the label, in an element that matches the selector and has the text.
func (b tab) press(selector, text, label string) {
	b.t.Helper()
	b.until(script(`[...document.querySelectorAll(%s)].filter(e => e.innerText.includes(%s)).flatMap(e => [...e.querySelectorAll('button, a')])
		.some(e => e.innerText === %s && (e.click(), true))`, selector, text, label))
}

// confirm presses a button, then the same in its dialog, and waits for that to close.
func (b tab) confirm(selector, text, label string) {
	b.t.Helper()
	b.press(selector, text, label)
	b.press("dialog", "", label)
	b.until("!document.querySelector('dialog')")
}

func (b tab) enter(selector, keys string) {
	b.t.Helper()
	b.until(script("(e => e && (e.value = '', e.focus(), true))(document.querySelector(%s))", selector))
	b.do(chromedp.KeyEvent(keys))
}

// typeLine types into the terminal, which would take each of chromedp's keys twice: as it goes down, and as a character.
func (b tab) typeLine(line string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: line})
	rig.Check(b.t, err)
	b.do(chromedp.KeyEvent(kb.Enter))
}

// look checks that the page fits a phone, and saves its pictures if they are wanted.
func (b tab) look(name string) {
	b.t.Helper()
	dir := os.Getenv("CLOOPD_SCREENSHOTS")
	save := func(kind, scheme string) {
		if dir == "" {
			return
		}
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		rig.Check(b.t, err)
		eval[bool](b, "new Promise(done => { dispatchEvent(new Event('changed')); setTimeout(done, 300, true) })")
		png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		rig.Check(b.t, err)
		rig.Check(b.t, os.WriteFile(filepath.Join(dir, name+"-"+kind+".png"), png, 0o644))
	}
	save("light", "light")
	save("dark", "dark")
	b.do(chromedp.EmulateViewport(390, 1100))
	save("phone", "light")
	if width := eval[int](b, "document.documentElement.scrollWidth"); width > 390 {
		b.t.Errorf("on a phone the page %s is %d wide", name, width)
	}
	b.do(chromedp.EmulateViewport(1280, 860))
}

// ui starts a command that is cloopd ui, and returns its link.
func ui(t testing.TB, cmd *rig.Command) string {
	t.Helper()
	cmd.Cancel, cmd.WaitDelay = nil, 0 // it lasts as long as the test, and has not hung
	cmd.Go()
	t.Cleanup(func() { _ = cmd.Process.Kill() }) // it may have ended
	return strings.TrimSpace(cmd.Await("#login=").Out())
}
