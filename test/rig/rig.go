// Package rig runs meshes of the built binary for black-box tests. Whatever it starts ends with the test.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers"
)

// binaryVariable names the binary under test. Main sets it, unless the caller has.
const binaryVariable = "CLOOPD_TEST_BINARY"

// Patience is how long a test waits for what should come at once, on a machine that may be very busy.
const Patience = 60 * time.Second

// Main builds the binary, runs the tests, cleans up and exits.
func Main(m *testing.M, cleanups ...func()) {
	dir, err := os.MkdirTemp("", "rig")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err == nil && Binary() == "" {
		build := exec.Command("go", "build", "-o", filepath.Join(dir, "cloopd"), "github.com/cloopd/cloopd/cmd/cloopd")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		if err = build.Run(); err == nil {
			err = os.Setenv(binaryVariable, filepath.Join(dir, "cloopd"))
		}
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "build cloopd:", err)
	}
	for _, cleanup := range cleanups {
		cleanup()
	}
	os.RemoveAll(dir)
	os.Exit(code)
}

// Binary returns the path of the binary under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TempDir returns a folder that every user can enter, and that is removed whatever a workload left in it.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rig")
	Check(t, err)
	t.Cleanup(func() { Check(t, drivers.RemoveAll(dir)) })
	Check(t, os.Chmod(dir, 0o755))
	dir, err = filepath.EvalSymlinks(dir)
	Check(t, err)
	return dir
}

// Eventually waits for ok, for Patience at most.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	Within(t, Patience, what, ok)
}

// Within waits for ok, for the given time at most.
func Within(t testing.TB, limit time.Duration, what string, ok func() bool) {
	t.Helper()
	for began := time.Now(); !ok(); time.Sleep(min(2*time.Millisecond+time.Since(began)/10, 200*time.Millisecond)) {
		if time.Since(began) > limit {
			t.Fatalf("gave up after %v on: %s", limit, what)
		}
	}
}

// Equal fails the test unless it got what it wants.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// MustEqual ends the test unless it got what it wants, compared in depth.
func MustEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Contains fails the test unless the text has each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
