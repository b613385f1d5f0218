package gitproxy

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Bounds on what stands before a push's pack.
const (
	maxUpdates  = 1000
	maxCommands = policy.MiB
)

// commands is what stands before a push's pack.
type commands struct {
	// raw is all of it, as it came.
	raw     []byte
	updates []policy.RefUpdate
	// targets holds the new object name of each update.
	targets      []string
	capabilities []string
}

func (c *commands) asks(capability string) bool { return slices.Contains(c.capabilities, capability) }

// readCommands reads up to the pack and no further. It is stricter than git, so that the forge finds
// no command that was not seen here. On an error it returns what it has read.
func readCommands(r io.Reader) (*commands, error) {
	var raw bytes.Buffer
	c, limited := &commands{}, &io.LimitedReader{R: r, N: int64(maxCommands)}
	r = io.TeeReader(limited, &raw)
	err := readList(r, c.add)
	if err == nil && c.asks("push-options") {
		err = readList(r, func(string) error { return nil })
	}
	switch c.raw = raw.Bytes(); {
	case limited.N == 0 || len(c.updates) > maxUpdates:
		return c, policy.Refuse(policy.TooLarge, "a push may name %d refs, in %s with its options", maxUpdates, maxCommands)
	case err != nil:
		return c, policy.Refuse(policy.Invalid, "the push cannot be read: %v", err)
	}
	return c, nil
}

func readList(r io.Reader, add func(string) error) error {
	for {
		line, more, err := readPkt(r)
		switch {
		case err != nil || !more && line == flush:
			return err
		case !more:
			return errNotPkt
		}
		if err := add(strings.TrimSuffix(line, "\n")); err != nil {
			return err
		}
	}
}

func (c *commands) add(line string) error {
	if id, ok := strings.CutPrefix(line, "shallow "); ok && policy.IsObjectID(id) {
		return nil
	}
	line, capabilities, has := strings.Cut(line, "\x00")
	fields := strings.SplitN(line, " ", 3)
	switch {
	case line == "push-cert":
		return errors.New("signed pushes are not served")
	case len(fields) != 3 || !policy.IsObjectID(fields[0]) || !policy.IsObjectID(fields[1]) || len(fields[0]) != len(fields[1]),
		len(c.updates) > 0 && (has || len(fields[0]) != len(c.targets[0])):
		return errors.New("a command is not OLD NEW REF")
	case has:
		c.capabilities = strings.Fields(capabilities)
	}
	c.updates = append(c.updates, policy.RefUpdate{Ref: fields[2], Delete: strings.Trim(fields[1], "0") == ""})
	c.targets = append(c.targets, fields[1])
	return nil
}

// rejection returns the answer of a forge that turns down every update. It is empty if the client could not read one.
func (c *commands) rejection(reason string, remarks []string) string {
	if !c.asks("report-status") && !c.asks("report-status-v2") {
		return ""
	}
	var report, banded strings.Builder
	report.WriteString(pkt("unpack ok\n"))
	for _, u := range c.updates {
		report.WriteString(pkt("ng " + u.Ref[:min(len(u.Ref), 4096)] + " " + reason + "\n"))
	}
	if report.WriteString(flush); !c.asks("side-band-64k") {
		return report.String()
	}
	for _, remark := range remarks {
		banded.WriteString(pkt("\x02" + remark + "\n"))
	}
	for part := range slices.Chunk([]byte(report.String()), 32<<10) {
		banded.WriteString(pkt("\x01" + string(part)))
	}
	return banded.String() + flush
}
