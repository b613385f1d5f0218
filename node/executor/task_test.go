package executor

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy/leak"
)

func FuzzParseReport(f *testing.F) {
	f.Add([]byte(`{"status": "done", "summary": "hunter\u001b22 and hunter22", "tasks": [{"id": "a", "title": "hunter22", "after": ["hunter22"], "command": ["x"]}], "conflicts": ["f"]}`))
	secrets := leak.Compile([]leak.Value{{Name: "X", Bytes: []byte("hunter22")}}, false)
	f.Fuzz(func(t *testing.T, data []byte) {
		report, err := parseReport(data, secrets.Redact)
		if text, _ := json.Marshal(report); err == nil && (report.Conflicts != nil || strings.Contains(string(text), "hunter22") || strings.ContainsRune(report.Summary, 0x1b)) {
			t.Errorf("got %s", text)
		}
	})
}
