package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"
)

// AuditRow records one change to the mesh's state. Each row's hash covers the hash of the row before.
type AuditRow struct {
	Seq    uint64            `json:"seq"`
	Time   time.Time         `json:"time"`
	Actor  string            `json:"actor"`
	Action string            `json:"action"`
	Target string            `json:"target"`
	Detail map[string]string `json:"detail,omitempty"`
	Prev   string            `json:"prev"`
	Hash   string            `json:"hash,omitempty"`
}

// Digest returns the SHA-256 of v's JSON, in hex. V must be plain data.
func Digest(v any) string {
	h := sha256.New()
	if err := json.NewEncoder(h).Encode(v); err != nil {
		panic(err)
	}
	return hex.EncodeToString(h.Sum(nil))
}

func (r AuditRow) digest() string {
	r.Hash = ""
	return Digest(r)
}

// AuditHead describes the part of the chain that is kept.
type AuditHead struct {
	// Trimmed counts the oldest rows that retention has dropped.
	Trimmed uint64 `json:"trimmed"`
	Last    uint64 `json:"last"`
	Hash    string `json:"hash"` // of the last row
}

// Append numbers and hashes row as the next of the chain.
func (h *AuditHead) Append(row AuditRow) AuditRow {
	row.Seq, row.Prev = h.Last+1, h.Hash
	row.Hash = row.digest()
	h.Last, h.Hash = row.Seq, row.Hash
	return row
}

// AuditCheck verifies rows in the order they are read. The zero value is ready.
type AuditCheck struct {
	seen AuditHead
}

// Next refuses a row that was edited or does not follow the row before.
func (c *AuditCheck) Next(row AuditRow) error {
	switch {
	case row.Hash != row.digest() || row.Seq == 0:
		return Refuse(Invalid, "audit row %d was edited: its hash does not match its contents", row.Seq)
	case c.seen.Last == 0:
		c.seen.Trimmed = row.Seq - 1
	case row.Seq != c.seen.Last+1:
		return Refuse(Invalid, "audit row %d follows row %d: rows were dropped or reordered", row.Seq, c.seen.Last)
	case row.Prev != c.seen.Hash:
		return Refuse(Invalid, "audit row %d was replaced: row %d was chained to another", c.seen.Last, row.Seq)
	}
	c.seen.Last, c.seen.Hash = row.Seq, row.Hash
	return nil
}

// End refuses a chain that does not begin and end where head, which the mesh vouches for, says.
func (c *AuditCheck) End(head AuditHead) error {
	switch {
	case c.seen.Trimmed != head.Trimmed || c.seen.Last != head.Last:
		return Refuse(Invalid, "the audit trail should run from row %d to %d, and runs from %d to %d: rows were dropped or added",
			head.Trimmed+1, head.Last, c.seen.Trimmed+1, c.seen.Last)
	case c.seen.Hash != head.Hash:
		return Refuse(Invalid, "the audit trail was rewritten: it does not end in the hash that the mesh signed")
	}
	return nil
}

// AuditFilter selects rows. An empty field selects all.
type AuditFilter struct {
	Actor string
	// Action matches itself and what lies under it: "run" matches "run.finish".
	Action string
	// Target matches itself and, for a group, its runs.
	Target       string
	Since, Until time.Time
}

// Match reports whether the filter selects row.
func (f AuditFilter) Match(row *AuditRow) bool {
	within := func(have, want, separator string) bool {
		return want == "" || have == want || strings.HasPrefix(have, want+separator)
	}
	target := within(row.Target, f.Target, "-") && (row.Target == f.Target || f.Target == "" || strings.HasPrefix(row.Action, "run."))
	return within(row.Actor, f.Actor, "@") && within(row.Action, f.Action, ".") && target &&
		!row.Time.Before(f.Since) && (f.Until.IsZero() || row.Time.Before(f.Until))
}

// Receipt ties a finished run's input, node, policy and result to the audit chain.
type Receipt struct {
	Run         string `json:"run"`
	Item        string `json:"item,omitempty"`
	Caller      string `json:"caller"`
	InputCommit string `json:"input_commit,omitempty"`
	Spec        Spec   `json:"spec"`
	// SpecDigest stands in the run.submit row.
	SpecDigest string   `json:"spec_digest"`
	State      RunState `json:"state"`
	// Attempt is the last one, with its node, claim and outcome.
	Attempt *Attempt `json:"attempt,omitempty"`
	// Row is the row that ended the run. It carries the digest of the outcome.
	Row AuditRow `json:"row"`
}
