//go:build linux

package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// checkAudit wants one verified chain on every voter that tells each run's story as show does. It returns the count of rows.
func checkAudit(c *cluster, jobs []*job) int {
	chain := verifiedTrail(c, c.machines[0])
	for _, m := range c.machines[1:voters] {
		if other := verifiedTrail(c, m); len(other) < len(chain) || other[len(chain)-1].Hash != chain[len(chain)-1].Hash {
			c.t.Errorf("the audit trail of %s does not continue that of %s", m.Name, c.machines[0].Name)
		}
	}
	stories := map[string][]string{}
	for _, row := range chain {
		switch row.Action {
		case "run.submit":
			stories[row.Target] = append(stories[row.Target], "submit")
		case "run.claim":
			stories[row.Target] = append(stories[row.Target], "claim "+row.Detail["claim"])
		case "run.lose":
			stories[row.Target] = append(stories[row.Target], "lose "+row.Detail["attempt"])
		case "run.finish":
			stories[row.Target] = append(stories[row.Target], "finish "+row.Detail["state"]+" "+row.Detail["outcome"])
		}
	}
	for _, j := range jobs {
		if got, want := stories[j.id], auditedStory(j.final); !slices.Equal(got, want) {
			j.fail(fmt.Errorf("the audit trail says %q, and show says %q", got, want))
		}
	}
	return len(chain)
}

func auditedStory(run *api.Run) []string {
	story, outcome := []string{"submit"}, ""
	for _, a := range run.Attempts {
		if story = append(story, "claim "+a.Claim); a.Lost != "" {
			story = append(story, fmt.Sprint("lose ", a.Number))
		}
	}
	if result := run.Result(); result != nil {
		outcome = policy.Digest(result.Outcome)
	}
	return append(story, "finish "+string(run.State)+" "+outcome)
}

func verifiedTrail(c *cluster, m *machine) (rows []*policy.AuditRow) {
	export, err := healed(c.t, func(ctx context.Context) ([]byte, error) {
		body, err := m.API.Audit(ctx, policy.AuditFilter{}, 0)
		if err != nil {
			return nil, err
		}
		defer body.Close()
		return io.ReadAll(body)
	})
	if err == nil {
		_, err = client.Verify(bytes.NewReader(export))
	}
	if err != nil {
		c.t.Fatalf("the audit trail of %s: %v", m.Name, err)
	}
	for line := range bytes.Lines(export) {
		var record api.AuditRecord
		if rig.Check(c.t, json.Unmarshal(line, &record)); record.AuditRow != nil {
			rows = append(rows, record.AuditRow)
		}
	}
	return rows
}
