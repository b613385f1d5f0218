// Package need skips the tests that a machine cannot run. In CI, which must run them all, it fails them.
package need

import (
	"os"
	"testing"
)

// Missing ends a test for want of a component.
func Missing(t testing.TB, component string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI lacks %s", component)
	}
	t.Skipf("this machine lacks %s", component)
}

// Root is Missing unless the test runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Getuid() != 0 {
		Missing(t, "root")
	}
}
