package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/drivers/kubernetes"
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
	secrets := slices.DeleteFunc([]string{d.config.APIKey, d.config.OIDCSecretFile}, func(path string) bool { return path == "" })
	d.sandbox = sandbox.New(sandbox.Config{Dir: scratch, Hide: d.Hide, Secrets: secrets, Expose: d.config.Expose})
	plain, engine := process.New(), d.config.Engine
	shelf := harness.New(d.dir.Path(datadir.HarnessesDir), drivers.HostPath(), d.config.InstallHarness, d.Log)
	d.offers = &executor.Offers{Log: d.Log, Harnesses: shelf, Driver: func(def policy.ExecutorDef) (driver drivers.Driver, forbidden string) {
		switch def.Driver {
		case policy.DriverSandbox:
			return d.sandbox, ""
		case policy.DriverProcess:
			if !d.config.AllowHostProcess {
				forbidden = "runs nothing outside a sandbox: it was not started with --allow-host-process"
			}
			return plain, forbidden
		case policy.DriverKubernetes:
			return kubernetes.New(kubernetes.Config{
				Dir: scratch, Node: policy.Fingerprint(datadir.Public(d.id.Key)), ExecutorDef: def, Access: d.clusterAccess,
				Images: func() policy.ImagePolicy { return d.mesh.Roster().Settings.Images },
			}), ""
		}
		if engine == datadir.NoEngine || engine != "" && cmp.Or(def.Engine, engine) != engine {
			forbidden = "its node was started with --engine " + engine
		}
		return container.New(container.Config{Dir: scratch, Hide: d.Hide, Engine: cmp.Or(def.Engine, engine), Runtime: def.Runtime, Args: d.config.EngineArg}), forbidden
	}}
	return nil
}

// clusterAccess returns what an executor's kubeconfig names. A secret is read from this node's own copy of the state, and goes no further.
func (d *daemon) clusterAccess(ctx context.Context, name string) (kube.Access, error) {
	if name == policy.InCluster {
		if !d.config.AllowInCluster {
			return kube.Access{}, errors.New("its node was not started with --allow-in-cluster")
		}
		return kube.InCluster()
	}
	if self := d.mesh.Roster().Node(d.mesh.Self); self == nil || !self.Trusted() {
		return kube.Access{}, errors.New("a kubeconfig stays on the trusted nodes; define the executor on one, or use --kubeconfig " + policy.InCluster)
	}
	var secret *consensus.Secret
	// The copy may be starting, or a moment behind.
	for began := time.Now(); secret == nil; {
		if state := d.replica.Local(); state != nil {
			secret, _ = state.Secret(name)
		}
		if secret == nil && (time.Since(began) > 3*time.Second || !host.Sleep(ctx, 50*time.Millisecond)) {
			return kube.Access{}, fmt.Errorf("there is no secret %s; run cloopd secret add %[1]s --kind kubeconfig", name)
		}
	}
	if secret.Kind != policy.SecretKubeconfig {
		return kube.Access{}, fmt.Errorf("the secret %s is of the kind %s, not kubeconfig", name, secret.Kind)
	}
	value, err := d.mesh.Keys().UnsealSecret(name, secret.Sealed)
	if err != nil {
		return kube.Access{}, err
	}
	return kube.ParseKubeconfig(value)
}
