package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// attachWebSocket is attach for a browser: a message for each line, after one with the request.
// A page cannot read a failed handshake, so a refusal is a message too.
func (s *Server) attachWebSocket(c *call) error {
	if !strings.EqualFold(c.Header.Get("Upgrade"), "websocket") {
		return policy.Refuse(policy.Invalid, "this route is a WebSocket").Hint("GET /openapi.yaml")
	}
	ws, err := websocket.Accept(c.w, c.Request, &websocket.AcceptOptions{Subprotocols: []string{attach.Protocol}})
	if err != nil {
		return nil //nolint:nilerr // Accept has answered
	}
	ws.SetReadLimit(2 * attach.MaxData)
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	c.Request = c.WithContext(ctx)
	send := func(v any) error {
		message, _ := json.Marshal(v) // which no Output or Failure can fail
		return ws.Write(ctx, websocket.MessageText, message)
	}

	var req attach.Request
	soon, stop := context.WithTimeout(ctx, 10*time.Second)
	err = cmp.Or(readMessage(soon, ws, &req), req.Check())
	stop()
	if err == nil {
		// Reading begins at once, to notice a caller who hangs up while the run is queued.
		inputs, feed := io.Pipe()
		defer inputs.Close()
		reading.Go(func() {
			defer cancel()
			feed.CloseWithError(passInput(ctx, ws, attach.NewConn[attach.Input, struct{}](nil, feed)))
		})
		err = s.session(c, req, func(box *transport.Stream) error {
			reading.Go(func() { _, _ = io.Copy(box, inputs) }) // the output tells how the session ends
			return passOutput(attach.NewConn[struct{}, attach.Output](box, nil), send)
		})
	}
	if err != nil {
		_ = send(api.Failure{Error: policy.AsRefusal(err)}) // the caller may have hung up
	}
	_ = ws.Close(websocket.StatusNormalClosure, "")
	return nil
}

func readMessage(ctx context.Context, ws *websocket.Conn, v any) error {
	_, message, err := ws.Read(ctx)
	if err != nil {
		return err
	}
	return decodeJSON(bytes.NewReader(message), v)
}

func passInput(ctx context.Context, ws *websocket.Conn, box *attach.Conn[attach.Input, struct{}]) error {
	for {
		var in attach.Input
		err := readMessage(ctx, ws, &in)
		if err == nil && len(in.Data) > attach.MaxData {
			err = policy.Refuse(policy.TooLarge, "a message carries at most %s", policy.Size(attach.MaxData))
		}
		if err != nil {
			_ = ws.Close(websocket.StatusPolicyViolation, "not an input message of at most 32 KiB") // or it is closed already
			return err
		}
		if err := box.Send(in); err != nil {
			return err
		}
	}
}

func passOutput(box *attach.Conn[struct{}, attach.Output], send func(any) error) error {
	for {
		out, err := box.Receive()
		if err != nil {
			return policy.Refuse(policy.Unavailable, "%v", attach.ErrCut)
		}
		if err := send(out); err != nil || out.Exit != nil {
			return err
		}
	}
}
