package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A node looks for another process with its key when it starts, and then briefly now and again.
const (
	twinWindow   = 10 * time.Second
	twinInterval = time.Minute
)

// lookForTwin tries the addresses at which this node's key has been before. The caller holds e.mu.
func (e *Endpoint) lookForTwin(addrs []string, window time.Duration) {
	e.self.hint(addrs)
	e.ask(e.self, Control, window)
}

// faceTwin settles a link that has this node's own key. Each process decides only whether to stop itself, the one
// that was dialled first, so that two estimates of who is older cannot stop both.
func (e *Endpoint) faceTwin(l *link) error {
	switch {
	case l.boot == e.boot:
		return errors.New("this process dialled itself")
	case yields(time.Since(e.began), l.began.Sub(e.began), l.rtt(), e.boot < l.boot):
		offer(e.fatal, ErrCloned)
	case !l.dialled && e.greet(l) == nil:
		_, _ = io.Copy(io.Discard, l.notes) // until the twin has read it and hung up
	}
	return ErrCloned
}

// yields reports whether a process must stop for its twin, given how much older than the twin it seems. Delay makes
// the twin seem younger, so a negative lead is proof. A lead within the delay is a tie; if a few seconds of meetings
// have not settled it, the lot does.
func yields(uptime, lead, rtt time.Duration, losesLot bool) bool {
	return lead < 0 || losesLot && lead < headStart(rtt) && uptime > twinWindow/2
}

// arbitrate decides between a new link and those of another process with the same key. Only two processes that both
// answer, after both have greeted, are clones; then the younger is turned away. An old one that does not answer has
// been restarted or moved. If it was merely slow, it dials again and wins then.
func (e *Endpoint) arbitrate(ctx context.Context, l *link, addrs []string) error {
	e.mu.Lock()
	p := e.peer(l.id)
	rival := p.best(Control)
	if rival == nil && len(p.links) > 0 && p.links[0].health != mute {
		rival = p.links[0]
	}
	e.mu.Unlock()
	if rival == nil || rival.boot == l.boot || l.sameSocket(rival) {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, headStart(rival.rtt())+rival.rtt())
	defer cancel()
	switch {
	case !rival.answers(brief):
		return nil
	case !l.answers(ctx):
		return errors.New("the newcomer has gone silent")
	}
	e.log.Warn("two running nodes have the same key; turning the younger away", "peer", l.id)
	if l.began.After(rival.began) {
		_ = l.conn.CloseWithError(closeCloned, cloneReason(e.book.lookup(l.id)))
		return ErrCloned
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.dismiss(p, closeCloned, cloneReason(addrs))
	e.review(p)
	return nil
}

// cloneReason tells a clone where the original is, so that it can check the word of a node that is no anchor.
func cloneReason(addrs []string) string {
	addrs = slices.DeleteFunc(tidyAddrs(addrs), func(addr string) bool { return len(addr) > 100 }) // to fit one packet
	return strings.Join(addrs, " ")
}

// sameSocket reports whether both links come from one UDP address, which two processes cannot hold at once.
func (l *link) sameSocket(other *link) bool {
	return l.path == pathDirect && other.path == pathDirect && addrPort(l.conn.RemoteAddr()) == addrPort(other.conn.RemoteAddr())
}

// answers reports whether the peer's process replies to something sent from now on, before ctx ends.
func (l *link) answers(ctx context.Context) bool {
	nonce := rand.Uint64()
	echo := ping()
	echo[0] = datagramEcho
	binary.BigEndian.PutUint64(echo[1:], nonce)
	select {
	case l.echoing <- struct{}{}:
		defer func() { <-l.echoing }()
	case <-ctx.Done():
		return false
	}
	for {
		l.send(echo)
		select {
		case got := <-l.echoes:
			if got == nonce {
				return true
			}
		case <-time.After(checkInterval(l.rtt()) / 2):
		case <-l.conn.Context().Done():
			return false
		case <-ctx.Done():
			return false
		}
	}
}
