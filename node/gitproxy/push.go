package gitproxy

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/node/gitproxy/pack"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// scansAtOnce is how many of one attempt's packs are scanned at a time.
const scansAtOnce = 2

// advertise serves the list of refs with which a push begins. A run that may only
// read gets one too, so that git goes on and can show why each ref is rejected.
func (c *call) advertise() error {
	c.decision.Action, c.decision.Detail = "git.fetch", "refs, before a push"
	service := receivePack
	s, err := c.judge(nil)
	switch {
	case err == nil:
		err = c.signIn(s, map[string]string{"contents": "write"})
	case c.decision.Grant != "":
		service, err = uploadPack, c.mayRead()
	}
	if err != nil {
		c.decision.Action, c.decision.Detail = "git.push", ""
		return err
	}
	req, err := c.request("info/refs?service="+service, nil)
	if err != nil {
		return err
	}
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	start, ok := rewriteAdvertisement(resp.Body, service, c.loan.ScanMode() != policy.ScanOff)
	if !ok {
		return c.notSmart()
	}
	c.allow()
	c.relay(http.Header{"Content-Type": {"application/x-" + receivePack + "-advertisement"}}, io.MultiReader(strings.NewReader(start), resp.Body))
	return nil
}

// rewriteAdvertisement reads a service's list of refs as far as its capabilities, and returns that much for a push.
func rewriteAdvertisement(r io.Reader, service string, scanned bool) (string, bool) {
	banner, _, err1 := readPkt(r)
	end, _, err2 := readPkt(r)
	first, more, err3 := readPkt(r)
	if err1 != nil || err2 != nil || err3 != nil || strings.TrimSpace(banner) != "# service="+service || end != flush || len(first) > 32<<10 {
		return "", false
	}
	ref, offered, _ := strings.Cut(first, "\x00")
	capabilities := slices.DeleteFunc(strings.Fields(offered), func(c string) bool {
		return strings.HasPrefix(c, "push-cert") || service != receivePack && !strings.HasPrefix(c, "object-format=")
	})
	if service != receivePack {
		capabilities = append(capabilities, "report-status", "side-band-64k", "delete-refs", "atomic", "push-options")
	}
	if scanned {
		capabilities = append(capabilities, "no-thin") // so that the pack holds the base of each delta
	}
	rest := ""
	if !more { // an empty repository
		ref, rest = strings.Repeat("0", 40)+" capabilities^{}", flush
	}
	return pkt("# service="+receivePack+"\n") + flush + pkt(ref+"\x00"+strings.Join(capabilities, " ")+"\n") + rest, true
}

func (c *call) push() (err error) {
	c.decision.Action = "git.push"
	var body io.Reader = c.r.Body
	switch encoding := c.r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip", "x-gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return policy.Refuse(policy.Invalid, "the push is not in gzip, as it says: %v", err)
		}
	default:
		return policy.Refuse(policy.Invalid, "the push is in the encoding %.20q, and only gzip is known", encoding)
	}
	body = bufio.NewReader(body)
	cmds, err := readCommands(body)
	var remarks []string
	c.fail = func(r *policy.Refusal) { c.reject(cmds, r, remarks) }
	c.w.Header().Set("Content-Type", "application/x-"+receivePack+"-result")
	if err != nil || len(cmds.updates) == 0 {
		return err // before a large push git sends an empty one, to see whether it needs a password
	}
	for i, u := range cmds.updates[:min(len(cmds.updates), 16)] {
		c.decision.Detail += fmt.Sprintf("%s to %.12s; ", u.Ref, cmds.targets[i])
	}
	c.decision.Detail += "scan: " + string(c.loan.ScanMode())
	if err := c.mayWrite(cmds.updates); err != nil {
		return err
	}
	options := pack.Options{SHA256: len(cmds.targets[0]) == 64, Matcher: c.matcher(), Limits: c.limits, Scratch: c.scratch, Base: c.fetchBase}
	if name, found := options.Matcher.Find(cmds.raw); found {
		return leaked(name, "the name of a ref or a push option")
	}
	if err := c.takeTurn(); err != nil {
		return err
	}
	forge, err := c.startWrite(func(body io.Reader) (*http.Request, error) { return c.request(receivePack, body) })
	if err != nil {
		return err
	}
	if _, err := forge.Write(cmds.raw); err != nil {
		return err
	}
	result, err := pack.Scan(c.ctx, body, forge, options)
	if err != nil {
		return err
	}
	for _, f := range result.Findings {
		remarks = append(remarks, fmt.Sprintf("  %s in %s", f.Secret, place(f)))
	}
	if len(result.Findings) > 0 {
		return leaked(result.Findings[0].Secret, place(result.Findings[0])).
			Hint("rewrite the commits that hold it (git commit --amend, git rebase -i): removing it in a later commit is not enough")
	}
	if err := c.finishWrite(forge, result.Checksum); err != nil {
		return err
	}
	c.relay(forge.resp.Header, forge.resp.Body)
	return nil
}

// matcher returns what a write is scanned with, or nil if the scan is off.
func (c *call) matcher() *leak.Matcher {
	mode := c.loan.ScanMode()
	if mode == policy.ScanOff {
		return nil
	}
	return leak.Compile(c.values(), mode == policy.ScanShapes)
}

func leaked(secret, where string) *policy.Refusal {
	return policy.Refuse(policy.Forbidden, "it would publish a secret: %s, in %s", secret, where)
}

func place(f pack.Finding) string {
	if f.Commit == "" {
		return fmt.Sprintf("%s %.12s", f.Kind, f.ID)
	}
	return fmt.Sprintf("%s %.12s (%s) of commit %.12s", f.Kind, f.ID, policy.Note(f.Path), f.Commit)
}

// reject answers a push as a forge would. Once the forge may have acted, it claims nothing about the refs.
func (c *call) reject(cmds *commands, r *policy.Refusal, findings []string) {
	c.drain()
	remarks := strings.Split(words(r), "\n")
	if len(findings) > 1 {
		remarks = slices.Insert(remarks, 1, findings...)
	}
	report := cmds.rejection(r.Message, remarks)
	if report == "" || c.recorded {
		c.failPlainly(r)
		return
	}
	_, _ = io.WriteString(c.w, report) // nobody else could be told
}

// drain cuts the forge off and reads the rest of the body, since a client reads no answer before it has sent that.
func (c *call) drain() {
	c.cancel(nil)
	_, _ = io.CopyN(io.Discard, c.r.Body, int64(c.limits.Total))
}

// turns lets scansAtOnce calls through. users, guarded by Proxy.mu, also counts those that wait.
type turns struct {
	taken chan struct{}
	users int
}

// takeTurn waits until the attempt has room for another scan.
func (c *call) takeTurn() error {
	key := c.attempt()
	c.mu.Lock()
	t := c.scans[key]
	if t == nil {
		t = &turns{taken: make(chan struct{}, scansAtOnce)}
		c.scans[key] = t
	}
	t.users++
	c.mu.Unlock()
	c.cleanups = append(c.cleanups, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if t.users--; t.users == 0 {
			delete(c.scans, key)
		}
	})
	select {
	case t.taken <- struct{}{}:
		c.cleanups = append(c.cleanups, func() { <-t.taken })
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}
