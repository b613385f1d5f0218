//go:build linux

// Package upgrade tests the rolling of a build through a mesh.
package upgrade

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/node/upgrade"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const later = 90000101000000

// script returns the archive of a signed shell script that passes for a build until it is asked to run a node.
func script(t *testing.T, dir string, b policy.Build, says string) string {
	text, err := os.ReadFile(filepath.Join(dir, "key"))
	rig.Check(t, err)
	block, _ := pem.Decode(text)
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	rig.Check(t, err)
	binary := fmt.Sprintf("#!/bin/sh\n[ $1 = version ] && echo '%s'\n", says)
	b, err = upgrade.Describe(b, strings.NewReader(binary))
	rig.Check(t, err)
	signed, err := policy.Sign(key.(ed25519.PrivateKey), policy.KindBuild, b)
	rig.Check(t, err)
	var archive bytes.Buffer
	rig.Check(t, upgrade.WriteArchive(&archive, signed, strings.NewReader(binary)))
	name := filepath.Join(dir, b.SHA256)
	rig.Check(t, os.WriteFile(name, archive.Bytes(), 0o644))
	return name
}

func builds(n *rig.Node) (numbers []int64) {
	for _, node := range rig.JSON[api.Rollout](n.CLI("node", "upgrade", "--json")).Nodes {
		numbers = append(numbers, node.Build)
	}
	return numbers
}

// load keeps runs flowing until the returned function is called, which says how many there were.
func load(t *testing.T, n *rig.Node) func() int {
	ctx, stop := context.WithCancel(t.Context())
	var flowing sync.WaitGroup
	count := 0
	flowing.Go(func() {
		for ; ctx.Err() == nil; count++ {
			req := api.RunRequest{Spec: policy.Spec{Argv: []string{"sleep", "0.05"}}, Key: fmt.Sprint("load", count)}
			run, err := client.Persist(t.Context(), nil, func() (*api.Run, error) { return n.API.Submit(t.Context(), req) })
			if err == nil {
				id := run.ID
				run, err = client.Persist(t.Context(), nil, func() (*api.Run, error) { return n.API.Wait(t.Context(), id, 0) })
			}
			if t.Context().Err() == nil && (err != nil || run.ExitStatus() != 0 || len(run.Attempts) != 1) {
				story, _ := json.Marshal(cmp.Or(run, &api.Run{}).Attempts)
				t.Errorf("a run under the upgrade: %s, %v", story, err)
			}
		}
	})
	t.Cleanup(flowing.Wait)
	return func() int {
		stop()
		flowing.Wait()
		return count
	}
}

func TestRollingUpgrade(t *testing.T) {
	dir := rig.TempDir(t)
	key := rig.Exec(t, dir, rig.Binary(), "release", "keygen", "key").OK()
	build := rig.Exec(t, ".", "go", "build", "-o", filepath.Join(dir, "next"), "-ldflags", fmt.Sprint("-s -X main.version=next -X main.number=", later), "github.com/cloopd/cloopd/cmd/cloopd")
	build.Env = append(build.Env, "CGO_ENABLED=0")
	build.OK()
	good := filepath.Join(dir, rig.Exec(t, dir, "./next", "release", "sign", "--key", "key", "next").OK())
	m := rig.Start(t, 3, 1, "--upgrade-key", key, "--slots", "4")
	a, leader := m.Node("a"), m.Leader().Name
	m.Add("keyless").Enter(false)
	absent := m.Add("absent").Enter(false, "--upgrade-key", key)
	m.Settle()
	absent.Stop()
	own := rig.JSON[policy.Build](a.CLI("version", "--json"))
	before := builds(a)
	rig.Contains(t, a.CLI("release", "verify", good, "--key", key).OK(), "cloopd next")

	rig.Sh(t, dir, "head -c -100000 "+good+" >cut")
	a.CLI("node", "upgrade", "--from", filepath.Join(dir, "cut")).Exits(1, "cut short")
	a.CLI("node", "upgrade", "--from", "/etc/passwd").Exits(1, "not an archive")
	broken := own
	broken.Version, broken.Number = "broken", later
	says, _ := json.Marshal(broken)
	a.CLI("node", "upgrade", "--from", script(t, dir, broken, "nonsense")).Exits(1, "halted", "does not run")
	var long []string
	for _, n := range m.Running() {
		long = append(long, a.Detach("echo one; "+m.Gate("go")+"; echo two", "--node", n.Name))
		a.AwaitLog(long[len(long)-1], "one")
	}
	a.CLI("node", "upgrade", "--from", script(t, dir, broken, string(says))).Exits(1, "halted: d: broken did not come up healthy", "went back")
	rig.Equal(t, "the builds after a broken one", fmt.Sprint(builds(a)), fmt.Sprint(before))

	var loads []func() int
	for _, name := range []string{"a", "b", "d"} {
		loads = append(loads, load(t, m.Node(name)))
	}
	rolled := a.CLI("node", "upgrade", "--from", good).Exits(1, "is done")
	rig.Contains(t, rolled.Out(), "has no upgrade-key", "it is away")
	for _, stop := range loads {
		t.Logf("%d runs flowed meanwhile", stop())
	}
	rig.Equal(t, "the builds", fmt.Sprint(builds(a)), fmt.Sprint([]int64{later, own.Number, later, later, later, own.Number}))
	rig.Equal(t, "binaries on the node that tried the broken builds too", rig.Sh(t, m.Node("d").Dir, "ls builds | grep -c cloopd-"), "1")
	var order []string
	for line := range strings.Lines(a.CLI("audit", "export", "-").OK()) {
		var row policy.AuditRow
		if rig.Check(t, json.Unmarshal([]byte(line), &row)); row.Detail["version"] == "next" && !slices.Contains(order, row.Target) {
			order = append(order, row.Target)
		}
	}
	if order[0] != "d" || order[len(order)-1] != leader {
		t.Errorf("the nodes changed in the order %v, and %s led", order, leader)
	}
	m.Open("go")
	for _, id := range long {
		a.CLI("wait", id).OK()
		rig.Equal(t, "the log of a run that went on", a.CLI("logs", id).OK(), "one\ntwo")
	}

	a.CLI("mesh", "set", "auto-upgrade", "true").OK()
	absent.Up()
	m.Node("d").Stop()
	m.Node("d").Up() // from the installed binary
	rig.Eventually(t, "both have the build", func() bool {
		return !slices.ContainsFunc([]api.Node{m.Member("d"), m.Member("absent")}, func(n api.Node) bool { return n.Build != later || n.Trial || n.State != policy.Ready })
	})
	a.CLI("mesh", "set", "min-build", fmt.Sprint(later)).OK()
	a.CLI("run", "--node", "keyless", "--", "true").Exits(125, "cloopd node upgrade")
	older := own
	older.Version, older.Number = "older", later-1
	a.CLI("node", "upgrade", "d", "--from", script(t, dir, older, "")).Exits(1, "is a downgrade")
}

func TestARunThatHasSaidNothingOutlivesARestart(t *testing.T) {
	m := rig.Start(t, 1, 0)
	a := m.Node("a")
	script := m.Gate("go") + "; echo at last"
	id := a.Detach(script)
	rig.Eventually(t, "the run starts", func() bool { return rig.CountProcesses("sh", "-c", script) > 0 })
	a.Stop()
	m.Open("go")
	a.Up()
	m.Settle()
	a.CLI("wait", id).OK()
	rig.Equal(t, "its log, and its attempts", fmt.Sprint(a.CLI("logs", id).OK(), " ", len(a.Show(id).Attempts)), "at last 1")
}
