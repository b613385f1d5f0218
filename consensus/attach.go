package consensus

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

func (c *change) attach(cmd *Attach) error {
	if cmd.Key == c.meta.Attach {
		return nil
	}
	a := cmd.Current(c.live[cmd.Run])
	if a == nil {
		return policy.Refuse(policy.Conflict, "run %s is not running", policy.Note(cmd.Run))
	}
	c.meta.Attach = cmd.Key
	command := strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%q", cmd.Argv), "["), "]")
	c.audit("run.attach", cmd.Run, "attempt", strconv.Itoa(cmd.Attempt), "node", a.NodeName, "command", command, "writable", strconv.FormatBool(cmd.Write))
	return nil
}
