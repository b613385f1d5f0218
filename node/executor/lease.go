package executor

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// Where a later daemon finds a lease: its times in the attempt's folder, and its values in the vault.
const (
	timesFile  = "lease.json"
	valuesFile = "values.json"
)

// lease is an attempt's lease as its node has it.
type lease struct {
	// changed is sent to when the leader describes the run anew.
	changed chan struct{}

	mu     sync.Mutex
	times  leaseTimes
	values leaseValues
	// unknown is true if the values that the workload had are lost, as after a reboot.
	unknown bool
}

type leaseTimes struct {
	Serial int `json:"serial"`
	// Until has the uptime at which each grant ends.
	Until map[string]time.Duration `json:"until"`
	// Renew is the uptime at which to ask again.
	Renew time.Duration `json:"renew"`
}

type leaseValues struct {
	Now map[string][]byte `json:"now"`
	// Ever has all that the attempt was given.
	Ever []leak.Value `json:"ever"`
}

// hasSecrets reports whether the attempt began with a secret, and so has a drivers.Lease.
func (a *attempt) hasSecrets() bool {
	return slices.ContainsFunc(a.record.Run.Leased(), func(g policy.Grant) bool { return g.Secret != nil })
}

// borrow takes or renews the lease. Its time counts from before the question, so it ends here no later than the leader believes.
func (a *attempt) borrow(ctx context.Context) error {
	asked := host.Uptime()
	b, err := mesh.Insist(ctx, a.mesh, mesh.Borrow, a.ref())
	if err != nil {
		return err
	}
	a.mesh.Count(1, "lease_renewals_total")
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	l := &a.lease
	l.times = leaseTimes{Serial: b.Serial, Until: map[string]time.Duration{}, Renew: asked + a.mesh.Roster().Settings.LeaseTTL.Std()/3}
	for name, lasts := range b.For {
		l.times.Until[name] = asked + lasts
	}
	l.values.Now = b.Values
	for _, g := range a.record.Run.Project.Grants {
		value, given := b.Values[g.Name]
		if given && g.Secret.Kind == policy.SecretRegistry {
			l.remember(g.Name, policy.RegistryPassword(value))
		}
		if given {
			l.remember(g.Name, value)
		}
	}
	return nil
}

func (l *lease) remember(name string, value []byte) {
	if !slices.ContainsFunc(l.values.Ever, func(v leak.Value) bool { return slices.Equal(v.Bytes, value) }) {
		l.values.Ever = append(l.values.Ever, leak.Value{Name: name, Bytes: value})
	}
}

// saveLease writes the lease down for a later daemon. The values must be there before the workload has them.
func (a *attempt) saveLease() error {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	dir := a.boxDir(a.key)
	if a.hasSecrets() && !a.lease.unknown {
		vault, err := drivers.Vault(dir)
		if err != nil {
			return err
		}
		values, _ := json.Marshal(a.lease.values) // plain data
		if err := renameio.WriteFile(filepath.Join(vault, valuesFile), values, 0o600, renameio.WithTempDir(vault)); err != nil {
			return err
		}
	}
	times, _ := json.Marshal(a.lease.times)
	return os.WriteFile(filepath.Join(dir, timesFile), times, 0o600) // a torn one reads as lapsed until the leader answers
}

// loadLease reverses saveLease, as far as it can.
func (a *attempt) loadLease() {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	read := func(dir, name string, into any) bool {
		data, err := os.ReadFile(filepath.Join(dir, name))
		return err == nil && json.Unmarshal(data, into) == nil
	}
	dir := a.boxDir(a.key)
	if read(dir, timesFile, &a.lease.times); a.hasSecrets() {
		vault, err := drivers.Vault(dir)
		a.lease.unknown = err != nil || !read(vault, valuesFile, &a.lease.values)
	}
}

// held returns the grants that the attempt has now, and the uptime at which each ends.
func (a *attempt) held() ([]policy.Grant, map[string]time.Duration) {
	a.lease.mu.Lock()
	until := a.lease.times.Until
	a.lease.mu.Unlock()
	now := host.Uptime()
	return slices.DeleteFunc(a.current().Leased(), func(g policy.Grant) bool { return until[g.Name] <= now || a.superseded.Err() != nil }), until
}

// guardTree has the tree refuse to give out the attempt's values. It fails if they are not known.
func (a *attempt) guardTree() error {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	if !slices.ContainsFunc(a.record.Run.Leased(), func(g policy.Grant) bool { return g.Delivered() }) {
		return nil
	}
	if a.tree.Secrets = leak.Compile(a.lease.values.Ever, false); a.lease.unknown {
		return policy.Refuse(policy.Conflict, "its files are withheld: %s no longer knows the secrets that they must be checked for", a.mesh.Name)
	}
	return nil
}

// holdLease renews the lease and carries out its changes, until ctx ends.
func (a *attempt) holdLease(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { a.renewLease(ctx) })
	// Taking back needs no leader, so it never waits for one.
	for was := ""; ; {
		grants, _ := a.held()
		a.lease.mu.Lock()
		times := a.lease.times
		a.lease.mu.Unlock()
		serial := a.current().Latest().Lease.Serial
		if now := policy.Digest([]any{grants, times, serial}); now != was {
			err := a.applyLease()
			if err == nil {
				was = now
			}
			if a.current().Latest().Lease.Done < serial {
				asking.Go(func() { a.acknowledge(ctx, serial, err) })
			}
		}
		select {
		case <-a.lease.changed:
		case <-time.After(policy.CheckInterval): // which also notices a lapse, even across a sleep
		case <-ctx.Done():
			return
		}
	}
}

func (a *attempt) renewLease(ctx context.Context) {
	for ok := true; ok; ok = host.Sleep(ctx, policy.CheckInterval/5) {
		a.lease.mu.Lock()
		times := a.lease.times
		a.lease.mu.Unlock()
		if (host.Uptime() >= times.Renew || a.current().Latest().Lease.Serial > times.Serial) && a.borrow(ctx) == nil {
			wake(a.lease.changed)
		}
	}
}

// applyLease brings the door and the box in line with what the attempt holds.
func (a *attempt) applyLease() error {
	a.allow()
	if a.record.Direct != "" && !a.current().Latest().Lease.Holds(a.record.Direct) {
		a.kill("killed, since the grant " + a.record.Direct + " was revoked and its packets cannot be called back")
	}
	if !a.hasSecrets() && a.record.Direct == "" {
		return a.saveLease()
	}
	saved := a.saveLease()
	lease, err := a.boxLease(saved == nil)
	if err == nil {
		err = a.box.Lease(*lease)
	}
	if saved != nil {
		return saved
	}
	return err
}

func (a *attempt) acknowledge(ctx context.Context, serial int, failure error) {
	report := consensus.Return{AttemptRef: a.ref(), Serial: serial}
	if failure == nil {
		_, _ = mesh.Insist(ctx, a.mesh, mesh.Return, report) // the attempt's outcome says the same
		return
	}
	report.Failure = failure.Error()
	_, _ = mesh.Ask(ctx, a.mesh, mesh.Return, report) // the next try reports again
}
