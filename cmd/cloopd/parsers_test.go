package main

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/cloopd/cloopd/policy"
)

func FuzzSplitItems(f *testing.F) {
	for _, text := range []string{"a\nb c\n", "a\r\n\r\n b\r", " \n", "a\x00", "caf\xe9"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' })
		want = slices.DeleteFunc(want, func(line string) bool { return strings.TrimSpace(line) == "" })
		sound := len(want) > 0 && utf8.ValidString(text) && policy.CheckItems(want) == nil
		if got, err := splitItems("list", text); (err == nil) != sound || sound && !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	})
}

func FuzzEnvironment(f *testing.F) {
	for _, seed := range [][2]string{{"A", "b=c"}, {"", ""}, {"A B", ""}, {"CLOOP_RUN", ""}, {"A", "\xff"}, {"A", "\x00"}, {"A\xc3", "\xa9"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		const secret = "hunter2"
		if strings.Contains(name, "=") || strings.Contains(name, secret) {
			return
		}
		value += secret
		env, err := environment([]string{name + "=" + value})
		if err != nil && strings.Contains(err.Error(), secret) || err == nil && (len(env) != 1 || env[name] != value || !utf8.ValidString(value)) {
			t.Errorf("%q=%q: got %q, %v", name, value, env, err)
		}
	})
}

func TestEnvironmentPassesOnVariablesByName(t *testing.T) {
	t.Setenv("CLOOPD_TEST_EMPTY", "")
	if env, err := environment([]string{"CLOOPD_TEST_EMPTY", "A=1", "A=2"}); err != nil || len(env) != 2 || env["A"] != "2" {
		t.Errorf("got %q, %v", env, err)
	}
	if _, err := environment([]string{"CLOOPD_TEST_UNSET"}); !policy.Refused(err, policy.Invalid) {
		t.Errorf("an unset variable gave %v", err)
	}
}

func TestParseMoment(t *testing.T) {
	for text, want := range map[string]time.Time{
		"2027-01-31":                time.Date(2027, 1, 31, 0, 0, 0, 0, time.Local),
		"2027-01-31 08:30:00":       time.Date(2027, 1, 31, 8, 30, 0, 0, time.Local),
		"2027-01-31T08:30:00+02:00": time.Date(2027, 1, 31, 6, 30, 0, 0, time.UTC),
		"2d":                        time.Now().Add(-48 * time.Hour),
		"01/02/2027":                {},
	} {
		if got, err := parseMoment(text); (err != nil) != want.IsZero() || got.Sub(want).Abs() > time.Minute {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

// A moment goes to the node as RFC 3339.
func FuzzParseMoment(f *testing.F) {
	for _, text := range []string{"2h", "65535d", "2027-01-31", "2027-01-31T08:30:00+02:00", "2027-02-30"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		moment, err := parseMoment(text)
		if err != nil {
			return
		}
		if sent, err := time.Parse(time.RFC3339, moment.UTC().Format(time.RFC3339)); moment.UTC().Year() == moment.Year() && (err != nil || sent.Unix() != moment.Unix()) {
			t.Errorf("%q is %s, and arrives as %s, %v", text, moment, sent, err)
		}
	})
}
