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
	LeaseTTL        Duration `json:"lease_ttl"`
	AutoUpgrade     bool     `json:"auto_upgrade,omitempty"`
	MinBuild        int64    `json:"min_build,omitempty"`
	PushScan        ScanMode `json:"push_scan,omitempty"`

	Ceiling Ceiling     `json:"ceiling,omitzero"`
	Images  ImagePolicy `json:"images,omitzero"`
}

// DefaultSettings are those of a new mesh.
func DefaultSettings() Settings {
	return Settings{
		MaxRetries: 2, LogCap: GiB, BundleCap: 128 * MiB, OutputCap: 4 * GiB,
		CheckpointEvery: Duration(time.Minute), ReplaceAfter: Duration(time.Minute),
		RetainFor: Duration(30 * 24 * time.Hour), RetainRuns: 200_000, RetainAuditRows: 2_000_000, MaxQueued: 200_000,
		LeaseTTL: Duration(15 * time.Minute),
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
			return Refuse(Invalid, "%s must be from %v to %v, not %.80q", key, least, most, text)
		}
		*field = v
		return nil
	}}
}

// unlimited lifts a bound. Zero must not, since it reads as the opposite.
const unlimited = "unlimited"

// free binds a setting that check vets once it is in place. Unset is how its zero value is spelled.
func free[T comparable](key string, field *T, parse func(string) (T, error), unset string, check func() error, about string) Setting {
	value := unset
	if *field != *new(T) {
		value = fmt.Sprint(*field)
	}
	return Setting{key, value, about, func(text string) (err error) {
		if *field, text = *new(T), strings.TrimSpace(text); text != unset {
			if *field, err = parse(text); err != nil || *field == *new(T) && unset == unlimited {
				return Refuse(Invalid, "%s cannot be %.80q: it is %s, and %s lifts it", key, text, about, unset)
			}
		}
		if err := check(); err != nil {
			return Refuse(Invalid, "%s: %v", key, err)
		}
		return nil
	}}
}

func verbatim(text string) (string, error) { return text, nil }

// List returns every setting of a ceiling.
func (c *Ceiling) List() []Setting {
	check := func() error { return c.Check() }
	return []Setting{
		free("max-cpus", &c.CPUs, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }, unlimited, check, "the most CPUs of a run"),
		free("max-memory", &c.Memory, ParseSize, unlimited, check, "the most memory of a run"),
		free("max-disk", &c.Disk, ParseSize, unlimited, check, "the most disk of a run"),
		free("max-pids", &c.PIDs, strconv.Atoi, unlimited, check, "the most processes and threads of a run"),
		free("max-timeout", &c.Timeout, ParseDuration, unlimited, check, "the longest time of an attempt"),
		free("max-network", &c.Network, verbatim, NetworkGranted, check, "the most network of a run: none, public or granted"),
	}
}

// List returns every setting.
func (s *Settings) List() []Setting {
	const second, day, tebibyte = Duration(time.Second), Duration(24 * time.Hour), 1024 * GiB
	images := &s.Images
	check := func() error { return images.Check() }
	return append([]Setting{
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
		bind("lease-ttl", &s.LeaseTTL, ParseDuration, 3*second, day, "how long a run keeps its secrets when its node is cut off"),
		free("push-scan", &s.PushScan, func(text string) (ScanMode, error) { return ScanMode(text), nil }, string(ScanValues),
			func() error { return s.PushScan.Check() }, "what a push through the git proxy is scanned for: values, shapes or off"),
		free("auto-upgrade", &s.AutoUpgrade, strconv.ParseBool, "false", func() error { return nil }, "whether nodes that join or return get the build of the latest upgrade"),
		bind("min-build", &s.MinBuild, func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }, 0, 99991231235959, "the earliest build of cloopd that is given runs"),
		free("image-never-pull", &images.NeverPull, strconv.ParseBool, "false", check, "whether an image must be on the node already"),
		free("image-registries", &images.Registries, verbatim, "any", check, "the registries that images may come from, with commas between"),
		free("image-require-digest", &images.RequireDigest, strconv.ParseBool, "false", check, "whether an image must be named by its digest"),
		free("image-key", &images.Key, verbatim, "none", check, "the public key that must have signed an image, in PEM"),
	}, s.Ceiling.List()...)
}

// With returns the settings with one of them changed.
func (s Settings) With(key, value string) (Settings, error) {
	changed := s
	if err := Change(changed.List(), key, value); err != nil {
		return s, err
	}
	return changed, nil
}

// Change sets the field behind one of the settings. After an error that field is not to be used.
func Change(settings []Setting, key, value string) error {
	for _, entry := range settings {
		if entry.Named(key) {
			return entry.set(value)
		}
	}
	return NoSuchSetting(key)
}

// Named reports whether key is the setting's, with dashes or underscores.
func (s Setting) Named(key string) bool { return s.Key == strings.ReplaceAll(key, "_", "-") }

// NoSuchSetting refuses a key that no setting has.
func NoSuchSetting(key string) *Refusal {
	return Refuse(NotFound, "there is no setting %.40q", key).Hint("cloopd mesh get")
}
