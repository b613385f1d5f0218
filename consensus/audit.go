package consensus

import (
	"bytes"
	"encoding/json"
	"slices"
	"sort"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Audit visits the rows that the filter selects, oldest or newest first, until visit returns false.
func (s *State) Audit(f policy.AuditFilter, newestFirst bool, visit func(*policy.AuditRow) (bool, error)) (err error) {
	sp, from := span{bucket: bucketAudit, backward: newestFirst, only: mayMatch(f)}, uint64(0)
	if newestFirst && !f.Until.IsZero() {
		from, err = s.lastRowBefore(f.Until)
		sp.after = seqKey(from + 1)
	} else if !newestFirst && !f.Since.IsZero() {
		from, err = s.lastRowBefore(f.Since)
		sp.after = seqKey(from)
	}
	if err != nil {
		return err
	}
	return scan(&s.store, sp, func(_ string, row *policy.AuditRow) (bool, error) {
		if f.Match(row) {
			return visit(row)
		}
		if newestFirst {
			return !row.Time.Before(f.Since), nil
		}
		return f.Until.IsZero() || row.Time.Before(f.Until), nil
	})
}

// lastRowBefore returns the number of the last row that is older than t or trimmed. Mesh time never runs backwards.
func (s *State) lastRowBefore(t time.Time) (seq uint64, err error) {
	at, _ := s.Position()
	older := sort.Search(int(at.Audit.Last-at.Audit.Trimmed), func(i int) bool {
		row, failure := s.AuditRow(at.Audit.Trimmed + 1 + uint64(i))
		if failure != nil {
			err = failure
		}
		return row != nil && !row.Time.Before(t)
	})
	return at.Audit.Trimmed + uint64(older), err
}

// mayMatch tells from a row's text whether it is worth decoding: each field must begin as the filter's does.
func mayMatch(f policy.AuditFilter) func(record []byte) bool {
	var starts [][]byte
	for field, want := range map[string]string{"actor": f.Actor, "action": f.Action, "target": f.Target} {
		if text, _ := json.Marshal(map[string]string{field: want}); want != "" { // a string always encodes
			starts = append(starts, bytes.TrimSuffix(text[len(`{"`):], []byte(`"}`)))
		}
	}
	return func(record []byte) bool {
		return !slices.ContainsFunc(starts, func(start []byte) bool { return !bytes.Contains(record, start) })
	}
}

// AuditText visits each row up to the given one as it is stored, oldest first.
func (s *State) AuditText(last uint64, visit func(row []byte) error) error {
	return scan(&s.store, span{bucket: bucketAudit}, func(name string, row *json.RawMessage) (bool, error) {
		return name != seqKey(last), visit(*row)
	})
}

// AuditRow returns one row, or nil if it has been trimmed.
func (s *State) AuditRow(seq uint64) (*policy.AuditRow, error) {
	return get[policy.AuditRow](&s.store, bucketAudit, seqKey(seq))
}
