package sandbox

import (
	"errors"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

const needsLinux = "the sandbox needs Linux; run on a Linux node, or start this one with --allow-host-process and run with --driver process"

type unavailable struct{}

// New returns a driver that says why it is unavailable.
func New(Config) drivers.Driver { return unavailable{} }

// Main does nothing.
func Main() {}

// Launch fails.
func Launch([]byte, drivers.Files) (drivers.Box, error) { return nil, errors.New(needsLinux) }

func (unavailable) Name() string                     { return policy.DriverSandbox }
func (unavailable) Owner() *drivers.User             { return nil }
func (unavailable) Prepare(drivers.Job) (any, error) { return nil, errors.New(needsLinux) }
func (unavailable) Destroy(string) error             { return nil }

func (unavailable) Capabilities() policy.Capabilities {
	return policy.Capabilities{Isolated: true, Unavailable: needsLinux}
}
