package leak

import "strings"

// shape is what follows the prefix of a well-known kind of credential.
type shape struct {
	// length is how many characters there are at least: letters, digits and those in also.
	length int
	also   string
	upper  bool
}

func (m *Matcher) addShapes() {
	add := func(t *table, name string, s shape, prefixes ...string) {
		for _, prefix := range prefixes {
			t.patterns = append(t.patterns, pattern{text: prefix, name: name, shape: &s})
		}
	}
	add(&m.plain, "a GitHub token", shape{length: 36}, "ghp_", "gho_", "ghu_", "ghs_", "ghr_")
	add(&m.plain, "a GitHub token", shape{length: 59, also: "_"}, "github_pat_")
	add(&m.plain, "a GitLab token", shape{length: 20, also: "-_"}, "glpat-")
	add(&m.plain, "an AWS access key", shape{length: 16, upper: true}, "AKIA", "ASIA")
	add(&m.plain, "a Google API key", shape{length: 33, also: "-_"}, "AIzaSy")
	add(&m.plain, "a Google OAuth token", shape{length: 40, also: "-_."}, "ya29.")
	add(&m.plain, "an Anthropic API key", shape{length: 40, also: "-_"}, "sk-ant-")
	add(&m.plain, "an OpenAI API key", shape{length: 40, also: "-_"}, "sk-proj-", "sk-svcacct-", "sk-admin-")
	add(&m.plain, "an OpenAI API key", shape{length: 20}, "T3BlbkFJ")
	add(&m.plain, "a Slack token", shape{length: 24, also: "-"}, "xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xapp-")
	add(&m.plain, "a Stripe key", shape{length: 24}, "sk_live_", "rk_live_")
	add(&m.plain, "an npm token", shape{length: 36}, "npm_")
	add(&m.plain, "a PyPI token", shape{length: 50, also: "-_"}, "pypi-AgE")
	add(&m.plain, "a Docker Hub token", shape{length: 27, also: "-_"}, "dckr_pat_")
	add(&m.plain, "a JSON web token", shape{length: 60, also: "-_."}, "eyJhbGciOi")
	for _, kind := range []string{"", "RSA ", "DSA ", "EC ", "OPENSSH ", "ENCRYPTED "} {
		add(&m.wrapped, "a private key", shape{length: 40, also: `+/\`}, "BEGIN "+kind+"PRIVATE KEY-----")
	}
}

// follows returns how much of data fits the shape, and whether that is enough. Nil asks for nothing.
func (s *shape) follows(data []byte, maxGap int) (n int, ok bool) {
	if s == nil {
		return 0, true
	}
	need, gap := s.length, 0
	for ; n < len(data) && need > 0; n++ {
		switch c := data[n]; {
		case isBreak(c) && gap < maxGap:
			gap++
		case isAlnum(c) && (!s.upper || c < 'a'), strings.IndexByte(s.also, c) >= 0:
			need, gap = need-1, 0
		default:
			return n, false
		}
	}
	return n, need == 0
}
