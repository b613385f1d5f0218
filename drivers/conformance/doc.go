// Package conformance holds the tests that every driver must pass, run through
// the shim as the daemon runs them, and the tests of what the sandbox adds.
package conformance
