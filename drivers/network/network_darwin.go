package network

import (
	"errors"

	"github.com/cloopd/cloopd/policy"
)

const needsLinux = "needs a node that runs Linux"

// Unavailable says why a way out, and a lent interface, cannot be had here.
func Unavailable() (egress, interfaces string) { return needsLinux, needsLinux }

// Connect fails.
func Connect(string, int, policy.Egress) error { return errors.New("a network " + needsLinux) }

// Lend fails.
func Lend(string, int, []policy.HostInterface) error { return errors.New("an interface " + needsLinux) }

// Return has nothing to give back.
func Return(string) error { return nil }

// Release has nothing to undo.
func Release(string) error { return nil }
