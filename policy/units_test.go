package policy

import (
	"strings"
	"testing"
	"time"
)

// sizes and durations give -1 for what is refused.
var (
	sizes = map[string]Size{
		"512": 512 * MiB, "2g": 2 * GiB, " 2 GiB ": 2 * GiB, "1.5GB": 1536 * MiB, "10b": 10, "0": 0, "0.0g": 0,
		"": -1, "-1g": -1, "2,5g": -1, "2 gigs": -1, "NaN": -1, "nan m": -1, "Inf": -1, "1e30": -1, "9000000p": -1, "0.1b": -1,
	}
	durations = map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1h0m10s": time.Hour + 10*time.Second, "14d": 14 * 24 * time.Hour, "0": 0,
		"": -1, "5": -1, "-1s": -1, "1.5d": -1, "999999d": -1, "d": -1,
	}
)

func TestParseUnits(t *testing.T) {
	for text, want := range sizes {
		if got, err := ParseSize(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("size %q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range durations {
		if got, err := ParseDuration(text); (err != nil) != (want < 0) || err == nil && got.Std() != want {
			t.Errorf("duration %q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for text := range sizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil || size >= 1<<59 { // larger ones are printed in a unit that is not read
			return
		}
		if again, err := ParseSize(size.String()); err != nil || size < 0 || max(again-size, size-again) > size/1000 {
			t.Errorf("%q is %d, which prints as %s and reads back as %d, %v", text, size, size, again, err)
		}
	})
}

func FuzzParseDuration(f *testing.F) {
	for text := range durations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(d.String()); err != nil || again != d {
			t.Errorf("%q prints as %s, which reads back as %s, %v", text, d, again, err)
		}
	})
}

func TestSettings(t *testing.T) {
	defaults := DefaultSettings()
	for _, entry := range defaults.List() {
		if got, err := defaults.With(entry.Key, entry.Value); err != nil || got != defaults {
			t.Errorf("%s does not take the value that it prints: %v", entry.Key, err)
		}
		if got, err := defaults.With(entry.Key, "-1"); !Refused(err, Invalid) || !strings.Contains(err.Error(), entry.Key) || got != defaults {
			t.Errorf("%s=-1 gave %v", entry.Key, err)
		}
	}
	if got, err := defaults.With("max_retries", " 10 "); err != nil || got.MaxRetries != 10 || defaults.MaxRetries != 2 {
		t.Errorf("got %d, %v", got.MaxRetries, err)
	}
	if _, err := defaults.With("max-retries", "11"); !Refused(err, Invalid) {
		t.Errorf("11 retries gave %v", err)
	}
	if _, err := defaults.With("max-memory", "0"); !Refused(err, Invalid) {
		t.Errorf("a ceiling of nothing gave %v", err)
	}
	if _, err := defaults.With("retries", "1"); !Refused(err, NotFound) {
		t.Errorf("an unknown key gave %v", err)
	}
}
