package policy

import "testing"

func TestAModelsVendorIsNeverAWildGuess(t *testing.T) {
	for _, c := range [][4]string{
		{"ANTHROPIC_API_KEY", "", "", "anthropic api.anthropic.com"}, {"CLAUDE_CODE_OAUTH_TOKEN", "", "", "anthropic api.anthropic.com"},
		{"key", "api.openai.com", "", "openai api.openai.com"}, {"openai", "", "gemini", "gemini generativelanguage.googleapis.com"},
		{"key", "llm.corp:8443", "openai", "openai llm.corp:8443"},
		{"key"}, {"openai-or-claude"}, {"AZURE_OPENAI_KEY"}, {"OPENAI_API_KEY", "llm.corp"}, {"key", "", "acme"},
	} {
		s := Secret{Name: c[0], Credential: Credential{Kind: SecretModel, Host: c[1], Vendor: c[2]}}
		if err := s.Complete(); (err != nil) != (c[3] == "") || err == nil && s.Vendor+" "+s.Host != c[3] {
			t.Errorf("%q: %+v, %v", c, s.Credential, err)
		}
	}
}

func TestModelGlobs(t *testing.T) {
	scope := ModelScope{Models: []string{"gpt-5", "claude-*-4*", "a*a"}}
	for model, want := range map[string]bool{"gpt-5": true, "claude-haiku-4-5": true, "a/b/a": true, "gpt-5-pro": false, "GPT-5": false, "claude-4": false, "a": false, "": false} {
		if scope.complete() != nil || scope.Allows(model) != want {
			t.Errorf("%q: want %v", model, want)
		}
	}
	if (&ModelScope{Models: []string{"gpt-?"}}).complete() == nil {
		t.Error("a glob that can match nothing passed")
	}
}
