package network

import (
	"errors"
	"fmt"

	"github.com/cloopd/cloopd/policy"
)

// The versions of google/nftables that can make a transaction depend on the ruleset's generation
// do not compile where an int has 32 bits. Unavailable says so, and interfaces can still be lent.

// Connect fails.
func Connect(string, int, policy.Egress) error {
	return fmt.Errorf("connect a box on 32-bit ARM: %w", errors.ErrUnsupported)
}

func disconnect(string) error       { return nil }
func obstacle(bool) (string, error) { return "", nil }
