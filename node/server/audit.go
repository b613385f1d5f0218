package server

import (
	"bufio"
	"encoding/json"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// audit writes the rows that the query selects, oldest first, one a line. The whole trail ends with its seal.
func (s *Server) audit(c *call) error {
	filter := policy.AuditFilter{Actor: c.text("actor"), Action: c.text("action"), Target: c.text("target"), Since: c.time("since"), Until: c.time("until")}
	last := c.number("last")
	if c.bad != nil {
		return c.bad
	}
	if last > api.MaxListLimit {
		return policy.Refuse(policy.TooLarge, "the last %d rows are more than the limit of %d", last, api.MaxListLimit).Hint("cloopd audit export gives them all")
	}
	state, at, err := s.Replica.State(c.Context())
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(c.stream("application/x-ndjson"), 64<<10)
	out := json.NewEncoder(buffer)
	switch {
	case last > 0:
		err = writeLast(state, filter, int(last), out)
	case filter != policy.AuditFilter{}:
		err = state.Audit(filter, false, func(row *policy.AuditRow) (bool, error) { return true, out.Encode(row) })
	default:
		err = s.writeSealed(state, at.Audit, buffer)
	}
	if err != nil {
		return err
	}
	return buffer.Flush()
}

func writeLast(state *consensus.State, filter policy.AuditFilter, n int, out *json.Encoder) error {
	var rows []*policy.AuditRow
	err := state.Audit(filter, true, func(row *policy.AuditRow) (bool, error) {
		rows = append(rows, row)
		return len(rows) < n, nil
	})
	for _, row := range slices.Backward(rows) {
		if err == nil {
			err = out.Encode(row)
		}
	}
	return err
}

// writeSealed closes this node's rows with the leader's head, so a row that was changed on this disk shows.
func (s *Server) writeSealed(state *consensus.State, head policy.AuditHead, out *bufio.Writer) error {
	own, _ := state.Position()
	head.Trimmed = max(head.Trimmed, own.Audit.Trimmed)
	seal, err := s.Mesh.Keys().Sign(state.Roster().Keys, policy.KindAuditHead, head)
	if err != nil {
		return err
	}
	err = state.AuditText(head.Last, func(row []byte) error {
		_, _ = out.Write(row) // the next write fails too
		return out.WriteByte('\n')
	})
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(api.AuditRecord{Seal: seal})
}
