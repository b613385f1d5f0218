package leak

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	token = "s3cr3t/T0ken+with odd&chars?~>"
	pem   = "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIHh0ZXN0IG9ubHkgbm90IGEga2V5\nc2Vjb25kIGxpbmUgb2YgdGhlIGtleQ==\n-----END PRIVATE KEY-----\n"
	doc   = "apiVersion: v1\nkind: Config\nusers:\n- name: ana\n  user: {\n    token: \"abcdef0123456789\"\n  }\n"
)

func sample() *Matcher {
	return Compile([]Value{{"TOKEN", []byte(token)}, {"key", []byte(pem)}, {"doc", []byte(doc)}, {"PIN", []byte("1011")}}, false)
}

func wrap(text string, width int, eol string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), width)), []byte(eol)))
}

// stream feeds text in random parts to a Scanner and a Redactor.
func stream(m *Matcher, text string, rng *rand.Rand, pause bool) (redacted string, found bool) {
	var out strings.Builder
	s, r := m.Scanner(), m.Redactor(func(data []byte) { out.Write(data) })
	for rest := []byte(text); len(rest) > 0; {
		n := min(len(rest), 1+rng.IntN(1<<rng.IntN(8)))
		_, _ = s.Write(rest[:n])
		_, _ = r.Write(rest[:n])
		if rest = rest[n:]; pause {
			r.Pause()
		}
	}
	r.Flush()
	_, found = s.Found()
	return out.String(), found
}

func TestRedact(t *testing.T) {
	asJSON, _ := json.Marshal(token)
	for text, want := range map[string]string{
		"a " + token + " b": "a [redacted TOKEN] b",
		base64.StdEncoding.EncodeToString([]byte(token)): "[redacted TOKEN]",
		"?t=" + url.QueryEscape(token):                   "?t=[redacted TOKEN]",
		"/" + url.PathEscape(token):                      "/[redacted TOKEN]",
		url.UserPassword("u", token).String():            "u:[redacted TOKEN]",
		string(asJSON):                                   `"[redacted TOKEN]"`,
		token + "1011":                                   "[redacted TOKEN][redacted PIN]",
		pem:                                              "[redacted key]\n",
		strings.ReplaceAll(pem, "\n", "\r\n"):            "[redacted key]\r\n",
		"> c2Vjb25kIGxpbmUgb2YgdGhlIGtleQ==\n":           "> [redacted key]\n",
		"Bearer abcdef0123456789":                        "Bearer [redacted doc]",
		"10\n11\n":                                       "",
		"-----BEGIN PRIVATE KEY-----\n}\n":               "",
		"apiVersion: v1\nkind: Pod\nusers:\n":            "",
		token[:len(token)-1]:                             "",
	} {
		if want == "" {
			want = text
		}
		if got := sample().Redact(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestJSONInASCII(t *testing.T) {
	m := Compile([]Value{{"P", []byte(`pässwörd "🔑"`)}}, false)
	if got := m.Redact(`"p\u00e4ssw\u00f6rd \"\ud83d\udd11\""`); got != `"[redacted P]"` {
		t.Errorf("got %s", got)
	}
}

func TestEveryFormHoweverSplit(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	random := func(n int) []byte {
		data := make([]byte, n)
		for i := range data {
			data[i] = byte(rng.IntN(256))
		}
		return data
	}
	for range 300 {
		value := random(8 + rng.IntN(1<<rng.IntN(10)))
		m := Compile([]Value{{"V", value}}, false)
		blob := slices.Concat(random(rng.IntN(90)), value, random(rng.IntN(9)))
		for i, text := range []string{
			string(blob), strings.ReplaceAll(string(blob), "\n", "\r\n"), url.QueryEscape(string(blob)), url.PathEscape(string(blob)),
			wrap(base64.StdEncoding.EncodeToString(blob), 76, "\n"), wrap(base64.URLEncoding.EncodeToString(blob), 64, "\r\n"),
		} {
			whole := m.Redact(text)
			if name, ok := m.Find([]byte(text)); !ok || name != "V" || !strings.Contains(whole, "[redacted V]") {
				t.Fatalf("form %d of %q is not found", i, value)
			}
			if got, found := stream(m, text, rng, false); !found || got != whole {
				t.Fatalf("form %d in parts: found %v, %q, want %q", i, found, got, whole)
			}
			slow, _ := stream(m, text, rng, true)
			if _, ok := m.Find([]byte(slow)); ok || len(slow) > len(whole)+(maxShown+2)*strings.Count(whole, "[redacted V]") {
				t.Fatalf("form %d with pauses: %q, want about %q", i, slow, whole)
			}
		}
	}
}

func TestPromptsAndSlowValues(t *testing.T) {
	for _, steps := range [][]string{
		{"Password: ", "Password: "},
		{"Continue? yes", "Continue? yes", "\n", "\n"},
		{"it is s3", "it is s3", "cr3t/T0", "c", token[9:], "[redacted TOKEN]", "\n$ ", "\n$ "},
		{"s3cr3t", "s3c", "!", "r3t!"},
		{"1", "1", "0", "0", "1", "", "1", "[redacted PIN]"},
	} {
		var out strings.Builder
		r := sample().Redactor(func(data []byte) { out.Write(data) })
		for step := range slices.Chunk(steps, 2) {
			out.Reset()
			_, _ = r.Write([]byte(step[0]))
			if r.Pause(); out.String() != step[1] {
				t.Errorf("in %q, %q let out %q", steps, step[0], out.String())
			}
		}
	}
}

func TestShapes(t *testing.T) {
	m, rng := Compile(nil, true), rand.New(rand.NewPCG(3, 4))
	for text, want := range map[string]string{
		"x=gh" + "p_" + strings.Repeat("a1B", 12):            "a GitHub token",
		"x=gh" + "p_" + strings.Repeat("a1B", 11) + " other": "",
		"AK" + "IA" + strings.Repeat("Q7", 8):                "an AWS access key",
		"AK" + "IA" + strings.Repeat("q7", 8):                "",
		pem:                                                  "a private key",
		`const armour = "-----BEGIN PRIVATE KEY-----"`:       "",
	} {
		name, _ := m.Find([]byte(text))
		if _, found := stream(m, text, rng, false); name != want || found != (want != "") {
			t.Errorf("%q: found %q, in parts %v; want %q", text, name, found, want)
		}
		if _, ok := Compile(nil, false).Find([]byte(text)); ok {
			t.Errorf("%q is found without shapes", text)
		}
	}
}

func TestResetAndBounds(t *testing.T) {
	s := sample().Scanner()
	_, _ = s.Write([]byte(token[:9]))
	s.Reset()
	_, _ = s.Write([]byte(token[9:] + pem[:40]))
	_, _ = s.Write(bytes.Repeat([]byte("\n"), 1<<20))
	if _, ok := s.Found(); ok || len(s.kept) > 0 {
		t.Errorf("found %v, and %d bytes are kept", ok, len(s.kept))
	}
	padded := Compile([]Value{{"store", append([]byte(token), make([]byte, 4096)...)}}, false)
	if _, ok := padded.Find(make([]byte, 8192)); ok {
		t.Error("a value's padding counts as the value")
	}
}

func FuzzStream(f *testing.F) {
	f.Add([]byte(token), []byte("s3cr"), []byte("\r\n"), uint64(1))
	f.Add([]byte(pem), []byte("-----"), []byte(doc), uint64(2))
	f.Add([]byte("abababab"), []byte("abab"), []byte("aba"), uint64(3))
	f.Fuzz(func(t *testing.T, value, before, after []byte, seed uint64) {
		m, text := Compile([]Value{{"V", value}}, true), string(slices.Concat(before, value, after))
		_, ok := m.Find([]byte(text))
		if !ok && len(unbroken(string(value))) >= MinLength {
			t.Fatal("not found as typed")
		}
		if got, found := stream(m, text, rand.New(rand.NewPCG(seed, 0)), false); found != ok || got != m.Redact(text) {
			t.Fatalf("in parts: %v, %q; whole: %v, %q", found, got, ok, m.Redact(text))
		}
	})
}

func BenchmarkStream(b *testing.B) {
	source, err := os.ReadFile("forms.go")
	if err != nil {
		b.Fatal(err)
	}
	rng, noise := rand.NewChaCha8([32]byte{}), make([]byte, 64<<10)
	values := []Value{{"key", []byte(pem)}}
	for i := range 30 {
		_, _ = rng.Read(noise)
		values = append(values, Value{fmt.Sprint(i), []byte(base64.StdEncoding.EncodeToString(noise[:30]))})
	}
	_, _ = rng.Read(noise)
	for kind, data := range map[string][]byte{"source": bytes.Repeat(source, 12), "random": noise} {
		for name, w := range map[string]interface{ Write([]byte) (int, error) }{
			"values": Compile(values, false).Scanner(), "shapes": Compile(values, true).Scanner(), "redact": Compile(values, false).Redactor(func([]byte) {}),
		} {
			b.Run(kind+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(data)))
				for b.Loop() {
					_, _ = w.Write(data)
				}
			})
		}
	}
}
