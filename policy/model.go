package policy

import (
	"cmp"
	"slices"
	"strings"
)

// The APIs that the model relay speaks.
const (
	VendorAnthropic = "anthropic"
	VendorOpenAI    = "openai"
	VendorGemini    = "gemini"
)

// vendors has each one's own host, and the words that give away a secret of its.
var vendors = [...]struct{ name, host, alias string }{
	{VendorAnthropic, "api.anthropic.com", "claude"},
	{VendorOpenAI, "api.openai.com", "codex"},
	{VendorGemini, "generativelanguage.googleapis.com", "gemini"},
}

// completeModel takes the vendor from the host or the reverse, and with neither from a name that has exactly one vendor in it.
func (s *Secret) completeModel() error {
	words := strings.FieldsFunc(strings.ToLower(s.Name), func(r rune) bool { return strings.ContainsRune("._-", r) })
	var fits []int
	for i, v := range vendors {
		named := (slices.Contains(words, v.name) || slices.Contains(words, v.alias)) && !slices.Contains(words, "azure")
		if s.Vendor == v.name || s.Vendor == "" && (s.Host == v.host || s.Host == "" && named) {
			fits = append(fits, i)
		}
	}
	switch {
	case len(fits) == 1:
		s.Vendor, s.Host = vendors[fits[0]].name, cmp.Or(s.Host, vendors[fits[0]].host)
		return nil
	case s.Vendor != "":
		return Refuse(Invalid, "there is no vendor %.40q: the vendors are anthropic, openai and gemini", s.Vendor).Hint("--vendor openai --host HOST, for an API like OpenAI's")
	}
	return Refuse(Invalid, "a model's secret needs the API that it is for").Hint("--vendor anthropic, openai or gemini")
}

// ModelScope is what a grant allows of a model API.
type ModelScope struct {
	// Models are globs, in which a star is any text. Without any, every model is allowed.
	Models []string `json:"models,omitempty"`
}

// maxScopeItems bounds each list in the scope of a model or a cluster.
const maxScopeItems = 64

func (s *ModelScope) complete() error {
	if len(s.Models) > maxScopeItems {
		return Refuse(TooLarge, "%d models are more than the limit of %d", len(s.Models), maxScopeItems)
	}
	for _, glob := range s.Models {
		if !IsModel(strings.ReplaceAll(glob, "*", "x")) {
			return Refuse(Invalid, "%.80q is not a model, or a pattern such as claude-haiku-*", glob)
		}
	}
	return nil
}

// IsModel reports whether name could name a model.
func IsModel(name string) bool {
	return len(name) <= MaxLabelLen && spelledWith(name, "._-:/@+[]") && !strings.Contains(name, "..")
}

// Allows reports whether the scope has a model.
func (s ModelScope) Allows(model string) bool {
	return len(s.Models) == 0 || IsModel(model) && anyStarMatch(s.Models, model)
}

// Words describes the scope for a table.
func (s ModelScope) Words() string { return cmp.Or(strings.Join(s.Models, ","), "every model") }

// anyStarMatch reports whether text fits one of the globs, in which a star is any text and nothing else is special.
func anyStarMatch(globs []string, text string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		parts := strings.Split(glob, "*")
		rest, ok := strings.CutPrefix(text, parts[0])
		if len(parts) == 1 {
			return ok && rest == ""
		}
		for _, part := range parts[1 : len(parts)-1] {
			if ok {
				_, rest, ok = strings.Cut(rest, part)
			}
		}
		return ok && strings.HasSuffix(rest, parts[len(parts)-1])
	})
}
