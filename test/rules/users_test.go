package rules

import (
	"strings"
	"testing"
)

// CI runs as root, so it would not notice.
func TestBlackBoxTestsDoNotTakeTheirUserForRoot(t *testing.T) {
	for name, text := range sources(t, "_test.go") {
		if strings.HasPrefix(name, "test/") && strings.Contains(text, "root"+"@") {
			t.Errorf("%s names root as a caller; use need.Caller", name)
		}
	}
}
