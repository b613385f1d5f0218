// Package network gives a box's network namespace a filtered way out, and lends it interfaces of the host.
package network

import (
	"errors"

	"github.com/cloopd/cloopd/policy"
)

const unwritten = "the firewall is not written yet"

// Unavailable says why a way out, and a lent interface, cannot be had here, and the fix.
func Unavailable() (egress, interfaces string) { return unwritten, unwritten }

// Connect gives the network namespace of process pid a filtered way out.
func Connect(dir string, pid int, e policy.Egress) error { return errors.New(unwritten) }

// ResolvConf returns the /etc/resolv.conf of a box.
func ResolvConf(e policy.Egress) []byte { return nil }

// Lend moves interfaces of the host into the network namespace of process pid.
func Lend(dir string, pid int, nics []policy.HostInterface) error { return errors.New(unwritten) }

// Release undoes Connect and Lend.
func Release(dir string) error { return nil }
