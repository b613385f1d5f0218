package gitproxy

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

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
