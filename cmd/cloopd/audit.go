package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

// parseMoment reads a time, a local date with or without a time, or how long ago.
func parseMoment(text string) (time.Time, error) {
	if ago, err := policy.ParseDuration(text); err == nil {
		return time.Now().Add(-ago.Std()), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("give a date such as 2027-01-31, an RFC 3339 time, or an age such as 2h")
}

func (c *cli) auditCommand() *cobra.Command {
	var filter policy.AuditFilter
	var last int
	var mesh string
	list := command("ls [flags]", "List the latest rows", 0, 0, c.online(func([]string) error { return c.listAudit(filter, max(last, 1)) }))
	list.Flags().IntVarP(&last, "limit", "n", 100, "list at most this many")
	export := command("export [FILE] [flags]", "Write the rows as JSON lines; without a filter they end in a seal that verify checks", 0, 1, c.online(func(args []string) error {
		rows, err := c.client.Audit(c.ctx, filter, 0)
		if err != nil {
			return err
		}
		defer rows.Close()
		_, err = save(append(args, "-")[0], rows)
		return err
	}))
	for _, cmd := range []*cobra.Command{list, export} {
		f := cmd.Flags()
		f.StringVar(&filter.Actor, "actor", "", "only rows by this `user`, user@node or node")
		f.StringVar(&filter.Action, "action", "", "only rows of this `action`, such as run or node.promote")
		f.StringVar(&filter.Target, "target", "", "only rows about the run or node with this `name`")
		f.Var(parsed[time.Time]{&filter.Since, parseMoment, "time"}, "since", "only rows from this date, time or age on")
		f.Var(parsed[time.Time]{&filter.Until, parseMoment, "time"}, "until", "only rows before it")
	}
	verify := command("verify [FILE]", "Check the mesh's trail or, with no node, an export or a receipt", 0, 1, func(args []string) error { return c.verify(args, mesh) })
	verify.Flags().StringVar(&mesh, "mesh", "", "the `fingerprint` that must have signed it (default: that of the node here, if one runs)")
	return parent("audit", "Read and check the hash-chained record of every change", list, verify, export)
}

func (c *cli) listAudit(filter policy.AuditFilter, last int) error {
	lines, err := c.client.Audit(c.ctx, filter, last)
	if err != nil {
		return err
	}
	defer lines.Close()
	rows := []*policy.AuditRow{}
	for decoder := json.NewDecoder(lines); ; {
		var record api.AuditRecord
		if err := decoder.Decode(&record); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		rows = append(rows, record.AuditRow)
	}
	return c.show(rows, func() {
		t := table{{"ROW", "TIME", "ACTOR", "ACTION", "TARGET", "DETAIL"}}
		for _, row := range rows {
			for key, value := range row.Detail {
				if policy.IsObjectID(value) {
					row.Detail[key] = value[:12]
				}
			}
			t.add(strconv.FormatUint(row.Seq, 10), stamp(row.Time), row.Actor, row.Action, row.Target, policy.LabelText(row.Detail))
		}
		c.print(t)
	})
}

func (c *cli) verify(args []string, mesh string) (err error) {
	defer c.doing("verifying")()
	var trail io.ReadCloser
	if err = c.connect(); len(args) > 0 {
		trail, err = openInput(args[0])
	} else if err == nil {
		trail, err = c.client.Audit(c.ctx, policy.AuditFilter{}, 0)
	}
	if err != nil {
		return err
	}
	defer trail.Close()
	verified, err := client.Verify(asText(trail))
	if err != nil {
		return err
	}
	if mesh == "" && c.client != nil {
		status, err := c.client.Status(c.ctx)
		if err != nil {
			return err
		}
		mesh = status.Mesh
	}
	if mesh == "" {
		c.note("no node runs here to compare the signer with: see that cloopd status names the same mesh, or pass --mesh")
	} else if mesh != verified.Mesh {
		return policy.Refuse(policy.Forbidden, "it is signed by mesh %s, and not by %s", verified.Mesh, mesh).Hint("--mesh names another mesh that you trust")
	}
	return c.show(verified, func() {
		if verified.Run != "" {
			fmt.Printf("the receipt of run %s is sound: audit row %d, signed by mesh %s\n", verified.Run, verified.Last, verified.Mesh)
		} else {
			fmt.Printf("rows %d to %d are sound, sealed by mesh %s\n", verified.First, verified.Last, verified.Mesh)
		}
	})
}
