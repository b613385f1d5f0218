package executor

import (
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
)

// The sweep removes each entry whose key is not a live attempt's.
func TestAnOutcomeBeingSavedBelongsToItsAttempt(t *testing.T) {
	const key = "abc.1"
	dir := t.TempDir()
	pending, err := renameio.NewPendingFile(filepath.Join(dir, key+outcomeSuffix), renameio.WithTempDir(dir))
	if err != nil {
		t.Fatal(err)
	}
	defer pending.Close()
	for _, entry := range []string{filepath.Base(pending.Name()), key + outcomeSuffix, key + recordSuffix, key + boxSuffix} {
		if got := keyOf(entry); got != key {
			t.Errorf("keyOf(%q) = %q, want %q", entry, got, key)
		}
	}
}
