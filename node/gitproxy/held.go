package gitproxy

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// heldWrite is a request whose body is written bit by bit, and whose end waits for a commit.
type heldWrite struct {
	pipe *io.PipeWriter
	// stalled ends the call if the forge stops reading.
	stalled  *time.Timer
	answered chan struct{}
	resp     *http.Response
	err      error
}

func (h *heldWrite) Write(p []byte) (int, error) {
	h.stalled.Reset(replyTime)
	defer h.stalled.Stop()
	return h.pipe.Write(p)
}

// startWrite sends the request that build makes of a body. A write to it fails once the forge has said no.
func (c *call) startWrite(build func(body io.Reader) (*http.Request, error)) (*heldWrite, error) {
	body, w := io.Pipe()
	// The transport closes a body before it tells why, so it gets one that it cannot close.
	req, err := build(io.NopCloser(body))
	if err != nil {
		return nil, err
	}
	h := &heldWrite{pipe: w, answered: make(chan struct{})}
	h.stalled = time.AfterFunc(replyTime, func() { c.cancel(policy.Refuse(policy.Unavailable, "the forge has read nothing for %s", replyTime)) })
	h.stalled.Stop()
	stop := context.AfterFunc(c.ctx, func() { body.CloseWithError(context.Cause(c.ctx)) })
	go func() {
		defer close(h.answered)
		if h.resp, h.err = c.send(req); h.err != nil { //nolint:bodyclose // the cleanup does
			body.CloseWithError(h.err)
		}
	}()
	c.cleanups = append(c.cleanups, func() {
		stop()
		c.cancel(nil)
		w.CloseWithError(context.Canceled)
		if <-h.answered; h.err == nil {
			h.resp.Body.Close()
		}
	})
	return h, nil
}

// finishWrite commits the decision, and only then gives the forge the end of the body.
func (c *call) finishWrite(h *heldWrite, end []byte) error {
	if err := c.commit(); err != nil {
		return err
	}
	if _, err := h.Write(end); err != nil {
		return err
	}
	h.pipe.Close()
	<-h.answered
	return h.err
}
