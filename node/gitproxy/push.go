package gitproxy

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/node/gitproxy/pack"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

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
	remarks := strings.Split(loan.Lines(r), "\n")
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
