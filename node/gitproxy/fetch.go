package gitproxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// maxWants bounds the body of a fetch, which lists names.
const maxWants = 16 * policy.MiB

// fetch serves both requests of git-upload-pack, in any version of the protocol.
func (c *call) fetch() error {
	c.decision.Action, c.decision.Detail = "git.fetch", "refs"
	path, body := "info/refs?service="+uploadPack, io.Reader(nil)
	if err := c.mayRead(); err != nil {
		return c.sendAway(err, c.r.Method == http.MethodGet, path)
	}
	if c.r.Method == http.MethodPost {
		wants, err := c.readBody(maxWants)
		if err != nil {
			return err
		}
		path, body, c.decision.Detail = uploadPack, bytes.NewReader(wants), "objects"
	}
	req, err := c.request(path, body)
	if err != nil {
		return err
	}
	copyHeaders(req.Header, c.r.Header, "Git-Protocol", "Content-Encoding", "Accept-Encoding")
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), "application/x-"+uploadPack) {
		return c.notSmart()
	}
	c.allow()
	c.relay(resp.Header, resp.Body)
	return nil
}

func (c *call) notSmart() error {
	return policy.Refuse(policy.Unavailable, "the forge's answer for %s is not git's smart HTTP", c.repo)
}

// sendAway lets a run that has a network read a public repository on a host whose URLs all lead here:
// if no grant covers it, a request that a client will repeat elsewhere is sent to the real address.
func (c *call) sendAway(refusal error, repeatable bool, path string) error {
	if c.secret.Name != "" || !repeatable || !c.loan.Run().Networked() {
		return refusal
	}
	c.decision.Detail = "no grant covers it, so the run was sent to the forge without a credential"
	c.allow()
	http.Redirect(c.w, c.r, c.forgeURL(path), http.StatusTemporaryRedirect)
	return nil
}

func (c *call) readBody(limit policy.Size) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(c.r.Body, int64(limit)+1))
	if len(data) > int(limit) {
		return nil, policy.Refuse(policy.TooLarge, "the request is over the limit of %s", limit)
	}
	return data, err
}

// fetchBase returns a pack with an object of the repository, and if the forge can filter, no other blob.
func (c *call) fetchBase(id string) (io.ReadCloser, error) {
	objects, err := c.want(id, pkt("filter blob:none\n"))
	if err != nil {
		return c.want(id, "")
	}
	return objects, nil
}

func (c *call) want(id, filter string) (io.ReadCloser, error) {
	command := pkt("command=fetch\n")
	if len(id) == 64 {
		command += pkt("object-format=sha256\n")
	}
	req, err := c.request(uploadPack, strings.NewReader(command+"0001"+pkt("no-progress\n")+pkt("ofs-delta\n")+filter+pkt("want "+id+"\n")+pkt("done\n")+flush))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Git-Protocol", "version=2")
	resp, err := c.send(req)
	if err != nil {
		return nil, err
	}
	objects, err := packfileOf(resp.Body)
	if err != nil {
		resp.Body.Close()
	}
	return objects, err
}
