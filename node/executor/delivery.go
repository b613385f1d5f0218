package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net"
	"path"
	"slices"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/node/door"
	"github.com/cloopd/cloopd/node/egress"
	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/node/kubemon"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/modelrelay"
	"github.com/cloopd/cloopd/policy"
)

// registryFile is where container tools find the attempt's registry secrets, in its folder of secrets.
const registryFile = ".docker/config.json"

func (a *attempt) isolated() bool { return a.spec.Driver != policy.DriverProcess }

// openDoor gives an attempt that needs one its door. The box can use it once it listens.
func (a *attempt) openDoor() {
	if !a.record.Run.NeedsDoor() {
		return
	}
	a.door = door.New(door.Config{Mesh: a.mesh, Dial: a.dial, Dir: a.boxDir(a.key), Pass: func() mesh.Pass {
		return mesh.Pass{AttemptRef: a.ref(), Serial: cmp.Or(a.current().Latest().Lease, &policy.Lease{}).Serial}
	}})
	a.allow()
}

func (a *attempt) listenAtDoor() error {
	if a.door == nil {
		return nil
	}
	listener, err := drivers.ListenDoor(a.boxDir(a.key))
	if err == nil {
		a.door.Serve(listener)
	}
	return err
}

// allow has the door let through what the attempt holds now.
func (a *attempt) allow() {
	if a.door != nil {
		grants, _ := a.held()
		a.door.Allow(a.spec.Reach(policy.EgressOf(grants)), slices.ContainsFunc(grants, func(g policy.Grant) bool { return g.Proxied() }),
			len(cmp.Or(a.current().Latest().Lease, &policy.Lease{}).Revoked))
	}
}

// dialProxies connects this node's own git to the proxies, as if through the attempt's door.
func (a *attempt) dialProxies(ctx context.Context) (net.Conn, error) {
	if a.door == nil {
		return nil, policy.Refuse(policy.Forbidden, "the run has no grant for a forge")
	}
	return a.door.DialProxies(ctx)
}

// wiring returns what points the workload's tools at the door, and where it finds its files.
func (a *attempt) wiring() (all loan.Wiring, dir string, err error) {
	if a.hasSecrets() {
		if dir, err = drivers.SecretsDir(a.boxDir(a.key), a.isolated()); err != nil {
			return all, "", err
		}
		all.Env = []string{"CLOOP_SECRETS=" + dir}
	}
	if a.door == nil {
		return all, dir, nil
	}
	at, grants := loan.Door{URL: "http://" + drivers.DoorFor(a.boxDir(a.key), a.isolated()).Address.String(), Dir: dir}, a.record.Run.Leased()
	parts := []loan.Wiring{gitproxy.Wiring(at, grants), modelrelay.Wiring(at, grants), kubemon.Wiring(at, grants)}
	if !a.spec.Reach(policy.EgressOf(grants)).Empty() {
		parts = append(parts, egress.Wiring(at))
	}
	all.Files = map[string][]byte{}
	for _, part := range parts {
		all.Env = append(all.Env, part.Env...)
		maps.Copy(all.Files, part.Files)
	}
	return all, dir, nil
}

// provide gives the job its door and its secrets. The run's own variables win over theirs.
func (a *attempt) provide(job *drivers.Job) error {
	if a.door != nil {
		job.Door = drivers.DoorFor(job.Dir, a.isolated())
	}
	wiring, dir, err := a.wiring()
	if err != nil {
		return err
	}
	env := wiring.Env
	if a.record.Run.Latest().Lease != nil {
		grants, _ := a.held()
		for _, g := range a.record.Run.Leased() {
			if !slices.ContainsFunc(grants, func(held policy.Grant) bool { return held.Name == g.Name }) {
				return policy.Refuse(policy.Conflict, "the grant %s ended before the run could start", g.Name)
			}
			env = append(env, a.variables(g, dir)...)
		}
		err = a.saveLease()
	}
	if job.Env = append(env, job.Env...); err == nil && (a.hasSecrets() || a.record.Direct != "") {
		job.Lease, err = a.boxLease(true)
	}
	return cmp.Or(err, a.listenAtDoor())
}

// variables returns the K=V pairs by which the workload finds a delivered secret.
func (a *attempt) variables(g policy.Grant, dir string) []string {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	switch {
	case g.Variable():
		return []string{g.Name + "=" + string(a.lease.values.Now[g.Name])}
	case g.Delivered() && g.Secret.Kind == policy.SecretRegistry:
		return []string{"DOCKER_CONFIG=" + path.Join(dir, path.Dir(registryFile)), "REGISTRY_AUTH_FILE=" + path.Join(dir, registryFile)}
	case g.Delivered() && policy.IsVariable(g.Name):
		return []string{g.Name + "=" + path.Join(dir, g.Name)}
	}
	return nil
}

// boxLease returns what the box may have now. Unless deliver is set, that is no value.
func (a *attempt) boxLease(deliver bool) (*drivers.Lease, error) {
	wiring, _, err := a.wiring()
	grants, until := a.held()
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	l := &drivers.Lease{Redact: a.lease.values.Ever}
	for _, name := range slices.Sorted(maps.Keys(wiring.Files)) {
		l.Files = append(l.Files, drivers.SecretFile{Name: name, Content: wiring.Files[name]})
	}
	type login struct {
		Auth []byte `json:"auth"`
	}
	logins, registries := map[string]login{}, drivers.SecretFile{Name: registryFile}
	for _, g := range grants {
		switch value, given := a.lease.values.Now[g.Name]; {
		case !given || !deliver:
		case g.Secret.Kind == policy.SecretFile:
			l.Files = append(l.Files, drivers.SecretFile{Name: g.Name, Content: value, Until: until[g.Name]})
		case g.Secret.Kind == policy.SecretRegistry:
			logins[cmp.Or(map[string]string{"docker.io": "https://index.docker.io/v1/"}[g.Secret.Host], g.Secret.Host)] = login{value}
			registries.Until = min(cmp.Or(registries.Until, until[g.Name]), until[g.Name])
		}
	}
	if len(logins) > 0 {
		registries.Content, _ = json.Marshal(map[string]any{"auths": logins}) // plain data
		l.Files = append(l.Files, registries)
	}
	// A revoked grant has no time, and its workload is being killed in the revoker's name.
	for _, g := range a.record.Run.Leased() {
		if ends := until[g.Name]; ends != 0 && (g.Variable() || g.Name == a.record.Direct) {
			l.KillAt = min(cmp.Or(l.KillAt, ends), ends)
		}
	}
	return l, err
}

// packets returns what the firewall lets out of the box besides the door, and notes a grant that this rests on.
func (a *attempt) packets(executor *policy.Executor) (*policy.Egress, error) {
	var wanted *policy.Egress
	var grant string
	for _, g := range a.record.Run.Leased() {
		if g.Egress != nil {
			wanted, grant = g.Egress.Packets(), g.Name
		}
	}
	if a.spec.Network == policy.NetworkPublic {
		wanted = &policy.Egress{Public: true}
	}
	if wanted != nil && executor.Unenforced[policy.FeatureEgress] == "" && (grant == "" || executor.Unenforced[policy.FeatureSecrets] == "") {
		a.record.Direct = grant
		return wanted, nil
	}
	if a.spec.Direct {
		return nil, policy.Refuse(policy.Conflict, "the network %s cannot be direct here: a grant of names or with a quota is served by the door alone", a.spec.Network)
	}
	return nil, nil
}
