package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// grantees names, by secret, the projects that have a grant of it.
func (t *term) grantees() map[string][]string {
	projects := map[string][]string{}
	for _, p := range t.state.Projects() {
		for _, g := range p.Grants {
			if g.Secret != nil {
				projects[g.Name] = append(projects[g.Name], p.Name)
			}
		}
	}
	return projects
}

func describeSecret(s *consensus.Secret, grantees map[string][]string) api.Secret {
	return api.Secret{Secret: s.Secret, Projects: append([]string{}, slices.Sorted(slices.Values(grantees[s.Name]))...)}
}

func (t *term) secrets(_ context.Context, from *policy.Node, caller policy.Caller) ([]api.Secret, error) {
	if err := t.vouch(caller, from).RequireAdmin("list secrets"); err != nil {
		return nil, err
	}
	all, grantees := []api.Secret{}, t.grantees()
	err := t.state.Secrets(func(s *consensus.Secret) (bool, error) {
		all = append(all, describeSecret(s, grantees))
		return true, nil
	})
	return all, err
}

// editSecret returns the secret as it then is, or as it last was.
func (t *term) editSecret(ctx context.Context, from *policy.Node, req mesh.EditSecretRequest) (*api.Secret, error) {
	caller, name, grantees := t.vouch(req.Caller, from), req.Secret.Name, t.grantees()
	s, err := t.state.Secret(name)
	switch err = cmp.Or(caller.RequireAdmin("change a secret"), err); {
	case err != nil:
	case !req.Remove:
		if err = t.putSecret(ctx, caller, req); err == nil {
			s, err = t.state.Secret(name)
		}
	case s != nil:
		err = t.propose(ctx, consensus.Command{Actor: caller.String(), Secret: &consensus.EditSecret{Remove: name}})
	}
	if err != nil || s == nil {
		return nil, cmp.Or(err, consensus.NoSuchSecret(name))
	}
	return new(describeSecret(s, grantees)), nil
}

func (t *term) putSecret(ctx context.Context, caller policy.Caller, req mesh.EditSecretRequest) (err error) {
	// A value must not be sealed under a key that a distrusted node has.
	if err := cmp.Or(req.Secret.Complete(), t.renewKeys(ctx, consensus.MeshActor, false)); err != nil {
		return err
	}
	t.sealing.Lock()
	defer t.sealing.Unlock()
	distrusted, due := t.state.Distrusted()
	if due {
		return mesh.ErrAgain
	}
	keys := t.state.Roster().Keys
	s := &consensus.Secret{Secret: policy.Secret{Name: req.Secret.Name, Credential: req.Secret.Credential},
		Size: len(req.Value), Key: req.Key, Generation: len(keys), Distrusted: len(distrusted)}
	if s.Sealed, err = t.mesh.Keys().SealSecret(keys, s.Name, req.Value); err != nil {
		return err
	}
	return t.propose(ctx, consensus.Command{Actor: caller.String(), Secret: &consensus.EditSecret{Put: s, Replace: req.Replace}})
}
