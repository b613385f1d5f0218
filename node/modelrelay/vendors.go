package modelrelay

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// placeholder stands in for the key, since no SDK starts without one. The relay never reads it.
const placeholder = "cloopd-placeholder"

// Wiring returns the variables that the vendors' SDKs and tools read. Of one vendor's grants, the first gets them.
func Wiring(door loan.Door, grants []policy.Grant) (w loan.Wiring) {
	wired := map[string]bool{}
	for _, g := range grants {
		if g.Secret == nil || g.Secret.Kind != policy.SecretModel || wired[g.Secret.Vendor] {
			continue
		}
		wired[g.Secret.Vendor] = true
		switch base := door.URL + loan.ModelPrefix + "/" + g.Name; g.Secret.Vendor {
		case policy.VendorAnthropic:
			w.Env = append(w.Env, "ANTHROPIC_BASE_URL="+base, "ANTHROPIC_API_KEY="+placeholder)
		case policy.VendorOpenAI:
			w.Env = append(w.Env, "OPENAI_BASE_URL="+base+"/v1", "OPENAI_API_BASE="+base+"/v1", "OPENAI_API_KEY="+placeholder, "CODEX_API_KEY="+placeholder)
		case policy.VendorGemini:
			w.Env = append(w.Env, "GOOGLE_GEMINI_BASE_URL="+base, "GEMINI_API_KEY="+placeholder)
		}
	}
	return w
}

const maxKey = 8 << 10

// CheckValue refuses what cannot be a key. Space around it is ignored.
func CheckValue(_ policy.Credential, value []byte) error {
	key := bytes.TrimSpace(value)
	if len(key) == 0 || len(key) > maxKey || slices.ContainsFunc(key, func(b byte) bool { return b <= ' ' || b > '~' || b == '"' }) {
		return policy.Refuse(policy.Invalid, "a model's secret is the API key alone: one word of at most %d ASCII characters, without quotes", maxKey)
	}
	return nil
}

// signIn returns the headers of the request to the vendor. None is passed on that could pick another account or method.
func signIn(vendor, key string, from http.Header) http.Header {
	h := loan.Pick(from, "Accept", "User-Agent", "Idempotency-Key", "X-Stainless-", "Anthropic-Version", "Anthropic-Beta", "Anthropic-Dangerous-Direct-Browser-Access",
		"X-App", "X-Claude-Code-", "Openai-Beta", "Originator", "Session_id", "Session-Id", "X-Client-Request-Id", "X-Codex-", "X-Goog-Api-Client")
	switch {
	case vendor == policy.VendorGemini:
		h.Set("X-Goog-Api-Key", key)
	case vendor == policy.VendorOpenAI:
		h.Set("Authorization", "Bearer "+key)
	case strings.HasPrefix(key, "sk-ant-oat"):
		const oauth = "oauth-2025-04-20"
		h.Set("Authorization", "Bearer "+key)
		if betas := strings.Join(h.Values("Anthropic-Beta"), ","); !strings.Contains(betas, oauth) {
			h.Set("Anthropic-Beta", strings.TrimPrefix(betas+","+oauth, ","))
		}
	default:
		h.Set("X-Api-Key", key)
	}
	return h
}

// endpoint is a request's place in a vendor's API.
type endpoint struct {
	// model is set where the path names it.
	model string
	// free is true of a listing or a count, for which no tokens are spent.
	free bool
	// mute is true where a stream reports its use only if asked.
	mute bool
}

// route refuses all but inference, and listing the models.
func route(vendor, method, path string) (endpoint, error) {
	version, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	named, ofModel := strings.CutPrefix(rest, "models/")
	among := func(word string, words ...string) bool { return slices.Contains(words, word) }
	switch {
	case version != "v1" && (vendor != policy.VendorGemini || !among(version, "v1beta", "v1alpha")):
	case method == http.MethodGet && (rest == "models" || ofModel && policy.IsModel(named) && !strings.Contains(named, "/") && (vendor != policy.VendorGemini || !strings.Contains(named, ":"))):
		return endpoint{free: true}, nil
	case method != http.MethodPost:
	case vendor == policy.VendorAnthropic && among(rest, "messages", "messages/count_tokens"):
		return endpoint{free: rest != "messages"}, nil
	case vendor == policy.VendorOpenAI && among(rest, "chat/completions", "completions", "embeddings", "responses", "responses/compact", "responses/input_tokens"):
		return endpoint{free: rest == "responses/input_tokens", mute: strings.HasSuffix(rest, "completions")}, nil
	case vendor == policy.VendorGemini && ofModel:
		model, action, _ := strings.Cut(named, ":")
		if policy.IsModel(model) && !strings.Contains(model, "/") && among(action, "generateContent", "streamGenerateContent", "countTokens", "embedContent", "batchEmbedContents") {
			return endpoint{model: model, free: action == "countTokens"}, nil
		}
	}
	return endpoint{}, policy.Refuse(policy.Forbidden, "the relay serves only inference and the list of models, and not %.20s %.120q", method, path)
}

// pickQuery keeps the parameters that shape a reply. Others could stand in for the body's fields or for the key.
func pickQuery(from url.Values) string {
	query := url.Values{}
	for _, key := range []string{"alt", "beta", "limit", "after_id", "before_id", "pageSize", "pageToken", "client_version"} {
		if from.Has(key) {
			query.Set(key, from.Get(key))
		}
	}
	return query.Encode()
}
