package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const locateService = "transport.locate"

// locateRequest asks a member where another is.
type locateRequest struct {
	ID   ID   `json:"id"`
	Lane Lane `json:"lane,omitempty"`
}

type locateAnswer struct {
	Addrs  []string `json:"addrs,omitempty"`
	Relays bool     `json:"relays,omitempty"` // it has a link over which it can relay
}

// callback tells a node that a peer cannot reach it, so that it dials instead. When both are behind NAT, the two
// ends' knocks open a way between them.
type callback struct {
	ID    ID       `json:"id"`
	Lane  Lane     `json:"lane,omitempty"`
	Addrs []string `json:"addrs,omitempty"`
}

// consult asks a few connected members where the peer is, has them pass on a callback, and relays through the first
// that can if nothing better turns up.
func (f *finder) consult(o outlook) {
	e, id := f.e, f.p.id
	if l := e.current(id, Control); l != nil {
		e.mu.Lock()
		outside := tidyAddrs(e.outside[:])
		e.mu.Unlock()
		l.tell(note{Callback: &callback{ID: e.id, Lane: f.lane, Addrs: outside}})
	}
	asked := slices.DeleteFunc(e.neighbours(), func(l *link) bool { return l.id == id || l.path == pathRelay })
	if len(asked) > 3 {
		asked = append(asked[:2], asked[len(asked)-1]) // two anchors, and somebody else if there is anybody
	}
	if len(asked) > 0 && o.beat == pathRelay {
		e.askOutside(asked[0].id) // for the next callback
	}
	var (
		calls sync.WaitGroup
		relay sync.Once
	)
	defer calls.Wait()
	for _, l := range asked {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(f.ctx, time.Second+8*l.rtt())
			defer cancel()
			found, err := Call[locateRequest, locateAnswer](ctx, e, l.id, locateService, locateRequest{ID: id, Lane: f.lane})
			if err != nil {
				return
			}
			e.mu.Lock()
			f.p.hint(found.Addrs)
			e.mu.Unlock()
			if found.Relays && o.beat == pathNone {
				relay.Do(func() { f.overRelay(l.id, headStart(max(o.rtt, l.rtt()))) })
			}
		})
	}
}

func (e *Endpoint) locate(_ context.Context, from ID, req locateRequest) (locateAnswer, error) {
	if !req.Lane.valid() {
		return locateAnswer{}, errors.New("no such lane")
	}
	l := e.current(req.ID, Control)
	if l != nil {
		l.expect()
		l.tell(note{Callback: &callback{ID: from, Lane: req.Lane, Addrs: e.book.lookup(from)}})
	}
	return locateAnswer{Addrs: e.book.lookup(req.ID), Relays: l != nil && l.path != pathRelay}, nil
}

// callBack acts only for a peer that is already known, which bounds what a member can set in motion. The caller
// holds e.mu.
func (e *Endpoint) callBack(c callback) {
	if p := e.peers[c.ID]; p != nil && p != e.self && c.Lane.valid() {
		p.hint(c.Addrs)
		if l := p.best(c.Lane); l != nil {
			l.send(ping()) // the peer may know better that it is broken
		}
		e.ask(p, c.Lane, callbackWindow)
	}
}
