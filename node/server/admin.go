package server

import (
	"cmp"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) operate(c *call) error {
	req := mesh.OperateRequest{Caller: c.caller, Op: api.NodeOp(c.PathValue("op"))}
	if err := c.decode(&req.NodeRequest); err != nil {
		return err
	}
	// The leader may know of a node that this one has yet to hear of.
	status, err := mesh.Ask(c.Context(), s.Mesh, mesh.Status, mesh.StatusRequest{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(status.Nodes, func(n api.Node) bool { return n.Name == c.PathValue("name") })
	if i < 0 {
		return policy.NoSuchNode(c.PathValue("name"))
	}
	req.Node = status.Nodes[i].ID
	_, err = mesh.Ask(c.Context(), s.Mesh, mesh.Operate, req)
	switch {
	case err != nil:
		return err
	case req.Op == api.Remove:
		return c.reply(status.Nodes[i], nil)
	}
	return s.node(c)
}

func (s *Server) invite(c *call) error {
	key := datadir.NewKey()
	req := mesh.InviteRequest{Caller: c.caller, Fingerprint: policy.Fingerprint(datadir.Public(key))}
	if err := c.decode(&req.InviteRequest); err != nil {
		return err
	}
	expires, err := mesh.Ask(c.Context(), s.Mesh, mesh.Invite, req)
	token := mesh.Token{Mesh: s.Mesh.Key, Key: key, Addrs: s.doors()}
	return c.reply(api.Invite{Token: token.String(), Expires: expires, Uses: cmp.Or(req.Uses, 1)}, err)
}

// doors returns addresses for an invite: this node's, and the first of a few other trusted nodes'.
func (s *Server) doors() []string {
	const own, most = 6, 10
	addrs := s.Mesh.Net.Addrs()
	addrs = slices.Clone(addrs[:min(len(addrs), own)])
	for _, n := range s.Mesh.Roster().Nodes {
		if n.Trusted() && len(n.Facts.Addrs) > 0 && len(addrs) < most && !slices.Contains(addrs, n.Facts.Addrs[0]) {
			addrs = append(addrs, n.Facts.Addrs[0])
		}
	}
	return addrs
}

func (s *Server) settings(c *call) error {
	settings := s.Mesh.Roster().Settings
	return c.reply(settings.List(), nil)
}

func (s *Server) set(c *call) error {
	var req api.SettingRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	signed, err := mesh.Ask(c.Context(), s.Mesh, mesh.Set, mesh.SetRequest{Caller: c.caller, Set: consensus.Set{Key: c.PathValue("key"), Value: req.Value}})
	if err == nil {
		_, err = s.Mesh.Adopt(signed)
	}
	if err != nil {
		return err
	}
	return s.settings(c)
}

func (s *Server) backup(c *call) error {
	var req api.BackupRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	state, _, err := s.Replica.State(c.Context())
	if err != nil {
		return err
	}
	copied, _, err := state.Copy()
	if err != nil {
		return err
	}
	defer copied.Close()
	return datadir.WriteBackup(c.stream("application/octet-stream"), req.Passphrase, s.Mesh.Keys(), copied)
}

func (s *Server) recover(c *call) error {
	removed, err := s.Replica.Recover(c.Context(), c.caller.String())
	return c.reply(api.Recovered{Node: s.Mesh.Name, Removed: append([]string{}, removed...)}, err)
}

func (s *Server) gc(c *call) (err error) {
	tight := c.flag("caches")
	var done api.Collected
	if err = c.bad; err == nil && c.caller.Admin {
		done.ExpiredRuns, err = mesh.Ask(c.Context(), s.Mesh, mesh.Expire, c.caller)
	}
	if err == nil {
		done.Freed, err = s.Store.GC(c.Context(), tight || s.Mesh.Facts().DiskFull)
	}
	return c.reply(done, err)
}
