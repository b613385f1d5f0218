//go:build linux

package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

func TestDoctor(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 1, "--allow-host-process")
	a, b := m.Node("a"), m.Node("b")
	words := func(c *rig.Command) string { return strings.Join(strings.Fields(c.Out()), " ") }
	rig.Contains(t, words(a.CLI("doctor").Exits(0)), "quorum ok a leads", "quorum warning the mesh can lose 0 more of its voters fix:", "b path ok direct", "b clock ok", "b mtu ok", "b driver ok sandbox is available")
	rig.Equal(t, "what a worker's user is told of another node", strings.Contains(words(b.CLI("doctor").Exits(0)), "a disk"), false)
	rig.Contains(t, words(a.CLI("doctor", "--smoke").Exits(0)), "b/sandbox write-back ok", "b/process lease ok", "a/sandbox clean-up ok", "mesh clean-up ok")
	rig.Equal(t, "what a smoke test leaves", a.CLI("secret", "ls", "--json").OK()+a.CLI("project", "ls", "--json").OK(), "[][]")
	rig.Contains(t, words(b.CLI("doctor", "--smoke").Exits(2)), "set-up fault", "takes an admin")

	forge := httptest.NewUnstartedServer(http.NotFoundHandler())
	forge.Config.ErrorLog = log.New(io.Discard, "", 0)
	forge.StartTLS()
	defer forge.Close()
	a.CLI("secret", "add", "forge", "--kind", "git", "--host", forge.Listener.Addr().String()).Input("the-token").OK()
	rig.Contains(t, words(a.CLI("doctor").Exits(2)), "a proxy fault", "unknown authority", "SSL_CERT_FILE")
	a.CLI("secret", "rm", "forge").OK()

	// A node whose sh does nothing has executors that look sound and are not.
	c, bin := m.Add("c"), rig.TempDir(t)
	rig.Check(t, os.WriteFile(filepath.Join(bin, "sh"), []byte("#!/bin/sh\nexit 9\n"), 0o755))
	c.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH")}
	c.Enter(false, "--allow-host-process")
	m.Settle()
	rig.Contains(t, words(a.CLI("doctor", "--smoke").Exits(1)), "c/process workspace fault the checkout did not arrive; exit 9", "b/process clean-up ok")
	c.Kill()
	rig.Contains(t, words(a.CLI("doctor").Exits(2)), "c path fault it does not answer a")
}
