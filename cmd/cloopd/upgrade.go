package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) upgradeCommand() *cobra.Command {
	var from []string
	var stop bool
	var cmd *cobra.Command
	cmd = command("upgrade [NAME...] [--from ARCHIVE|DIR]", "Roll a signed build through the named nodes, or all; without --from, show each node's build", 0, many, c.online(func(names []string) error {
		switch {
		case len(from) > 0 && !stop:
			return c.roll(from, names)
		case len(from)+len(names) > 0:
			return misuse(cmd, "give --from with the archives that make dist writes, or --stop alone")
		}
		rollout, err := c.client.Rollout(c.ctx)
		if stop {
			rollout, err = c.client.StartRollout(c.ctx, api.RolloutRequest{})
		}
		if err != nil {
			return err
		}
		return c.showRollout(rollout)
	}))
	cmd.Flags().StringArrayVar(&from, "from", nil, "an `archive` of a build, or a folder with one for each platform")
	cmd.Flags().BoolVar(&stop, "stop", false, "upgrade no further node")
	return c.completing(c.nodeNames, cmd)
}

func (c *cli) upload(path string) (*policy.Signed, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer c.doing("sending " + path)()
	signed, err := c.client.UploadBuild(c.ctx, file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return signed, nil
}

func (c *cli) roll(from, names []string) error {
	req := api.RolloutRequest{Nodes: names}
	for _, path := range from {
		archives, _ := filepath.Glob(filepath.Join(path, "cloopd_*.tar.gz")) // a file has none
		if info, err := os.Stat(path); err == nil && info.IsDir() && len(archives) == 0 {
			return policy.Refuse(policy.NotFound, "%s holds no cloopd_*.tar.gz", path).Hint("make dist")
		} else if len(archives) == 0 {
			archives = []string{path}
		}
		for _, archive := range archives {
			signed, err := c.upload(archive)
			if req.Builds = append(req.Builds, signed); err != nil {
				return err
			}
		}
	}
	rollout, err := c.client.StartRollout(c.ctx, req)
	for told := map[string]bool{}; err == nil && rollout.State == api.RolloutRunning; {
		time.Sleep(200 * time.Millisecond)
		// This node is restarted too.
		if rollout, err = client.Persist(c.ctx, nil, func() (*api.Rollout, error) { return c.client.Rollout(c.ctx) }); err != nil {
			break
		}
		lines := []string{rollout.Reason}
		for _, n := range rollout.Nodes {
			if !n.Due && n.Build == rollout.Build {
				lines = append(lines, n.Name+" has "+n.Version)
			}
		}
		for _, line := range lines {
			if !told[line] && line != "" && rollout.State == api.RolloutRunning {
				c.note("%s", line)
			}
			told[line] = true
		}
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(rollout.Nodes, func(n api.NodeUpgrade) bool { return n.Due }) {
		err = exitStatus(1)
	}
	return cmp.Or(c.showRollout(rollout), err)
}

func (c *cli) showRollout(r *api.Rollout) error {
	return c.show(r, func() {
		t := table{{"NODE", "VERSION", "BUILD", "NOTES"}}
		latest := slices.MaxFunc(r.Nodes, func(a, b api.NodeUpgrade) int { return cmp.Compare(a.Build, b.Build) })
		for _, n := range r.Nodes {
			t.add(n.Name, n.Version, fmt.Sprint(n.Build), cmp.Or(n.Reason, map[bool]string{true: "behind " + latest.Name}[n.Build < latest.Build]))
		}
		if c.print(t); r.State != api.RolloutNone {
			c.note("the upgrade to %s is %s%s", r.Version, r.State, map[bool]string{true: ": " + r.Reason}[r.Reason != ""])
		}
	})
}
