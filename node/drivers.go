package node

import (
	"cmp"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/drivers/process"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/executor"
	"github.com/cloopd/cloopd/node/harness"
	"github.com/cloopd/cloopd/policy"
)

// openDrivers makes the node's offers, within what its config allows.
func (d *daemon) openDrivers() error {
	scratch, err := d.dir.Sub(datadir.DriversDir)
	if err != nil {
		return err
	}
	d.sandbox = sandbox.New(sandbox.Config{Dir: scratch, Hide: d.Hide, Expose: d.config.Expose})
	host, engine := process.New(), d.config.Engine
	shelf := harness.New(d.dir.Path(datadir.HarnessesDir), drivers.HostPath(), d.config.InstallHarness, d.Log)
	d.offers = &executor.Offers{Log: d.Log, Harnesses: shelf, Driver: func(def policy.ExecutorDef) (driver drivers.Driver, forbidden string) {
		switch def.Driver {
		case policy.DriverSandbox:
			return d.sandbox, ""
		case policy.DriverProcess:
			if !d.config.AllowHostProcess {
				forbidden = "runs nothing outside a sandbox: it was not started with --allow-host-process"
			}
			return host, forbidden
		}
		if engine == datadir.NoEngine || engine != "" && cmp.Or(def.Engine, engine) != engine {
			forbidden = "its node was started with --engine " + engine
		}
		return container.New(container.Config{Dir: scratch, Hide: d.Hide, Engine: cmp.Or(def.Engine, engine), Runtime: def.Runtime, Args: d.config.EngineArg}), forbidden
	}}
	return nil
}
