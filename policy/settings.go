package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Settings are the choices that hold for a whole mesh.
type Settings struct {
	MaxRetries      int      `json:"max_retries"`
	LogCap          Size     `json:"log_cap"`
	BundleCap       Size     `json:"bundle_cap"`
	OutputCap       Size     `json:"output_cap"`
	CheckpointEvery Duration `json:"checkpoint_every"`
	ReplaceAfter    Duration `json:"replace_after"`
	RetainFor       Duration `json:"retain_for"`
	RetainRuns      int      `json:"retain_runs"`
	RetainAuditRows int      `json:"retain_audit_rows"`
	MaxQueued       int      `json:"max_queued"`
}

// DefaultSettings are those of a new mesh.
func DefaultSettings() Settings {
	return Settings{
		MaxRetries: 2, LogCap: GiB, BundleCap: 128 * MiB, OutputCap: 4 * GiB,
		CheckpointEvery: Duration(time.Minute), ReplaceAfter: Duration(time.Minute),
		RetainFor: Duration(30 * 24 * time.Hour), RetainRuns: 200_000, RetainAuditRows: 2_000_000, MaxQueued: 200_000,
	}
}

// Setting is one entry of Settings as users spell it.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	About string `json:"about"`
	set   func(text string) error
}

func bind[T ~int | ~int64](key string, field *T, parse func(string) (T, error), least, most T, about string) Setting {
	return Setting{key, fmt.Sprint(*field), about, func(text string) error {
		v, err := parse(strings.TrimSpace(text))
		if err != nil || v < least || v > most {
			return Refuse(Invalid, "%s must be from %v to %v, not %q", key, least, most, text)
		}
		*field = v
		return nil
	}}
}

// List returns every setting.
func (s *Settings) List() []Setting {
	const second, day, tebibyte = Duration(time.Second), Duration(24 * time.Hour), 1024 * GiB
	return []Setting{
		bind("max-retries", &s.MaxRetries, strconv.Atoi, 0, 10, "how often a lost run is started again"),
		bind("log-cap", &s.LogCap, ParseSize, 64*KiB, tebibyte, "the most log kept of one attempt"),
		bind("bundle-cap", &s.BundleCap, ParseSize, KiB, tebibyte, "the largest write-back"),
		bind("output-cap", &s.OutputCap, ParseSize, KiB, tebibyte, "the most output files, or checkpoint, of one attempt"),
		bind("checkpoint-every", &s.CheckpointEvery, ParseDuration, second, day, "how often --on-lost resume copies changed files away"),
		bind("replace-after", &s.ReplaceAfter, ParseDuration, second, 365*day, "how long a node is unreachable before its vote and copies go elsewhere"),
		bind("retain-for", &s.RetainFor, ParseDuration, second, 3650*day, "how long a finished run is kept"),
		bind("retain-runs", &s.RetainRuns, strconv.Atoi, 1, 10_000_000, "the most finished runs kept"),
		bind("retain-audit-rows", &s.RetainAuditRows, strconv.Atoi, 100, 1_000_000_000, "the most audit rows kept"),
		bind("max-queued", &s.MaxQueued, strconv.Atoi, 1, 1_000_000, "the most unfinished runs"),
	}
}

// With returns the settings with one of them changed.
func (s Settings) With(key, value string) (Settings, error) {
	for _, entry := range s.List() {
		if entry.Named(key) {
			err := entry.set(value)
			return s, err
		}
	}
	return s, NoSuchSetting(key)
}

// Named reports whether key is the setting's, with dashes or underscores.
func (s Setting) Named(key string) bool { return s.Key == strings.ReplaceAll(key, "_", "-") }

// NoSuchSetting refuses a key that no setting has.
func NoSuchSetting(key string) *Refusal {
	return Refuse(NotFound, "there is no setting %.40q", key).Hint("cloopd mesh get")
}
