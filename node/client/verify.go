package client

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// Verified is what Verify found to be sound.
type Verified struct {
	// Mesh is the fingerprint of the key that signed it.
	Mesh string `json:"mesh"`
	// First and Last are the rows that it covers.
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	// Run is set for a receipt.
	Run string `json:"run,omitempty"`
}

// maxRecord bounds one row or receipt, whose command line may be a megabyte before it is escaped.
const maxRecord = 16 << 20

// Verify checks an export of the audit trail, or a receipt. It needs no node. Whoever rewrites
// one can sign it anew, so the caller must compare Mesh with the mesh that it trusts.
func Verify(r io.Reader) (*Verified, error) {
	limited := &io.LimitedReader{R: r}
	decoder := json.NewDecoder(limited)
	decoder.DisallowUnknownFields()
	var check policy.AuditCheck
	var verified *Verified
	for n := 1; ; n++ {
		var record struct {
			api.AuditRecord
			*policy.Signed
		}
		limited.N = maxRecord
		err := decoder.Decode(&record)
		switch {
		case errors.Is(err, io.EOF) && limited.N > 0 && verified != nil:
			return verified, nil
		case errors.Is(err, io.EOF) && limited.N > 0:
			return nil, policy.Refuse(policy.Invalid, "the audit trail does not end in the mesh's seal: it was cut short, or exported with a filter")
		case errors.Is(err, ErrDisconnected):
		case err != nil:
			err = policy.Refuse(policy.Invalid, "record %d is neither an audit row nor a receipt: %s", n, policy.Note(err.Error()))
		case verified != nil:
			err = policy.Refuse(policy.Invalid, "record %d follows the signature: it was added or moved", n)
		case record.AuditRow != nil && record.Seal == nil && record.Signed == nil:
			err = check.Next(*record.AuditRow)
		case record.AuditRow == nil && record.Seal != nil && record.Signed == nil:
			verified, err = verifySeal(&check, record.Seal)
		case record.AuditRow == nil && record.Signed != nil && n == 1:
			verified, err = verifyReceipt(record.Signed)
		default:
			err = policy.Refuse(policy.Invalid, "record %d is neither an audit row nor a receipt", n)
		}
		if err != nil {
			return nil, err
		}
	}
}

func verifySeal(check *policy.AuditCheck, seal *policy.Signed) (*Verified, error) {
	var head policy.AuditHead
	if err := seal.Open(seal.Key, policy.KindAuditHead, &head); err != nil {
		return nil, err
	}
	return &Verified{Mesh: policy.Fingerprint(seal.Key), First: head.Trimmed + 1, Last: head.Last}, check.End(head)
}

func verifyReceipt(signed *policy.Signed) (*Verified, error) {
	var receipt policy.Receipt
	if err := signed.Open(signed.Key, policy.KindReceipt, &receipt); err != nil {
		return nil, err
	}
	row := receipt.Row.Seq
	return &Verified{policy.Fingerprint(signed.Key), row, row, policy.Note(receipt.Run)}, new(policy.AuditCheck).Next(receipt.Row)
}
