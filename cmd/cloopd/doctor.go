package main

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/policy"
)

// The exit statuses of doctor.
const (
	exitBrokenExecutor exitStatus = 1
	exitMisconfigured  exitStatus = 2
)

func (c *cli) doctorCommand() *cobra.Command {
	var smoke bool
	var image string
	cmd := command("doctor [--smoke]", "Check the mesh, and say how to mend it: exit 1 for a broken executor, 2 for any other fault", 0, 0, c.online(func([]string) error {
		if smoke {
			return c.smoke(image)
		}
		done := c.doing("asking the nodes")
		findings, err := c.client.Diagnosis(c.ctx)
		if done(); err != nil {
			return err
		}
		return c.showFindings(findings, func(f policy.Finding) bool { return f.Check == "driver" })
	}))
	cmd.Flags().BoolVar(&smoke, "smoke", false, "send a run through every executor, and report each step")
	cmd.Flags().StringVar(&image, "image", "", "the `image`, with sh in it, for executors that need one and have none")
	return cmd
}

// showFindings returns the exit status that the faults call for. That of the mesh comes first, since it may be why an executor fails.
func (c *cli) showFindings(findings []policy.Finding, ofExecutor func(policy.Finding) bool) (status error) {
	faults := slices.DeleteFunc(slices.Clone(findings), func(f policy.Finding) bool { return f.Level != policy.LevelFault })
	if slices.ContainsFunc(faults, func(f policy.Finding) bool { return !ofExecutor(f) }) {
		status = exitMisconfigured
	} else if len(faults) > 0 {
		status = exitBrokenExecutor
	}
	return cmp.Or(c.show(findings, func() {
		t := table{{"WHERE", "CHECK", "RESULT", "DETAIL"}}
		for _, f := range findings {
			if t.add(cmp.Or(f.Node, "mesh"), f.Check, string(f.Level), f.Detail); f.Fix != "" {
				t.add("", "", "", "fix: "+f.Fix)
			}
		}
		c.print(t)
	}), status)
}
