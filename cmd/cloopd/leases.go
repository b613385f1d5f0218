package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) leaseCommand() *cobra.Command {
	list := command("ls [RUN]", "List the leases that are out, or all those of a run", 0, 1, c.online(func(args []string) error {
		all, err := c.client.Leases(c.ctx, strings.Join(args, ""))
		if err != nil {
			return err
		}
		return c.show(all, func() {
			t := table{{"LEASE", "NODE", "PROJECT", "STATE", "GRANTS", "REVOKED"}}
			for _, l := range all {
				t.add(l.ID, l.Node, l.Project, string(l.State), strings.Join(l.Grants, " "), strings.Join(revoked(l), " "))
			}
			c.print(t)
		})
	}))
	var req api.RevokeRequest
	revoke := command("revoke LEASE|RUN [--kill]", "Take a run's secrets back; one that has a secret in a variable is killed", 1, 1, c.online(func(args []string) error {
		l, err := c.client.RevokeLease(c.ctx, args[0], req)
		if err != nil {
			return err
		}
		leases, err := c.awaitLeases(l.Run, func(other api.Lease) bool { return other.ID == l.ID })
		if len(leases) > 0 {
			l = &leases[0]
		}
		var earlier []api.Lease
		if err == nil && !strings.Contains(args[0], ".") { // a node that was cut off may still have the lease of a lost attempt
			earlier, err = c.awaitTakenBack(func(other api.Lease) bool {
				return other.Run == l.Run && other.ID != l.ID && (req.Grant == "" || revokes(other, req.Grant))
			})
		}
		return cmp.Or(c.show(l, func() { c.noteLeases(append(earlier, *l)) }), err)
	}))
	revoke.Flags().BoolVar(&req.Kill, "kill", false, "kill the run too, since it may have read the values")
	revoke.Flags().StringVar(&req.Grant, "grant", "", "take back only the grant with this `name`")
	return parent("lease", "See and take back the secrets that runs have", list, c.completing(c.runNames, revoke))
}

func revoked(l api.Lease) (grants []string) {
	for _, r := range l.Revoked {
		grants = append(grants, r.Grants...)
	}
	return slices.Compact(slices.Sorted(slices.Values(grants)))
}

// revokes reports whether the lease has lost the grant, or is to, as that of a lost attempt is.
func revokes(l api.Lease, grant string) bool {
	owed := l.State == policy.LeasePending || l.State == policy.LeaseUnreachable
	return slices.Contains(revoked(l), grant) || owed && slices.Contains(l.Grants, grant)
}

func (c *cli) awaitTakenBack(match func(api.Lease) bool) ([]api.Lease, error) {
	return c.awaitLeases("", match)
}

// awaitLeases returns the leases that match once none is pending, or after a few seconds. Unless all are
// gone from their nodes, the error is an exit status.
func (c *cli) awaitLeases(run string, match func(api.Lease) bool) ([]api.Lease, error) {
	const patience = 5 * time.Second
	defer c.doing("waiting for the nodes")()
	for began := time.Now(); ; time.Sleep(5*time.Millisecond + time.Since(began)/8) {
		leases, err := c.client.Leases(c.ctx, run)
		leases = slices.DeleteFunc(leases, func(l api.Lease) bool { return !match(l) })
		if err != nil || !slices.ContainsFunc(leases, func(l api.Lease) bool { return l.State != policy.LeaseRevoked && l.State != policy.LeaseEnded }) {
			return leases, err
		}
		if time.Since(began) > patience || !slices.ContainsFunc(leases, func(l api.Lease) bool { return l.State == policy.LeasePending }) {
			return leases, exitStatus(1)
		}
	}
}

func (c *cli) noteLeases(leases []api.Lease) {
	for _, l := range leases {
		switch killed := slices.ContainsFunc(l.Revoked, func(r policy.Revocation) bool { return r.Kill }); {
		case l.State == policy.LeaseRevoked && killed:
			c.note("lease %s is revoked, and its run was killed", l.ID)
		case l.State == policy.LeaseRevoked:
			c.note("lease %s is revoked; its run goes on without %s", l.ID, strings.Join(revoked(l), ", "))
		case l.State == policy.LeaseEnded:
			c.note("lease %s had ended with its attempt", l.ID)
		case l.State == policy.LeaseFailed:
			c.note("lease %s has failed to be revoked, and %s keeps trying: %s", l.ID, l.Node, l.Failure)
		default:
			c.note("lease %s is %s: %s takes it back when it hears of this, and by its own clock at %s", l.ID, l.State, l.Node, stamp(l.Ends))
		}
	}
}

// noteTakenBack says what has become of the leases on a node that was cordoned.
func (c *cli) noteTakenBack(node string) {
	leases, _ := c.awaitTakenBack(func(l api.Lease) bool { return l.Node == node && len(l.Revoked) > 0 }) // the cordon stands either way
	c.noteLeases(leases)
}
