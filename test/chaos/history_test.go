//go:build linux

package chaos

import (
	"math"
	"sync"

	"github.com/anishathalye/porcupine"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

type opKind string

const (
	opSubmit opKind = "submit"
	opStop   opKind = "stop"
	opRead   opKind = "read"
)

// history is what the API said of one run. An operation's input is its opKind, and its output a view.
type history struct {
	mu         sync.Mutex
	operations []porcupine.Operation
	// open has the place in operations of each kind's earliest write with an unknown outcome.
	// Writes are idempotent and an open one may take effect at any time, so it stands for the later ones.
	open map[opKind]int
	// seen has every answer, the stale ones too.
	seen []*api.Run
}

func (h *history) observe(run *api.Run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seen = append(h.seen, run)
}

// record makes a request. A write's answer describes the run, so it counts as a read as well.
func (h *history) record(kind opKind, request func() (*api.Run, error)) (*api.Run, error) {
	call := int64(host.Uptime())
	run, err := request()
	op := porcupine.Operation{Input: kind, Call: call, Return: int64(host.Uptime()), Output: view{}}
	if err == nil {
		h.observe(run)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil:
		if kind != opRead {
			op.Output = view{id: run.ID}
			h.operations = append(h.operations, op)
		}
		if !run.Stale {
			op.Input, op.Output = opRead, viewOf(run)
			h.operations = append(h.operations, op)
		}
	case kind != opRead:
		h.leaveOpen(op)
	case policy.Refused(err, policy.NotFound):
		h.operations = append(h.operations, op)
	}
	return run, err
}

func (h *history) leaveOpen(op porcupine.Operation) {
	kind := op.Input.(opKind)
	if i, ok := h.open[kind]; ok {
		h.operations[i].Call = min(h.operations[i].Call, op.Call)
		return
	}
	if h.open == nil {
		h.open = map[opKind]int{}
	}
	h.open[kind], op.Return = len(h.operations), math.MaxInt64
	h.operations = append(h.operations, op)
}
