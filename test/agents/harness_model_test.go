//go:build linux

package agents

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

const (
	modelKey = "sk-planted-0123456789"
	// The script: have the agent run edit, and once it shows what that printed, give the answer.
	scriptedEdit, scriptedProof, scriptedAnswer = `echo "by the agent" >>numbers && echo proof-$((6*7))`, "proof-42", "I added a line.\nTASK_DONE"
)

// scriptedModel is a mock of the three vendors' APIs.
type scriptedModel struct {
	// host is where it listens, and ca the file of its certificate.
	host, ca string

	mu     sync.Mutex
	bodies strings.Builder
}

func newScriptedModel(t *testing.T) *scriptedModel {
	m := &scriptedModel{ca: filepath.Join(rig.TempDir(t), "ca.pem")}
	server := httptest.NewTLSServer(m)
	t.Cleanup(server.Close)
	m.host = server.Listener.Addr().String()
	rig.Check(t, os.WriteFile(m.ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	return m
}

// heard returns the requests since the last call.
func (m *scriptedModel) heard() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.bodies.Reset()
	return m.bodies.String()
}

func quoted(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	body := string(raw)
	m.mu.Lock()
	m.bodies.WriteString(r.URL.Path + " " + body + "\n")
	m.mu.Unlock()
	if !strings.Contains(r.Header.Get("X-Api-Key")+r.Header.Get("Authorization")+r.Header.Get("X-Goog-Api-Key"), modelKey) {
		http.Error(w, "no key", http.StatusUnauthorized)
		return
	}
	tool := ""
	for _, name := range []string{"Bash", "bash", "exec_command", "exec", "run_shell_command"} {
		if strings.Contains(body, `"name":"`+name+`"`) && !strings.Contains(body, scriptedProof) {
			tool = name
		}
	}
	arguments := quoted(map[string]string{"command": scriptedEdit, "description": "Add a line"})
	event := func(kind, rest string) { fmt.Fprintf(w, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, rest) }
	w.Header().Set("Content-Type", "text/event-stream")
	switch path := r.URL.Path; {
	case path == "/v1/messages":
		block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":`+quoted(scriptedAnswer)+`}`, "end_turn"
		if tool != "" {
			block, delta, stop = `{"type":"tool_use","id":"toolu_1","name":"`+tool+`","input":{}}`, `{"type":"input_json_delta","partial_json":`+quoted(arguments)+`}`, "tool_use"
		}
		event("message_start", `,"message":{"id":"msg_`+stop+`","type":"message","role":"assistant","model":"mock","content":[],"usage":{"input_tokens":100,"output_tokens":1}}`)
		event("content_block_start", `,"index":0,"content_block":`+block)
		event("content_block_delta", `,"index":0,"delta":`+delta)
		event("content_block_stop", `,"index":0`)
		event("message_delta", `,"delta":{"stop_reason":"`+stop+`"},"usage":{"output_tokens":10}`)
		event("message_stop", "")
	case path == "/v1/responses":
		item := `{"type":"message","id":"msg_1","role":"assistant","content":[{"type":"output_text","text":` + quoted(scriptedAnswer) + `}]}`
		if tool == "exec" { // the newer models call tools from JavaScript
			item = `{"type":"custom_tool_call","call_id":"call_1","name":"exec","input":` + quoted("text(await tools.exec_command({cmd: "+quoted(scriptedEdit)+"}))") + `}`
		} else if tool != "" {
			item = `{"type":"function_call","call_id":"call_1","name":"` + tool + `","arguments":` + quoted(quoted(map[string]string{"cmd": scriptedEdit})) + `}`
		}
		event("response.created", `,"response":{"id":"resp_1"}`)
		event("response.output_item.done", `,"item":`+item)
		event("response.completed", `,"response":{"id":"resp_1","usage":{"input_tokens":100,"output_tokens":10,"total_tokens":110}}`)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		part := `{"text":` + quoted(scriptedAnswer) + `}`
		if tool != "" {
			part = `{"functionCall":{"name":"` + tool + `","args":` + arguments + `}}`
		}
		fmt.Fprintf(w, `data: {"candidates":[{"content":{"role":"model","parts":[%s]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":100,"candidatesTokenCount":10}}`+"\n\n", part)
	default:
		http.NotFound(w, r)
	}
}
