package consensus

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// inviteMemory is how long past its end an invite is remembered, so that its refusal can say why.
const inviteMemory = 7 * 24 * time.Hour

func (c *change) putNode(n policy.Node) {
	if old := c.nodes[n.ID]; old != nil && old.Trusted() && !n.Trusted() {
		c.distrust(old)
	}
	c.nodes[n.ID] = &n
	c.put(bucketNodes, string(n.ID), &n)
	c.meta.Roster = c.here()
}

func (c *change) putInvite(inv *Invite) {
	c.invites[inv.Fingerprint] = inv
	c.put(bucketInvites, inv.Fingerprint, inv)
}

func (c *change) dropInvites(match func(*Invite) bool) {
	for fingerprint, inv := range c.invites {
		if match(inv) {
			delete(c.invites, fingerprint)
			c.drop(bucketInvites, fingerprint)
		}
	}
}

func (c *change) invite(cmd *Invite) {
	if c.invites[cmd.Fingerprint] != nil {
		return
	}
	c.dropInvites(func(old *Invite) bool {
		over := c.meta.Time.Sub(old.Expires)
		return over > inviteMemory || old.Runner != nil && over > runnerMemory
	})
	c.putInvite(cmd)
	c.audit("invite.create", cmd.Fingerprint, "uses", strconv.Itoa(cmd.Uses), "voter", strconv.FormatBool(cmd.Voter),
		"expires", cmd.Expires.Format(time.RFC3339), "labels", policy.LabelText(cmd.Labels))
}

// CheckJoin refuses what applying cmd at the given mesh time would refuse for its invite.
func (s *State) CheckJoin(cmd *Join, now time.Time) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.checkJoin(cmd, now)
}

func (s *State) checkJoin(cmd *Join, now time.Time) error {
	inv := s.invites[cmd.Fingerprint]
	if s.removed[cmd.Node] != nil {
		return policy.Refuse(policy.Forbidden, "this node was removed from the mesh").Hint("join with an empty data folder")
	}
	if n := s.nodes[cmd.Node]; n != nil && inv != nil && slices.Contains(inv.UsedBy, n.Name) {
		return nil // a repeat
	}
	if inv != nil && (inv.Runner != nil) != cmd.Runner {
		return policy.Refuse(policy.Invalid, "a pool's invite is for cloopd runner, and any other for cloopd up --join")
	}
	return inv.check(now)
}

func (inv *Invite) check(now time.Time) error {
	const again = "cloopd invite, on a voter, makes a new one"
	switch {
	case inv == nil || inv.Uses < 1:
		return policy.Refuse(policy.Forbidden, "this mesh does not know the invite: it is mistyped, or expired long ago").Hint(again)
	case len(inv.UsedBy) >= inv.Uses:
		last := inv.UsedBy[len(inv.UsedBy)-1]
		return policy.Refuse(policy.Forbidden, "the invite was already used, by %s", last).
			Hint("%s; if you do not know that node, cloopd node remove %s", again, last)
	case !now.Before(inv.Expires):
		return policy.Refuse(policy.Forbidden, "the invite expired %s ago", now.Sub(inv.Expires).Round(time.Second)).
			Hint("%s, and --ttl makes it last longer", again)
	}
	return nil
}

func (c *change) endInvites() {
	for _, fingerprint := range slices.Sorted(maps.Keys(c.invites)) {
		if inv := *c.invites[fingerprint]; inv.check(c.meta.Time) == nil {
			inv.Expires = c.meta.Time
			c.putInvite(&inv)
			c.audit("invite.end", fingerprint)
		}
	}
}

func (c *change) join(cmd *Join) error {
	if err := c.checkJoin(cmd, c.meta.Time); err != nil || c.nodes[cmd.Node] != nil {
		return err
	}
	inv := c.invites[cmd.Fingerprint]
	name := cmp.Or(inv.Name, cmd.Name)
	for n := 2; c.nameTaken(name); n++ {
		if !cmd.Rename {
			return policy.Refuse(policy.Conflict, "the mesh already has a node named %s", name).Hint("choose another with --name; the invite is still good")
		}
		name = fmt.Sprintf("%.56s-%d", cmp.Or(inv.Name, cmd.Name), n)
	}
	used := *inv
	used.UsedBy = append(slices.Clone(inv.UsedBy), name)
	c.putInvite(&used)
	c.putNode(policy.Node{ID: cmd.Node, Name: name, Promoted: inv.Voter, Role: policy.Worker, Labels: inv.Labels, Runner: inv.Runner, Joined: c.meta.Time, Facts: cmd.Facts})
	c.actor = name
	c.audit("node.join", name, "id", string(cmd.Node), "invite", cmd.Fingerprint)
	return nil
}

func (c *change) nameTaken(name string) bool {
	for _, n := range c.nodes {
		if n.Name == name {
			return true
		}
	}
	return false
}

// Differs reports whether applying the report would change n.
func (r *Report) Differs(n *policy.Node) bool {
	return n.Away != r.Away || policy.Digest(n.Facts) != policy.Digest(r.Facts)
}

func (c *change) report(cmd *Report) {
	old := c.nodes[cmd.Node]
	if old == nil || !cmd.Differs(old) {
		return
	}
	n := *old
	n.Facts, n.Away = cmd.Facts, cmd.Away
	c.putNode(n)
	action := "node.report"
	if n.Away {
		action = "node.stop"
	}
	c.audit(action, n.Name, "version", n.Facts.Version, "facts", policy.Digest(n.Facts))
	for _, e := range n.Facts.Executors {
		same := func(was policy.Executor) bool {
			return was.Name == e.Name && was.Runtime == e.Runtime && was.Isolation.Verdict == e.Isolation.Verdict && !was.Pending
		}
		if e.Isolation.Verdict != "" && !e.Pending && !slices.ContainsFunc(old.Facts.Executors, same) {
			c.audit("executor.isolation", n.Name, "executor", e.Name, "runtime", e.Runtime, "verdict", string(e.Isolation.Verdict), "evidence", e.Isolation.Evidence)
		}
	}
}

func (c *change) edit(cmd *EditNode) error {
	old := c.nodes[cmd.Node]
	if old == nil {
		return policy.Refuse(policy.NotFound, "the node has been removed")
	}
	n := *old
	var action string
	var detail []string
	switch {
	case cmd.Promote && n.Runner != nil:
		return policy.Refuse(policy.Invalid, "%s is a runner, which leaves after one run", n.Name)
	case cmd.Promote:
		n.Promoted, action = true, "node.promote"
	case cmd.Demote:
		n.Promoted, action = false, "node.demote"
	case cmd.Uncordon:
		n.Hold, action = nil, "node.uncordon"
	case cmd.Define != nil || cmd.Undefine != "":
		var err error
		if action, detail, err = editExecutors(&n, cmd); err != nil {
			return err
		}
	case cmd.Hold != nil:
		n.Hold, action, detail = cmd.Hold, "node.cordon", []string{"reason", cmd.Hold.Reason}
		if cmd.Hold.Drain {
			action = "node.drain"
		}
	default:
		n.Labels = policy.Relabel(old.Labels, cmd.Label, cmd.Unlabel)
		if err := policy.CheckLabels(n.Labels); err != nil || maps.Equal(n.Labels, old.Labels) {
			return err
		}
		action, detail = "node.label", []string{"labels", policy.LabelText(n.Labels)}
	}
	if !reflect.DeepEqual(&n, old) {
		c.putNode(n)
		c.audit(action, n.Name, detail...)
	}
	if cmd.Hold != nil && !n.Trusted() { // a trusted node can read every secret anyway
		c.revokeOn(&n, action[len("node."):])
	}
	return nil
}

// editExecutors changes n, a copy, and returns the audit row's action and detail.
func editExecutors(n *policy.Node, cmd *EditNode) (action string, detail []string, err error) {
	name := cmp.Or(cmd.Define, &policy.ExecutorDef{Name: cmd.Undefine}).Name
	i := slices.IndexFunc(n.Executors, func(def policy.ExecutorDef) bool { return def.Name == name })
	n.Executors = slices.Clone(n.Executors)
	switch {
	case cmd.Define == nil && i >= 0:
		n.Executors = slices.Delete(n.Executors, i, i+1)
		fallthrough
	case cmd.Define == nil:
		return "executor.remove", []string{"executor", name}, nil
	case i >= 0:
		n.Executors[i] = *cmd.Define
	case len(n.Executors) >= policy.MaxExecutors:
		return "", nil, policy.Refuse(policy.TooLarge, "%s has %d executors, which is the limit", n.Name, policy.MaxExecutors)
	default:
		n.Executors = append(n.Executors, *cmd.Define)
	}
	return "executor.set", []string{"executor", name, "definition", policy.Digest(cmd.Define), "allow", strings.Join(policy.Names(cmd.Define.Allow), " ")}, nil
}

func (c *change) remove(cmd *RemoveNode) error {
	n := c.nodes[cmd.Node]
	if n == nil {
		return nil
	}
	if n.Trusted() {
		return policy.Refuse(policy.Conflict, "%s is still trusted", n.Name).Hint("cloopd node demote %s", n.Name)
	}
	c.dropNode(n)
	return nil
}

func (c *change) dropNode(n *policy.Node) {
	if n.Trusted() {
		c.distrust(n)
	}
	delete(c.nodes, n.ID)
	c.drop(bucketNodes, string(n.ID))
	c.removed[n.ID] = &n.Name
	c.put(bucketRemoved, string(n.ID), &n.Name)
	c.meta.Roster = c.here()
	c.audit("node.remove", n.Name, "id", string(n.ID))
}

// setRoles makes the roster follow Raft's configuration. A node that it leaves out is a worker.
func (c *change) setRoles(roles map[policy.NodeID]policy.Role) {
	for _, id := range slices.Sorted(maps.Keys(c.nodes)) {
		n := *c.nodes[id]
		role, ok := roles[id]
		if !ok {
			role = policy.Worker
		}
		if role != n.Role {
			c.audit("node.role", n.Name, "from", string(n.Role), "to", string(role))
			n.Role = role
			c.putNode(n)
		}
	}
}
