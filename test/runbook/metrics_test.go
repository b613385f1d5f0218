//go:build linux

package runbook

import (
	"encoding/json"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestAlerts(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("promtool"); err != nil {
		need.Missing(t, "promtool")
	}
	rig.Exec(t, ".", "promtool", "check", "rules", "../../deploy/alerts.yaml").OK()
	rig.Exec(t, ".", "promtool", "test", "rules", "alerts_test.yaml").OK()

	free, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	address := free.Addr().String()
	rig.Check(t, free.Close())
	m, repo := rig.Start(t, 1, 0, "--api-listen", address, "--log-json"), rig.TempDir(t)
	a, b := m.Node("a"), m.Add("b").Enter(false, "--slots", "0")
	m.Settle()
	rig.Sh(t, repo, "git init -q; echo one >file")
	b.CLI("run", "--", "sh", "-c", "echo two >file").In(repo).OK()
	var first struct{ Level string }
	rig.Check(t, json.NewDecoder(strings.NewReader(a.Log())).Decode(&first))
	rig.Equal(t, "the first line of the log", first.Level, "INFO")
	curl := func(path string, args ...string) *rig.Command {
		return rig.Exec(t, ".", "curl", append(args, "--silent", "--fail", "--noproxy", "*", "--cacert", filepath.Join(a.Dir, "api.crt"), "https://"+address+path)...)
	}
	curl("/healthz").OK()
	curl("/readyz").OK()
	curl("/metrics").Exits(22)
	token := a.CLI("token", "create", "prometheus", "--role", "viewer").OK()
	served := curl("/metrics", "--header", "@-").Input("Authorization: Bearer "+token).OK() + "\n"

	rig.Contains(t, served, `cloop_attempts_total{driver="sandbox",state="exited"} 1`, `cloop_write_backs_total{refused="false"}`, "cloop_transfers_total{", "cloop_transfer_bytes_total{")
	names, page := regexp.MustCompile(`cloop_\w+`), read(t, "docs/metrics.md")
	for _, name := range names.FindAllString(read(t, "deploy/alerts.yaml"), -1) {
		if !strings.Contains(served, name+" ") && !strings.Contains(served, name+"{") {
			t.Errorf("an alert uses %s, which the node does not serve", name)
		}
	}
	for _, name := range names.FindAllString(served, -1) {
		rig.Contains(t, page, "`"+name+"`")
	}
	rig.Contains(t, served, "# TYPE cloop_attempts_total counter\n", "# TYPE cloop_nodes gauge\n")
	// The runtime's metrics are as their library writes them.
	lint := rig.Exec(t, ".", "promtool", "check", "metrics").Input(served)
	for line := range strings.Lines(says(lint)) {
		if !strings.HasPrefix(line, "go_") && !strings.HasPrefix(line, "process_") {
			t.Errorf("promtool: %s", line)
		}
	}
}
