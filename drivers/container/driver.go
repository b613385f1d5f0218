// Package container is the driver that runs a job in an image, through Docker or Podman.
package container

import (
	"context"
	"errors"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// Config describes one executor's use of an engine.
type Config struct {
	// Dir is a private folder that all the node's drivers share. It tells this node's containers from others'.
	Dir string
	// Hide lists host folders that no box may be shown.
	Hide []string
	// Engine is docker, podman, or empty for the first that works. Runtime is an OCI runtime's name, or empty for the engine's own.
	Engine, Runtime string
	// Args are added to the engine's run command, unless they would weaken the box.
	Args []string
}

// Driver is the container driver.
type Driver struct{ config Config }

// New returns a driver that is Pending until Detect. It does no I/O.
func New(config Config) *Driver { return &Driver{config} }

// Name implements drivers.Driver.
func (*Driver) Name() string { return policy.DriverContainer }

// Capabilities implements drivers.Driver.
func (*Driver) Capabilities() policy.Capabilities {
	return policy.Capabilities{Isolated: true, Unavailable: "this build has no container driver"}
}

// Detect finds the engine, what it enforces, and what its runtime's isolation really is.
func (*Driver) Detect(context.Context) {}

// Sweep removes this node's containers whose attempts' folders are gone.
func (*Driver) Sweep(context.Context) error { return nil }

// Owner implements drivers.Driver.
func (*Driver) Owner() *drivers.User { return nil }

// Prepare implements drivers.Driver.
func (*Driver) Prepare(drivers.Job) (any, error) { return nil, errors.ErrUnsupported }

// Destroy implements drivers.Driver.
func (*Driver) Destroy(string) error { return nil }
