package policy

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Bounds on names and labels.
const (
	MaxNameLen  = 63
	MaxLabels   = 64
	MaxLabelLen = 253
	maxNoteLen  = 1024
)

// CheckName vets the name of a node or a project; what says which.
func CheckName(what, name string) error {
	if len(name) > MaxNameLen || !spelledWith(name, "._-") {
		return Refuse(Invalid, "%.80q cannot name a %s: use up to %d letters, digits, dots, dashes and underscores, starting with a letter or digit",
			name, what, MaxNameLen)
	}
	return nil
}

// CheckLabels vets a set of labels.
func CheckLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return Refuse(TooLarge, "%d labels are more than the limit of %d", len(labels), MaxLabels)
	}
	for key, value := range labels {
		if len(key) > MaxLabelLen || !spelledWith(key, "._-/") {
			return Refuse(Invalid, "%.80q cannot be a label's key: use letters, digits and . _ - /", key)
		}
		if len(value) > MaxLabelLen || Printable(value) != value {
			return Refuse(Invalid, "the value of label %s must be at most %d bytes of printable text", key, MaxLabelLen)
		}
	}
	return nil
}

// Relabel returns a copy of labels with those of set laid over them, and those of unset taken off.
func Relabel(labels, set map[string]string, unset []string) map[string]string {
	next := map[string]string{}
	maps.Copy(next, labels)
	maps.Copy(next, set)
	maps.DeleteFunc(next, func(key, _ string) bool { return slices.Contains(unset, key) })
	return next
}

// LabelText writes labels, or any other pairs, in order.
func LabelText(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, " ")
}

// spelledWith reports whether s is an ASCII letter or digit followed by more of them or of extra.
func spelledWith(s, extra string) bool {
	for i, r := range s {
		alnum := r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
		if !alnum && (i == 0 || !strings.ContainsRune(extra, r)) {
			return false
		}
	}
	return s != ""
}

// Printable escapes whatever in s could steer a terminal or break a line.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		}
	}
	return b.String()
}

// Note makes free text from a user, a worker or a workload fit to store: one printable, bounded line.
func Note(s string) string {
	if len(s) > maxNoteLen {
		s = strings.ToValidUTF8(s[:maxNoteLen], "") + "…"
	}
	return Printable(s)
}

// idAlphabet leaves out i, l, o and u, so that an ID is easy to read out and is never the word "last".
const idAlphabet = "0123456789abcdefghjkmnpqrstvwxyz"

// DeriveID returns a stable ID of up to 52 characters for the given parts.
func DeriveID(length int, parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return base32.NewEncoding(idAlphabet).EncodeToString(sum[:])[:length]
}

// IsID reports whether s could be the ID of a run, a group or a project, and so is safe as a file name.
func IsID(s string) bool {
	return len(s) <= MaxNameLen && spelledWith(s, "-")
}
