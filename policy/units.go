package policy

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Size is a count of bytes. JSON gives it as a number, or as text for ParseSize.
type Size int64

// Binary units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

// ParseSize reads sizes such as 512m, 2g and 2GiB. Units are binary, and a bare number is MiB.
func ParseSize(text string) (Size, error) {
	spelled := strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(spelled, 64); err == nil {
		spelled += "m"
	} else if strings.HasSuffix(spelled, "i") {
		spelled += "B" // as Kubernetes writes them
	}
	n, err := units.RAMInBytes(spelled)
	// A fraction of a byte must not become 0, which sets no limit.
	if err != nil || n < 0 || n == math.MaxInt64 || n == 0 && !isZero(spelled) {
		return 0, fmt.Errorf("%q is not a size such as 512m or 2g", text)
	}
	return Size(n), nil
}

func isZero(size string) bool {
	return strings.Trim(strings.TrimRight(strings.ToLower(size), "kmgtpib "), "0.") == ""
}

func (s Size) String() string {
	return units.CustomSize("%.4g %s", float64(s), 1024, []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"})
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Size) UnmarshalJSON(data []byte) (err error) {
	var text string
	if len(data) == 0 || data[0] != '"' || json.Unmarshal(data, &text) != nil {
		return json.Unmarshal(data, (*int64)(s))
	}
	*s, err = ParseSize(text)
	return err
}

// Duration is a time.Duration that is written as text, such as "1h30m".
type Duration time.Duration

// ParseDuration reads Go's durations, and whole days such as 14d. It refuses negative ones.
func ParseDuration(text string) (Duration, error) {
	spelled := strings.TrimSpace(text)
	if days, ok := strings.CutSuffix(spelled, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return Duration(time.Duration(n) * 24 * time.Hour), nil
		}
	}
	d, err := time.ParseDuration(spelled)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 90s, 15m, 2h or 7d", text)
	}
	return Duration(d), nil
}

// Std returns d as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

func (d Duration) String() string {
	const day = 24 * time.Hour
	if d.Std() > day && d.Std()%day == 0 && d.Std()/day <= math.MaxUint16 {
		return fmt.Sprintf("%dd", d.Std()/day)
	}
	text := d.Std().String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}
