package gitproxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

const (
	lfsType       = "application/vnd.git-lfs+json"
	lfsBatchPath  = "info/lfs/objects/batch"
	maxLFSObjects = 1000
)

// lfsBatch is a request or an answer of the LFS batch API.
type lfsBatch struct {
	Operation string      `json:"operation,omitempty"`
	Objects   []lfsObject `json:"objects"`
}

type lfsObject struct {
	OID           string               `json:"oid"`
	Size          int64                `json:"size"`
	Authenticated bool                 `json:"authenticated,omitempty"`
	Actions       map[string]lfsAction `json:"actions,omitempty"`
	Error         *lfsError            `json:"error,omitempty"`
}

func (o lfsObject) valid() bool { return len(o.OID) == 64 && policy.IsObjectID(o.OID) && o.Size >= 0 }

// lfsAction is a link. The forge's own may hold credentials, so they never reach a workload.
type lfsAction struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header,omitempty"`
}

type lfsError struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"message"`
}

func (c *call) answerLFS(status int, answer any) {
	c.w.Header().Set("Content-Type", lfsType)
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(answer) // nobody else could be told
}

func (c *call) failLFS(r *policy.Refusal) {
	c.drain()
	c.answerLFS(loan.Status(r), lfsError{Message: loan.Lines(r)})
}

// serveLFS serves the batch API, and objects/OID/SIZE, which is where its answers point.
func (c *call) serveLFS(path string) error {
	c.decision.Action = "git.lfs"
	oid, size, _ := strings.Cut(strings.TrimPrefix(path, "objects/"), "/")
	object := lfsObject{OID: oid, Size: -1}
	if n, err := strconv.ParseInt(size, 10, 64); err == nil {
		object.Size = n
	}
	switch method := c.r.Method; {
	case method == http.MethodPost && path == "objects/batch":
		return c.batch()
	case method == http.MethodGet && object.valid():
		return c.download(object)
	case method == http.MethodPut && object.valid():
		return c.upload(object)
	case path == "locks/verify":
		// git-lfs asks this before every push, and takes a 404 to mean that there are no locks.
		c.recorded = true
	}
	return policy.Refuse(policy.NotFound, "the git proxy serves LFS objects, and not locks")
}

func (c *call) batch() error {
	data, err := c.readBody(policy.MiB)
	if err != nil {
		return err
	}
	var asked lfsBatch
	sound := json.Unmarshal(data, &asked) == nil && len(asked.Objects) <= maxLFSObjects
	for i, o := range asked.Objects {
		asked.Objects[i], sound = lfsObject{OID: o.OID, Size: o.Size}, sound && o.valid()
	}
	if !sound || asked.Operation != "download" && asked.Operation != "upload" {
		return policy.Refuse(policy.Invalid, "an LFS batch is a download or an upload of at most %d objects, each with a SHA-256 and a size", maxLFSObjects)
	}
	c.decision.Detail = fmt.Sprintf("ask to %s %d objects", asked.Operation, len(asked.Objects))
	if asked.Operation == "upload" {
		err = c.mayWrite(nil)
	} else if err = c.mayRead(); err != nil {
		return c.sendAway(err, true, lfsBatchPath)
	}
	if err != nil {
		return err
	}
	objects, err := c.askBatch(asked)
	if err != nil {
		return err
	}
	tame := c.tame()
	for i, o := range objects {
		objects[i].Actions, objects[i].Authenticated = nil, true
		if o.Error != nil {
			o.Error.Message = tame(o.Error.Message)
		} else if _, ok := o.Actions[asked.Operation]; ok {
			href := fmt.Sprintf("http://%s%s/%s.git/info/lfs/objects/%s/%d", c.r.Host, loan.GitPrefix, c.repo, o.OID, o.Size)
			objects[i].Actions = map[string]lfsAction{asked.Operation: {Href: href}}
		}
	}
	c.allow()
	c.answerLFS(http.StatusOK, lfsBatch{Objects: objects})
	return nil
}

func (c *call) askBatch(asked lfsBatch) ([]lfsObject, error) {
	resp, err := c.postLFS(lfsAction{Href: c.forgeURL(lfsBatchPath)}, asked)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var answer lfsBatch
	if json.NewDecoder(io.LimitReader(resp.Body, int64(16*policy.MiB))).Decode(&answer) != nil {
		return nil, policy.Refuse(policy.Unavailable, "the forge's answer for %s is not an LFS batch", c.repo)
	}
	return answer.Objects, nil
}

// actions asks the forge again about one object, so that no node has to remember its links.
func (c *call) actions(operation string, o lfsObject) (map[string]lfsAction, error) {
	objects, err := c.askBatch(lfsBatch{Operation: operation, Objects: []lfsObject{o}})
	switch {
	case err != nil:
		return nil, err
	case len(objects) != 1:
		return nil, policy.Refuse(policy.Unavailable, "the forge did not answer for LFS object %.12s", o.OID)
	case objects[0].Error != nil:
		return nil, policy.Refuse(policy.NotFound, "the forge refuses LFS object %.12s: %s", o.OID, objects[0].Error.Message)
	}
	return objects[0].Actions, nil
}

// follow returns the request for one of the forge's links. Only the repository's own LFS paths get the credential.
func (c *call) follow(method string, action lfsAction, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(c.ctx, method, action.Href, body)
	if err != nil || req.URL.Scheme != "https" {
		return nil, policy.Refuse(policy.Unavailable, "the forge gave no https link for an LFS object of %s", c.repo)
	}
	req.Header.Set("User-Agent", "git-lfs/cloopd")
	if strings.HasPrefix(strings.ToLower(action.Href), strings.ToLower(c.forgeURL("info/lfs/"))) {
		req.Header.Set("Authorization", c.basicAuth())
	}
	for name, value := range action.Header {
		req.Header.Set(name, value)
	}
	return req, nil
}

func (c *call) postLFS(action lfsAction, message any) (*http.Response, error) {
	data, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	req, err := c.follow(http.MethodPost, action, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", lfsType)
	req.Header.Set("Content-Type", lfsType)
	return c.send(req)
}

func (c *call) download(o lfsObject) error {
	c.decision.Detail = "download " + o.OID
	if err := c.mayRead(); err != nil {
		return err
	}
	actions, err := c.actions("download", o)
	if err != nil {
		return err
	}
	resp, err := c.get(actions["download"])
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	c.allow()
	c.relay(resp.Header, resp.Body)
	return nil
}

// get follows a link, and one redirect to an object store, which gets none of the link's headers.
func (c *call) get(action lfsAction) (*http.Response, error) {
	req, err := c.follow(http.MethodGet, action, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.roundTrip(req)
	if err != nil {
		return nil, err
	}
	store, err := resp.Location()
	if err != nil || resp.StatusCode/100 != 3 {
		return c.accept(resp)
	}
	resp.Body.Close()
	if req, err = c.follow(http.MethodGet, lfsAction{Href: store.String()}, nil); err != nil {
		return nil, err
	}
	return c.send(req)
}

// upload scans an object on its way, and holds back its end until the commit.
func (c *call) upload(o lfsObject) error {
	c.decision.Action, c.decision.Detail = "git.push", fmt.Sprintf("LFS object %s; scan: %s", o.OID, c.loan.ScanMode())
	if o.Size == 0 {
		return policy.Refuse(policy.Invalid, "an empty file needs no LFS object")
	}
	if err := c.mayWrite(nil); err != nil {
		return err
	}
	actions, err := c.actions("upload", o)
	if _, wanted := actions["upload"]; err != nil {
		return err
	} else if !wanted { // it has come from elsewhere since the batch
		c.allow()
		c.drain()
		return nil
	}
	store, err := c.startWrite(func(body io.Reader) (*http.Request, error) {
		req, err := c.follow(http.MethodPut, actions["upload"], body)
		if err == nil {
			req.ContentLength = o.Size
			req.Header.Set("Content-Type", cmp.Or(req.Header.Get("Content-Type"), "application/octet-stream"))
		}
		return req, err
	})
	if err != nil {
		return err
	}
	scanner, buffer := c.matcher().Scanner(), make([]byte, 64<<10)
	var chunk []byte
	for left := o.Size; left > 0; left -= int64(len(chunk)) {
		if len(chunk) > 0 {
			if _, err := store.Write(chunk); err != nil {
				return err
			}
		}
		chunk = buffer[:min(left, int64(len(buffer)))]
		if _, err := io.ReadFull(c.r.Body, chunk); err != nil {
			return policy.Refuse(policy.Invalid, "LFS object %.12s ends before its size: %v", o.OID, err)
		}
		_, _ = scanner.Write(chunk) // it never fails
		if name, found := scanner.Found(); found {
			return leaked(name, fmt.Sprintf("LFS object %.12s", o.OID)).Hint("git lfs ls-files --all names its file; rewrite the commits that hold it")
		}
	}
	if err := c.finishWrite(store, chunk); err != nil {
		return err
	}
	if verify, ok := actions["verify"]; ok {
		resp, err := c.postLFS(verify, o)
		if err != nil {
			return err
		}
		resp.Body.Close()
	}
	return nil
}
