package consensus

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Secret is a secret as the state keeps it.
type Secret struct {
	policy.Secret
	Sealed []byte `json:"sealed"`
	// Size is that of the value, and Key tells the request that set it from a repeat.
	Size int    `json:"size"`
	Key  string `json:"key"`
	// Generation counts the rotations before the key that it is sealed under.
	Generation int `json:"generation,omitempty"`
	// Distrusted counts the nodes that had lost the mesh's trust when the value was set.
	Distrusted int `json:"distrusted,omitempty"`
}

// EditSecret is one change to the secrets.
type EditSecret struct {
	// Put adds one or, with Replace, changes its value.
	Put     *Secret `json:"put,omitempty"`
	Replace bool    `json:"replace,omitempty"`
	Remove  string  `json:"remove,omitempty"`
	// Reseal has secrets as they were read, but sealed under a later key.
	Reseal []*Secret `json:"reseal,omitempty"`
}

// Rotate makes a key, which a majority of the voters has on disk, the mesh's latest.
type Rotate struct {
	Next policy.Successor `json:"next"`
	// After and Distrusted are the counts of keys and of distrusted nodes from before the key was made.
	After      int `json:"after"`
	Distrusted int `json:"distrusted"`
}

// NoSuchSecret refuses a name that no secret has.
func NoSuchSecret(name string) error {
	return policy.Refuse(policy.NotFound, "there is no secret %.80s", policy.Note(name)).Hint("cloopd secret ls")
}

// Secret returns the secret with this name, or nil.
func (s *State) Secret(name string) (*Secret, error) {
	return get[Secret](&s.store, bucketSecrets, name)
}

// Secrets visits the secrets by name, with Exposed filled in, until visit returns false.
func (s *State) Secrets(visit func(*Secret) (bool, error)) error {
	distrusted, _ := s.Distrusted()
	return scan(&s.store, span{bucket: bucketSecrets, page: 64}, func(_ string, stored *Secret) (bool, error) {
		secret := *stored
		secret.Exposed = strings.Join(distrusted[min(secret.Distrusted, len(distrusted)):], ", ")
		return visit(&secret)
	})
}

// Distrusted names the nodes that have held the keys and lost the mesh's trust, and says whether one of them has the latest.
func (s *State) Distrusted() (names []string, rotationDue bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.meta.Distrusted, len(s.meta.Distrusted) > s.meta.RotatedFor
}

func (c *change) distrust(n *policy.Node) {
	c.meta.Distrusted = append(slices.Clip(c.meta.Distrusted), n.Name)
}

func (c *change) rotate(cmd *Rotate) error {
	if slices.ContainsFunc(c.meta.Keys, func(s policy.Successor) bool { return s.Key.Equal(cmd.Next.Key) }) {
		return nil
	}
	if len(c.meta.Keys) != cmd.After {
		return policy.Refuse(policy.Conflict, "the keys have just been rotated").Hint("try again")
	}
	c.meta.Keys, c.meta.RotatedFor, c.meta.Roster = append(slices.Clip(c.meta.Keys), cmd.Next), cmd.Distrusted, c.here()
	c.audit("mesh.rotate-keys", policy.Fingerprint(cmd.Next.Key), "generation", strconv.Itoa(len(c.meta.Keys)))
	return nil
}

func (c *change) editSecret(cmd *EditSecret) error {
	for _, fresh := range cmd.Reseal {
		if old := read[Secret](c, bucketSecrets, fresh.Name); old != nil && old.Key == fresh.Key && !bytes.Equal(old.Sealed, fresh.Sealed) {
			resealed := *old
			resealed.Sealed, resealed.Generation = fresh.Sealed, fresh.Generation
			c.put(bucketSecrets, old.Name, &resealed)
			c.audit("secret.reseal", old.Name)
		}
	}
	if cmd.Put != nil {
		return c.putSecret(*cmd.Put, cmd.Replace)
	}
	old := read[Secret](c, bucketSecrets, cmd.Remove)
	if old == nil {
		return nil
	}
	c.retire(old)
	for _, p := range c.grantees(old.Name) {
		c.revokeGrant(*p, &EditProject{Revoke: old.Name})
	}
	c.drop(bucketSecrets, old.Name)
	c.meta.Secrets--
	c.audit("secret.remove", old.Name)
	return nil
}

// grantees returns the projects that have a grant of the secret, by name.
func (c *change) grantees(secret string) (projects []*policy.Project) {
	for _, name := range slices.Sorted(maps.Keys(c.projects)) {
		if p := c.projects[name]; slices.ContainsFunc(p.Grants, func(g policy.Grant) bool { return g.Secret != nil && g.Name == secret }) {
			projects = append(projects, p)
		}
	}
	return projects
}

func (c *change) putSecret(s Secret, replace bool) error {
	old := read[Secret](c, bucketSecrets, s.Name)
	switch {
	case old != nil && old.Key == s.Key:
		return nil
	case old != nil && !replace:
		return policy.Refuse(policy.Conflict, "there already is a secret named %s", s.Name).Hint("--replace gives it a new value")
	case old != nil && old.Credential != s.Credential:
		return policy.Refuse(policy.Conflict, "the secret %s keeps its kind, host and account, which its grants rely on", s.Name).Hint("cloopd secret rm %s, and add it again", s.Name)
	case old == nil && c.meta.Secrets >= policy.MaxSecrets:
		return policy.Refuse(policy.TooLarge, "the mesh has %d secrets, which is the limit", policy.MaxSecrets)
	}
	for _, p := range c.grantees(s.Name) {
		if err := c.checkDelivered(p, &s); err != nil {
			return err
		}
	}
	action := "secret.add"
	if s.Version, s.Changed, s.By = 1, c.meta.Time, c.actor; old == nil {
		c.meta.Secrets++
	} else {
		s.Version, action = old.Version+1, "secret.replace"
		c.retire(old)
	}
	c.put(bucketSecrets, s.Name, &s)
	c.audit(action, s.Name, "kind", string(s.Kind), "host", s.Host, "version", strconv.Itoa(s.Version))
	return nil
}

// checkDelivered refuses s, as it is about to be, if the project's runs could not be given all their values.
func (c *change) checkDelivered(p *policy.Project, s *Secret) error {
	if !s.Kind.Delivered() {
		return nil
	}
	total := s.Size
	for _, g := range p.Grants {
		if g.Delivered() && g.Name != s.Name {
			if other := read[Secret](c, bucketSecrets, g.Name); other != nil {
				total += other.Size
			}
		}
	}
	if total > policy.MaxDeliveredBytes {
		return policy.Refuse(policy.TooLarge, "the runs of project %s would be given %s of secrets, and the limit is %s", p.Name, policy.Size(total), policy.Size(policy.MaxDeliveredBytes))
	}
	return nil
}

// retire has the attempts that leased a value fetch their lease anew, and keeps the value for the scan of their pushes.
func (c *change) retire(old *Secret) {
	const most = 16
	for _, id := range c.leaseholders(func(r *policy.Run) bool {
		return slices.ContainsFunc(r.Project.Grants, func(g policy.Grant) bool { return g.Secret != nil && g.Name == old.Name })
	}) {
		c.editLease(c.live[id], len(c.live[id].Attempts), func(l *policy.Lease) {
			l.Serial++
			l.Former = append(slices.Clone(l.Former[max(len(l.Former)-most, 0):]), policy.SealedValue{Name: old.Name, Sealed: old.Sealed})
		})
	}
}
