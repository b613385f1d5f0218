package modelrelay

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/lender"
)

const key = "sk-test-0123456789abcdef"

type bed struct {
	*lender.Lender
	t *testing.T
}

func lend(t *testing.T, vendor, key string, models []string, api http.HandlerFunc) bed {
	server := httptest.NewTLSServer(api)
	t.Cleanup(server.Close)
	rl := New().(*relay)
	rl.upstream.(*http.Transport).TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	grant := policy.SecretGrant{Credential: policy.Credential{Kind: policy.SecretModel, Vendor: vendor, Host: server.Listener.Addr().String()}, Model: policy.ModelScope{Models: models}}
	return bed{lender.New(t, loan.ModelPrefix, rl, grant, []byte(key+"\n")), t}
}

func (b bed) open(call, body string) *http.Response {
	method, path, _ := strings.Cut(call, " ")
	req, _ := http.NewRequest(method, b.URL+"/model/lent"+path, strings.NewReader(body))
	for _, name := range []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Openai-Project", "X-Http-Method-Override", "Anthropic-Beta"} {
		req.Header.Set(name, "mine")
	}
	reply, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		b.t.Fatal(err)
	}
	return reply
}

func (b bed) call(call, body string) (int, string) {
	reply := b.open(call, body)
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text) + reply.Header.Get("Request-Id")
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

const chatReport = `{"choices":[],"usage":{"prompt_tokens":30,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":20}}}`

// replies each report 30 tokens in, of which 20 were cached, and 7 out.
var replies = []struct{ vendor, path, reply string }{
	{"anthropic", "/v1/messages", `{"content":[{"type":"tool_use","input":{"usage":{"input_tokens":999}}}],
		"usage":{"input_tokens":6,"cache_creation_input_tokens":4,"cache_read_input_tokens":20,"output_tokens":7}}`},
	{"anthropic", "/v1/messages?beta=true", "event: message_start\n" + events(`{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":20,"output_tokens":1}}}`,
		`{"type":"content_block_delta","delta":{"text":"\"usage\":{\"output_tokens\":999}}}\\"}}`, `{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":7}}`)},
	{"openai", "/v1/chat/completions", chatReport},
	{"openai", "/v1/responses", events(`{"type":"response.created","response":{"usage":null}}`,
		`{"type":"response.completed","response":{"usage":{"input_tokens":30,"input_tokens_details":{"cached_tokens":20},"output_tokens":7}}}`)},
	{"gemini", "/v1beta/models/m:streamGenerateContent?alt=sse", events(`{"usageMetadata":{"promptTokenCount":30}}`,
		`{"usageMetadata":{"promptTokenCount":30,"cachedContentTokenCount":20,"candidatesTokenCount":4,"thoughtsTokenCount":3}}`)},
	{"gemini", "/v1/models/m:streamGenerateContent", `[{"usageMetadata": {"promptTokenCount": 30}},
		{"usageMetadata" : {"cachedContentTokenCount": 20, "candidatesTokenCount": 7}}]`},
}

func TestRepliesPassUnchangedAndAreCounted(t *testing.T) {
	for _, c := range replies {
		b := lend(t, c.vendor, key, []string{"m"}, func(w http.ResponseWriter, r *http.Request) {
			if r.RequestURI == c.path {
				fmt.Fprint(w, c.reply)
			}
		})
		want := policy.Decision{Action: "model.call", Grant: "lent", Target: "m", Detail: "status 200", Tokens: policy.Tokens{Input: 30, Output: 7, Cached: 20}}
		if _, text := b.call("POST "+c.path, `{"model":"m"}`); text != c.reply || b.Last() != want {
			t.Errorf("%s gave %q, recorded as %+v", c.path, text, b.Last())
		}
	}
}

func TestAReplyWithNoReportIsEstimated(t *testing.T) {
	b := lend(t, "openai", key, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, events(`{"delta":"a"}`, `{"delta":"b"}`)) })
	b.call("POST /v1/responses", `{"model":"mmmmm"}`)
	if d := b.Last(); d.Tokens != (policy.Tokens{Input: 4, Output: 2}) || d.Detail != "status 200, tokens estimated" {
		t.Errorf("recorded as %+v", d)
	}
}

func TestOnlyTheRealKeyReachesTheVendor(t *testing.T) {
	for _, c := range [][3]string{
		{"anthropic", key, "map[Anthropic-Beta:[mine] X-Api-Key:[" + key + "]]"},
		{"anthropic", "sk-ant-oat01-x", "map[Anthropic-Beta:[mine,oauth-2025-04-20] Authorization:[Bearer sk-ant-oat01-x]]"},
		{"openai", key, "map[Anthropic-Beta:[mine] Authorization:[Bearer " + key + "]]"},
		{"gemini", key, "map[Anthropic-Beta:[mine] X-Goog-Api-Key:[" + key + "]]"},
	} {
		seen := make(chan string, 1)
		lend(t, c[0], c[1], nil, func(_ http.ResponseWriter, r *http.Request) {
			r.Header.Del("User-Agent")
			r.Header.Del("Accept-Encoding")
			seen <- fmt.Sprint(r.Header) + r.URL.RawQuery
		}).call("GET /v1/models?key=mine", "")
		if got := <-seen; got != c[2] {
			t.Errorf("%s got %s", c[0], got)
		}
	}
}

func TestRefusedRequestsNeverLeave(t *testing.T) {
	var reached atomic.Int32
	const ok = `{"model":"small-1"}`
	for vendor, cases := range map[string][][3]string{
		"anthropic": {
			{"POST /v1/files", ok, "only inference"}, {"POST /v1/messages/batches", ok, "only inference"}, {"GET /v1/models/../organizations/api_keys", "", "only inference"},
			{"POST /v1/messages", `{"model":"big"}`, "big"}, {"POST /v1/messages", `{"\u006dodel":"\u0062ig"}`, "big"},
			{"POST /v1/messages", `{"model":"big","model":"small-1"}`, "repeated"}, {"POST /v1/messages", `{"model":"small-1","Model":"big"}`, "oddly"},
			{"POST /v1/messages", `{"model\u0000":"big","model":"small-1"}`, "oddly"}, {"POST /v1/messages", ok + `{"model":"big"}`, "one JSON object"},
			{"POST /v1/messages", "\x1f\x8b" + ok, "not compressed"}, {"POST /v1/messages", `{"model":["small-1"]}`, "no model"},
			{"POST /v1/messages", `{"model":"small-1","tools":[{"type":"advisor","model":"big"}]}`, "big"},
			{"POST /v1/messages", `{"model":"small-1/../big"}`, "no model"},
		},
		"openai": {
			{"POST /v1/fine_tuning/jobs", ok, "only inference"}, {"DELETE /v1/models/small-1", "", "only inference"}, {"GET /v1/responses/resp_1", "", "only inference"},
			{"POST /v1/responses", `{"prompt":{"id":"p"}}`, "no model"}, {"POST /v1/responses", `{"model":"small-1","background":true}`, "background"},
			{"POST /v1/chat/completions", `{"model":"small-1","models":["big"]}`, "big"},
		},
		"gemini": {
			{"POST /upload/v1beta/files", ok, "only inference"}, {"POST /v1beta/models/small-1%2F..%2Fbig:generateContent", "{}", "only inference"},
			{"POST /v1beta/models/big:generateContent", ok, "big"}, {"POST /v1beta/models/small-1:batchEmbedContents", `{"requests":[{"model":"models/big"}]}`, "big"},
		},
	} {
		b := lend(t, vendor, key, []string{"small-*"}, func(http.ResponseWriter, *http.Request) { reached.Add(1) })
		for _, c := range cases {
			if status, text := b.call(c[0], c[1]); status/100 != 4 || !strings.Contains(text, c[2]) || b.Last().Refused == "" || reached.Load() > 0 {
				t.Fatalf("%s %s gave %d %s, recorded as %+v", c[0], c[1], status, text, b.Last())
			}
		}
	}
}

func TestTheKeyNeverComesBack(t *testing.T) {
	b := lend(t, "openai", key, nil, func(w http.ResponseWriter, r *http.Request) {
		var status int
		_, _ = fmt.Sscanf(r.URL.Path, "/v1/models/m%d", &status)
		w.Header().Set("Location", "/v1/models/m200")
		w.Header().Set("Request-Id", key)
		w.WriteHeader(status)
		fmt.Fprint(w, "bad key ", map[bool]string{false: key, true: key[:12] + "***"}[status == http.StatusUnauthorized])
	})
	for model, want := range map[string]string{"m200": "[redacted lent]", "m400": "[redacted lent]", "m401": "does not accept the secret lent", "m307": "does not follow"} {
		if _, text := b.call("GET /v1/models/"+model, ""); strings.Contains(text, key[:12]) || !strings.Contains(text, want) {
			t.Errorf("%s gave %s", model, text)
		}
	}
}

func TestAChatStreamIsCountedWithoutAChunkThatWasNotAskedFor(t *testing.T) {
	const word = `{"choices":[{"delta":{"content":"hi"}}],"usage":null}`
	b := lend(t, "openai", key, nil, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), `"stream_options":{"include_usage":true}`) {
			fmt.Fprint(w, events(word, chatReport, "[DONE]"))
		}
	})
	for options, want := range map[string]string{"null": events(word, "[DONE]"), `{"include_usage":true}`: events(word, chatReport, "[DONE]")} {
		if _, text := b.call("POST /v1/chat/completions", `{"model":"m","stream":true,"stream_options":`+options+"}"); text != want || b.Last().Tokens.Output != 7 {
			t.Errorf("with %s: %q, recorded as %+v", options, text, b.Last())
		}
	}
}

func TestAStreamArrivesAsItIsMadeAndIsCountedWhenCut(t *testing.T) {
	for _, revoked := range []bool{false, true} {
		b := lend(t, "anthropic", key, nil, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, events(`{"message":{"usage":{"input_tokens":30,"output_tokens":1}}}`, `{"delta":{}}`, `{"delta":{"text":"last"}}`))
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
		reply := b.open("POST /v1/messages", `{"model":"m"}`)
		lines := bufio.NewScanner(reply.Body)
		for lines.Scan() && !strings.Contains(lines.Text(), "last") {
			continue
		}
		if revoked {
			b.Revoke()
			if _, err := io.ReadAll(reply.Body); err == nil {
				t.Error("the cut stream looked whole")
			}
		}
		reply.Body.Close()
		for b.Last().Action == "" {
			time.Sleep(time.Millisecond)
		}
		if d := b.Last(); d.Tokens != (policy.Tokens{Input: 30, Output: 2}) || d.Detail != "status 200, tokens estimated, cut short" {
			t.Errorf("recorded as %+v", d)
		}
	}
}

func TestARunsCallsAreBounded(t *testing.T) {
	b := lend(t, "openai", key, nil, nil)
	post := func(length policy.Size) int {
		body, stall := io.Pipe()
		defer stall.Close()
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, b.URL+"/model/lent/v1/responses", body)
		req.ContentLength = int64(length)
		req.Header.Set("Expect", "100-continue")
		defer context.AfterFunc(t.Context(), func() { stall.Close() })()
		reply, err := http.DefaultTransport.RoundTrip(req)
		if err != nil {
			return 0
		}
		reply.Body.Close()
		return reply.StatusCode
	}
	if status := post(maxBody + 1); status != http.StatusRequestEntityTooLarge {
		t.Errorf("a large body got %d", status)
	}
	statuses := make(chan int, 5)
	for range cap(statuses) {
		go func() { statuses <- post(maxBody) }()
	}
	if status := <-statuses; status != http.StatusTooManyRequests {
		t.Errorf("one call too many got %d", status)
	}
}

func TestCheckValue(t *testing.T) {
	for value, ok := range map[string]bool{key + "\n": true, "": false, "KEY = x": false, `{"key":"x"}`: false, "a\nb": false} {
		if err := CheckValue(policy.Credential{}, []byte(value)); (err == nil) != ok {
			t.Errorf("%q: %v", value, err)
		}
	}
}

func FuzzVet(f *testing.F) {
	f.Add([]byte(`{"model":"small","stream":true,"tools":[{"model":"small"}],"stream_options":{"a":1},"models":["small"]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var lax struct{ Model string }
		if _, send, _, err := vet(body, endpoint{mute: true}, policy.ModelScope{Models: []string{"small"}}); err == nil && (json.Unmarshal(send, &lax) != nil || lax.Model != "small") {
			t.Fatalf("%s was let through as %s", body, send)
		}
	})
}

func FuzzMeter(f *testing.F) {
	for _, c := range replies {
		f.Add(c.reply)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		var whole, split meter
		_, _ = io.WriteString(&whole, reply)
		_, _ = io.Copy(io.Discard, dropReport(io.TeeReader(iotest.OneByteReader(strings.NewReader(reply)), &split)))
		if got := whole.usage.tokens(); got != split.usage.tokens() || got.Input < 0 || got.Output < 0 {
			t.Fatal(got, split.usage.tokens())
		}
	})
}
