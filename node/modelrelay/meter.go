package modelrelay

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/cloopd/cloopd/policy"
)

// usage has the fields in which the three vendors report. In a stream each is a running total.
type usage struct {
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`

	Prompt        int64        `json:"prompt_tokens"`
	Completion    int64        `json:"completion_tokens"`
	PromptDetails cachedTokens `json:"prompt_tokens_details"`
	InputDetails  cachedTokens `json:"input_tokens_details"`

	PromptCount     int64 `json:"promptTokenCount"`
	ToolPromptCount int64 `json:"toolUsePromptTokenCount"`
	CandidatesCount int64 `json:"candidatesTokenCount"`
	ThoughtsCount   int64 `json:"thoughtsTokenCount"`
	CachedCount     int64 `json:"cachedContentTokenCount"`
}

type cachedTokens struct {
	Cached int64 `json:"cached_tokens"`
}

func (u *usage) tokens() policy.Tokens {
	sane := func(n int64) int64 { return min(max(n, 0), 1<<40) }
	return policy.Tokens{
		Input:  sane(max(u.Input+u.CacheRead+u.CacheWrite, u.Prompt, u.PromptCount+u.ToolPromptCount)),
		Output: sane(max(u.Output, u.Completion, u.CandidatesCount+u.ThoughtsCount)),
		Cached: sane(max(u.CacheRead, u.PromptDetails.Cached, u.InputDetails.Cached, u.CachedCount)),
	}
}

const maxUsage = 16 << 10

// meter finds the reports of use in a reply, in constant memory. It takes JSON, an array of it, or events that hold it.
// Only a report at the top, or in a top-level message or response, counts, so a model's words cannot pose as one.
type meter struct {
	usage usage
	// deltas counts the pieces of a stream, each of which is about a token or more.
	deltas int64

	depth           int
	quoted, escaped bool
	// text begins the last string, and keys are the last keys at depths 1 and 2.
	text []byte
	keys [3]string
	// report collects an object that began at reportDepth, unless that is zero.
	report      []byte
	reportDepth int
}

func (m *meter) Write(p []byte) (int, error) {
	for _, b := range p {
		if m.reportDepth > 0 && len(m.report) < maxUsage {
			m.report = append(m.report, b)
		}
		switch {
		case m.escaped:
			m.escaped = false
		case m.quoted && b == '\\':
			m.escaped = true
		case b == '"' && m.depth > 0:
			if m.quoted = !m.quoted; m.quoted {
				m.text = m.text[:0]
			}
		case m.quoted:
			if len(m.text) < 16 {
				m.text = append(m.text, b)
			}
		case b == ':' && m.depth > 0 && m.depth < len(m.keys):
			if m.keys[m.depth] = string(m.text); string(m.text) == "delta" {
				m.deltas++
			}
		case b == '{':
			if m.atReport() {
				m.report, m.reportDepth = append(m.report[:0], b), m.depth
			}
			m.depth++
		case b == '}' && m.depth > 0:
			if m.depth--; m.depth == m.reportDepth && m.depth > 0 {
				_ = json.Unmarshal(m.report, &m.usage) // a field that is absent, null or malformed keeps its total
				m.reportDepth = 0
			}
		}
	}
	return len(p), nil
}

func (m *meter) atReport() bool {
	enclosed := m.depth == 2 && (m.keys[1] == "message" || m.keys[1] == "response")
	return (m.depth == 1 || enclosed) && (m.keys[m.depth] == "usage" || m.keys[m.depth] == "usageMetadata")
}

// withoutReport is a stream of chat completions, less the last chunk: that has the use and no choices,
// which breaks a program that did not ask for it.
type withoutReport struct {
	lines   *bufio.Reader
	line    []byte
	err     error
	dropped bool
}

func (w *withoutReport) Read(p []byte) (int, error) {
	for len(w.line) == 0 {
		if w.err != nil {
			return 0, w.err
		}
		if w.line, w.err = w.lines.ReadSlice('\n'); errors.Is(w.err, bufio.ErrBufferFull) {
			w.err = nil
		}
		var chunk struct {
			Choices []struct{}
			Usage   *struct{}
		}
		data, isData := bytes.CutPrefix(w.line, []byte("data:"))
		report := isData && json.Unmarshal(data, &chunk) == nil && chunk.Usage != nil && len(chunk.Choices) == 0
		if report || w.dropped && len(bytes.TrimSpace(w.line)) == 0 {
			w.line = nil
		}
		w.dropped = report
	}
	n := copy(p, w.line)
	w.line = w.line[n:]
	return n, nil
}

func dropReport(events io.Reader) io.Reader { return &withoutReport{lines: bufio.NewReader(events)} }
