// Package need skips the tests that a machine cannot run. In CI, which must run them all, it fails them.
package need

import (
	"os"
	"os/user"
	"strconv"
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

// Caller returns what a node calls the user of the test, who need not be root.
func Caller(node string) string {
	name := strconv.Itoa(os.Getuid())
	if account, err := user.LookupId(name); err == nil {
		name = account.Username
	}
	return name + "@" + node
}
