package mesh

import (
	"crypto/ed25519"
	"slices"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func sampleToken() Token {
	return Token{Mesh: make([]byte, ed25519.PublicKeySize), Key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), Addrs: []string{"192.0.2.1:7433", "[2001:db8::1]:7433"}}
}

func sameToken(a, b Token) bool {
	return a.Mesh.Equal(b.Mesh) && a.Key.Equal(b.Key) && slices.Equal(a.Addrs, b.Addrs)
}

func TestTokenSurvivesPasting(t *testing.T) {
	text := sampleToken().String()
	for _, pasted := range []string{text, "\ufeff" + text + "\r\n", ` "` + text + `" `, text[:40] + "\n  " + text[40:]} {
		if got, err := ParseToken(pasted); err != nil || !sameToken(got, sampleToken()) {
			t.Errorf("%q: %v", pasted, err)
		}
	}
	for i := range text {
		for _, mangled := range []string{text[:i], text[:i] + text[i+1:]} {
			if _, err := ParseToken(mangled); !policy.Refused(err, policy.Invalid) {
				t.Errorf("%q: got %v", mangled, err)
			}
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(sampleToken().String())
	f.Add(tokenPrefix)
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if policy.Refused(err, policy.Invalid) {
			return
		}
		if again, err := ParseToken(token.String()); err != nil || !sameToken(again, token) {
			t.Errorf("%q does not read back: %v", text, err)
		}
	})
}
