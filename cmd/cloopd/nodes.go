package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) nodeNames() (names []string) {
	if status, err := c.client.Status(c.ctx); err == nil {
		for _, n := range status.Nodes {
			names = append(names, n.Name)
		}
	}
	return names
}

func (c *cli) nodeCommand() *cobra.Command {
	var req api.NodeRequest
	deadline := policy.Duration(30 * time.Minute)
	named := func(use, short string, most int, run func(args []string) error) *cobra.Command {
		return c.completing(c.nodeNames, command(use, short, 1, most, c.online(run)))
	}
	plain := func(op api.NodeOp, short string) *cobra.Command {
		return named(string(op)+" NAME", short, 1, func(args []string) error { return c.operate(args[0], op, req) })
	}
	list := command("ls", "List the nodes", 0, 0, c.online(func([]string) error {
		status, err := c.client.Status(c.ctx)
		if err != nil {
			return err
		}
		return c.show(status.Nodes, func() { c.print(nodeTable(status)) })
	}))
	show := named("show NAME", "Describe a node", 1, func(args []string) error {
		n, err := c.client.Node(c.ctx, args[0])
		if err != nil {
			return err
		}
		return c.show(n, func() { c.print(describeNode(n)) })
	})
	label := named("label NAME K=V|K-...", "Set labels, or with K- take them off", many, func(args []string) error {
		for _, arg := range args[1:] {
			if key, off := strings.CutSuffix(arg, "-"); off && !strings.Contains(arg, "=") {
				req.Unset = append(req.Unset, key)
			} else if err := (labelFlag{&req.Set}).Set(arg); err != nil {
				return policy.Refuse(policy.Invalid, "%q: %v", arg, err)
			}
		}
		return c.operate(args[0], api.Label, req)
	})
	cordon := plain(api.Cordon, "Keep new runs off a node")
	drain := named("drain NAME", "Cordon a node, wait for its runs to end, and move its copies; a worker loses its leases, which kills runs with an env secret", 1, func(args []string) error {
		n, err := c.drain(args[0], req, deadline)
		if err != nil {
			return err
		}
		return c.show(n, func() { c.note("%s is drained; cloopd node uncordon %[1]s gives it work again", n.Name) })
	})
	remove := named("remove NAME", "Drain a node and take it out of the mesh for good", 1, func(args []string) error {
		err := c.operate(args[0], api.Remove, req)
		if policy.Refused(err, policy.Occupied) {
			if _, err = c.drain(args[0], api.NodeRequest{Reason: "being removed"}, deadline); err == nil {
				err = c.operate(args[0], api.Remove, req)
			}
		}
		return err
	})
	for _, cmd := range []*cobra.Command{cordon, drain} {
		cmd.Flags().StringVar(&req.Reason, "reason", "", "tell others why")
	}
	for _, cmd := range []*cobra.Command{drain, remove} {
		cmd.Flags().Var(durationFlag(&deadline), "deadline", "stop waiting for the drain after this long")
	}
	remove.Flags().BoolVar(&req.Force, "force", false, "do not drain: give up its runs, and data that only it has")
	return parent("node", "See and operate the mesh's nodes", list, show, label,
		plain(api.Promote, "Trust a node with the mesh's state and keys, so that it can vote"), plain(api.Demote, "Make a node a worker"),
		cordon, drain, plain(api.Uncordon, "End a cordon or a drain"), remove, c.upgradeCommand())
}

func (c *cli) operate(name string, op api.NodeOp, req api.NodeRequest) error {
	var trusted bool
	if op == api.Demote || op == api.Remove {
		before, err := c.client.Node(c.ctx, name)
		trusted = err == nil && before.Role != policy.Worker
	}
	done := c.doing(fmt.Sprintf("node %s %s", op, name))
	n, err := c.client.Operate(c.ctx, name, op, req)
	if done(); err != nil {
		return err
	}
	if trusted {
		defer c.noteExposed()
	}
	if op == api.Cordon {
		defer c.noteTakenBack(name)
	}
	return c.show(n, func() {
		switch {
		case op == api.Remove:
			c.note("%s is removed", name)
		case op == api.Promote && n.Role == policy.Worker:
			c.note("%s is promoted, and gets the log when it answers the leader again", name)
		case op == api.Promote && n.Role == policy.Standby:
			c.note("%s is a standby: it has the log, and gets a vote when that keeps the voters odd or one has to be replaced", name)
		default:
			c.note("%s", strings.Join(append([]string{fmt.Sprintf("%s is a %s, %s", name, n.Role, n.State)}, remarks(n)...), "; "))
		}
	})
}

// drain returns the node once it runs nothing and holds nothing.
func (c *cli) drain(name string, req api.NodeRequest, deadline policy.Duration) (*api.Node, error) {
	n, err := c.client.Operate(c.ctx, name, api.Drain, req)
	var said string
	for began := time.Now(); err == nil; {
		left := "the leader"
		switch {
		case n.Held == nil:
		case n.State != policy.Draining:
			return nil, policy.Refuse(policy.Conflict, "the drain of %s was lifted", name)
		case n.Running+*n.Held == 0:
			return n, nil
		case n.Running == 0 && !c.hasKeeper(name):
			return nil, policy.Refuse(policy.Conflict, "%s runs nothing more, but no other trusted node is ready to take the data of its %s", name, counted(*n.Held, "run")).
				Hint("cloopd node promote another node")
		default:
			left = fmt.Sprintf("%s to end and the data of %s to move", counted(n.Running, "run"), counted(*n.Held, "run"))
		}
		if time.Since(began) >= deadline.Std() {
			return nil, policy.Refuse(policy.Conflict, "after %s the drain of %s still waits for %s", deadline, name, left).
				Hint("it goes on; cloopd ps and cloopd stop hurry it, and cloopd node uncordon %s ends it", name)
		}
		if left != said {
			said = left
			c.note("draining %s: waiting for %s", name, left)
		}
		time.Sleep(min(50*time.Millisecond+time.Since(began)/4, time.Second))
		n, err = client.Persist(c.ctx, c.trouble, func() (*api.Node, error) { return c.client.Node(c.ctx, name) })
	}
	return nil, err
}

// hasKeeper reports whether a node besides the named one may come to take copies. When in doubt it says yes.
func (c *cli) hasKeeper(name string) bool {
	status, err := c.client.Status(c.ctx)
	return err != nil || slices.ContainsFunc(status.Nodes, func(n api.Node) bool {
		return n.Name != name && n.Role != policy.Worker && n.State != policy.Draining
	})
}
