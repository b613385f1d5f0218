package client

import (
	"crypto/ed25519"
	"encoding/json"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// auditSamples returns the lines of an export of three rows, and a receipt for the last.
func auditSamples(t testing.TB) (export []string, receipt string) {
	line := func(v any) string {
		data, err := json.Marshal(v)
		if err != nil {
			t.Fatal(err)
		}
		return string(data) + "\n"
	}
	sign := func(kind string, v any) *policy.Signed {
		signed, err := policy.Sign(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), kind, v)
		if err != nil {
			t.Fatal(err)
		}
		return signed
	}
	var head policy.AuditHead
	var row policy.AuditRow
	for _, action := range []string{"run.submit", "run.claim", "run.finish"} {
		row = head.Append(policy.AuditRow{Actor: "ana", Action: action})
		export = append(export, line(row))
	}
	seal := api.AuditRecord{Seal: sign(policy.KindAuditHead, head)}
	return append(export, line(seal)), line(sign(policy.KindReceipt, policy.Receipt{Run: "r", Row: row}))
}

func TestVerify(t *testing.T) {
	rows, receipt := auditSamples(t)
	export := strings.Join(rows, "")
	for text, first := range map[string]uint64{export: 1, strings.ReplaceAll(export, "\n", "\r\n\r\n"): 1, receipt: 3} {
		if got, err := Verify(strings.NewReader(text)); err != nil || got.First != first || got.Last != 3 || got.Mesh == "" {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	for text, want := range map[string]string{
		"":                                       "cut short",
		rows[0] + rows[1] + rows[2]:              "cut short",
		strings.Replace(export, "ana", "bo", 1):  "row 1 was edited",
		rows[0] + rows[2] + rows[1] + rows[3]:    "dropped or reordered",
		rows[1] + rows[2] + rows[3]:              "dropped or added",
		rows[0] + rows[1] + rows[3]:              "dropped or added",
		export + rows[0]:                         "follows the signature",
		rows[0] + receipt:                        "record 2 is neither",
		`{"note": 1,` + export[1:]:               "record 1 is neither",
		strings.Replace(receipt, "ana", "bo", 1): "does not hold",
	} {
		if _, err := Verify(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

// Without the key, no input can be verified as anything but what was signed.
func FuzzVerify(f *testing.F) {
	rows, receipt := auditSamples(f)
	for _, text := range append(rows, strings.Join(rows, ""), receipt, "null", `{"seal": {}}`) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Verify(strings.NewReader(text))
		if err == nil && (got.Last != 3 || got.First != 1 && got.Run != "r") || err != nil && policy.AsRefusal(err).Code == policy.Internal {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}
