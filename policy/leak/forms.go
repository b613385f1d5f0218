package leak

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// pieceLength bounds a pattern, and with it the work at one place and the bytes that a stream
	// must keep. A longer text is looked for in pieces, any one of which gives it away.
	pieceLength = 128
	// smallValue bounds the values for which the rarer forms are made too.
	smallValue = 8 << 10
	// minLine is the length of the shortest line that counts by itself.
	minLine = 8
)

func (m *Matcher) addValue(v Value) {
	typed := string(v.Bytes)
	text := strings.TrimSpace(typed)
	if len(unbroken(text)) < MinLength {
		text = strings.Trim(typed, "\r\n")
	}
	if len(unbroken(text)) < MinLength {
		return
	}
	small := len(typed) <= smallValue
	m.addForms(v.Name, text, small)
	if small { // these only make the redaction tidy, by taking the last characters and the padding too
		for _, whole := range []string{typed, text + "\n"} {
			m.wrapped.add(v.Name, base64.StdEncoding.EncodeToString([]byte(whole)))
		}
	}
	if !strings.ContainsAny(text, "\r\n") {
		return
	}
	gap := 0
	for _, c := range v.Bytes {
		if gap++; !isBreak(c) {
			gap = 0
		}
		m.wrapped.gap = max(m.wrapped.gap, 3*gap) // two terminals in a row make three bytes of one
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); trivial(line) {
			continue
		}
		if m.plain.add(v.Name, line); small {
			m.addForms(v.Name, line, false)
		}
		if key, value := field(line); len(value) >= minLine && namesSecret(key) {
			m.addForms(v.Name, value, small)
		}
	}
}

// addForms adds text as it is and in its encodings.
func (m *Matcher) addForms(name, text string, rare bool) {
	if strings.ContainsAny(text, "\r\n") {
		m.wrapped.add(name, unbroken(text))
	} else {
		m.plain.add(name, text)
	}
	for _, alphabet := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for lead := range 3 { // only the characters that no neighbouring byte has a part in
			encoded := alphabet.EncodeToString(append(make([]byte, lead), text...))
			m.wrapped.add(name, encoded[(lead*8+5)/6:(lead+len(text))*8/6])
		}
	}
	forms := []string{text, percent(text, "", "%20", upperHex), percent(text, "", "+", upperHex), quoted(text, false)}
	if rare {
		forms = append(forms, quoted(text, true), asciiOnly(quoted(text, false)))
		// What is left alone by a query, a path segment, userinfo, a path, encodeURIComponent and a browser's form.
		for _, kept := range []string{"", "$&+=:@", "$&+,;=", "/", "!'()*", "*"} {
			for _, space := range []string{"%20", "+"} {
				forms = append(forms, percent(text, kept, space, upperHex), percent(text, kept, space, lowerHex))
			}
		}
	}
	for i, form := range forms {
		if i > 0 && !slices.Contains(forms[:i], form) {
			m.plain.add(name, form)
		}
	}
}

// add adds text, in pieces if it is long. Pieces that are mere padding would be found everywhere, and are left out.
func (t *table) add(name, text string) {
	var pieces, telling []pattern
	for at := 0; at < len(text); at += pieceLength {
		end := min(at+pieceLength, len(text))
		piece := pattern{text: text[max(0, end-pieceLength):end], name: name}
		if pieces = append(pieces, piece); varied(piece.text) {
			telling = append(telling, piece)
		}
	}
	if telling == nil {
		telling = pieces
	}
	t.patterns = append(t.patterns, telling...)
}

// varied reports whether text has more than four different bytes, which no encoding of one repeated byte has.
func varied(text string) bool {
	seen := make([]byte, 0, 5)
	for i := 0; i < len(text) && len(seen) < 5; i++ {
		if !slices.Contains(seen, text[i]) {
			seen = append(seen, text[i])
		}
	}
	return len(seen) == 5
}

func unbroken(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\n", ""), "\r", "")
}

const upperHex, lowerHex = "0123456789ABCDEF", "0123456789abcdef"

func percent(text, kept, space, digits string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		switch {
		case isAlnum(c) || strings.IndexByte("-._~", c) >= 0 || strings.IndexByte(kept, c) >= 0:
			b.WriteByte(c)
		case c == ' ':
			b.WriteString(space)
		default:
			b.Write([]byte{'%', digits[c>>4], digits[c&15]})
		}
	}
	return b.String()
}

// quoted returns text as it stands inside a JSON string.
func quoted(text string, escapeHTML bool) string {
	if strings.ToValidUTF8(text, "") != text {
		return text // JSON cannot carry it
	}
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(text) // a string always encodes
	return b.String()[1 : b.Len()-2]
}

// asciiOnly escapes the rest of a JSON string's characters, as Python does by default.
func asciiOnly(text string) string {
	if !utf8.ValidString(text) {
		return text
	}
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < utf8.RuneSelf {
			b.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

func isAlnum(c byte) bool { return c|0x20-'a' < 26 || c-'0' < 10 }

// trivial reports whether a line of a longer value is the kind that many documents share.
func trivial(line string) bool {
	if len(line) < minLine || !varied(line) {
		return true
	}
	key, value := field(line)
	return strings.HasPrefix(line, "-----") && strings.HasSuffix(line, "-----") ||
		strings.HasPrefix(line, "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU") || // how every OpenSSH key without a passphrase opens
		strings.HasPrefix(line, "#!/") ||
		line[0] == '[' && line[len(line)-1] == ']' && !strings.ContainsAny(line, `",`) ||
		key != "" && strings.Trim(value, "{}[]|>- ") == "" && !strings.HasSuffix(line, "=") ||
		slices.Contains([]string{"apiVersion", "kind", "type", "version"}, key)
}

// field splits a line such as `KEY=value` or `"key": "value",`. Both are empty for any other.
func field(line string) (key, value string) {
	i := strings.IndexAny(line, ":=")
	if i < 0 {
		return "", ""
	}
	return strings.Trim(line[:i], `"'- `), strings.Trim(line[i+1:], `"', `)
}

func namesSecret(key string) bool {
	key = strings.ToLower(key)
	return !strings.HasSuffix(key, "uri") && !strings.HasSuffix(key, "url") && !strings.Contains(key, "authority") &&
		slices.ContainsFunc([]string{"token", "secret", "pass", "key", "credential", "auth"}, func(word string) bool { return strings.Contains(key, word) })
}
