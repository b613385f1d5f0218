package policy

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func checkChain(rows []AuditRow, head AuditHead) error {
	var check AuditCheck
	for _, row := range rows {
		if err := check.Next(row); err != nil {
			return err
		}
	}
	return check.End(head)
}

func TestEveryTamperingShows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var head AuditHead
		var rows []AuditRow
		for i := range rapid.IntRange(5, 12).Draw(t, "rows") {
			rows = append(rows, head.Append(AuditRow{Time: time.Unix(int64(i), 0).UTC(), Actor: rapid.String().Draw(t, "actor"), Detail: map[string]string{}}))
		}
		head.Trimmed = rapid.Uint64Range(0, 3).Draw(t, "trimmed")
		data, err := json.Marshal(rows[head.Trimmed:])
		if rows = nil; cmp.Or(err, json.Unmarshal(data, &rows)) != nil || checkChain(rows, head) != nil {
			t.Fatalf("a sound export is refused: %s", data)
		}
		i := rapid.IntRange(0, len(rows)-1).Draw(t, "row")
		switch next := (i + 1) % len(rows); oneOf(t, "how", "edit", "rehash", "rechain", "drop", "swap", "repeat") {
		case "edit":
			rows[i].Detail = map[string]string{"k": "v"}
		case "rehash":
			rows[i].Actor += "x"
			rows[i].Hash = rows[i].digest()
		case "rechain":
			rows[i].Target = "x"
			for forged := (AuditHead{Last: rows[i].Seq - 1, Hash: rows[i].Prev}); i < len(rows); i++ {
				rows[i] = forged.Append(rows[i])
			}
		case "drop":
			rows = slices.Delete(rows, i, i+1)
		case "swap":
			rows[i], rows[next] = rows[next], rows[i]
		case "repeat":
			rows = slices.Insert(rows, i, rows[i])
		}
		if err := checkChain(rows, head); !Refused(err, Invalid) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAuditFilter(t *testing.T) {
	at := time.Unix(100, 0)
	run, node := &AuditRow{Time: at, Actor: "ana@lab", Action: "run.finish", Target: "abc-2"}, &AuditRow{Action: "node.join", Target: "abc-2"}
	for filter, want := range map[AuditFilter]bool{
		{}: true, {Actor: "ana"}: true, {Actor: "an"}: false, {Action: "run"}: true, {Action: "run.fin"}: false,
		{Target: "abc"}: true, {Target: "abc-1"}: false, {Since: at}: true, {Since: at.Add(1)}: false, {Until: at}: false, {Until: at.Add(1)}: true,
	} {
		if filter.Match(run) != want {
			t.Errorf("%+v: want %v", filter, want)
		}
	}
	if (AuditFilter{Target: "abc"}).Match(node) {
		t.Error("a node's name was taken for a group")
	}
}

func TestSignature(t *testing.T) {
	key, stranger := ed25519.NewKeyFromSeed(make([]byte, 32)), ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	signed, err := Sign(key, KindReceipt, []string{"a < b"})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	reformatted := *signed
	reformatted.Body = []byte("[\n  \"a < b\"\n]")
	if err := reformatted.Open(signed.Key, KindReceipt, &got); err != nil || got[0] != "a < b" {
		t.Errorf("a reformatted document gave %q, %v", got, err)
	}
	edited, relabelled := *signed, *signed
	edited.Body, relabelled.Kind = []byte(`["a > b"]`), KindRoster
	forged, _ := Sign(stranger, KindReceipt, got)
	for name, err := range map[string]error{
		"edited":     edited.Open(signed.Key, KindReceipt, &got),
		"relabelled": relabelled.Open(signed.Key, KindRoster, &got),
		"wrong kind": signed.Open(signed.Key, KindRoster, &got),
		"stranger":   forged.Open(signed.Key, KindReceipt, &got),
		"short key":  signed.Open(signed.Key[:5], KindReceipt, &got),
	} {
		if !Refused(err, Forbidden) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
