//go:build linux

package access

import (
	"bytes"
	"encoding/base64"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestDelivery(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 1)
	a := m.Node("a")
	grant(a, "p", "TOKEN", "env", "\ufeffthe-token-value\r\n")
	grant(a, "p", "CERT", "file", "first line of it\nsecond line of it\n")
	grant(a, "p", "hub", "registry", "ana:registry-password\n")
	run := func(script string, flags ...string) *rig.Command {
		return a.CLI(append(append([]string{"run", "--project", "p", "--node", "b"}, flags...), "--", "sh", "-c", script)...)
	}
	rig.Equal(t, "the values", run(`[ "$TOKEN" = the-token-$(echo value) ] && wc -c <$CERT && stat -fc %T $CERT && ! (echo >>$CERT) 2>/dev/null && grep -c auths $DOCKER_CONFIG/config.json`).OK(), "35\ntmpfs\n1")
	log := run(`echo $TOKEN; echo "x$TOKEN" | base64; tail -1 $CERT; cat $DOCKER_CONFIG/config.json`).OK()
	rig.Contains(t, log, "[redacted TOKEN]\n", "[redacted CERT]", "[redacted hub]")
	rig.Equal(t, "with --secret", run(`echo ${TOKEN:+token} ${CERT:+cert}`, "--secret", "CERT").OK(), "cert")
	rig.Equal(t, "with --no-secrets", run(`echo ${TOKEN:+token}${CERT:+cert}none`, "--no-secrets").OK(), "none")
	run("true", "--secret", "OTHER").Exits(125, "cloopd secret grant OTHER --project p")
	rig.Equal(t, "in another project", a.CLI("run", "--project", "q", "--", "sh", "-c", "echo x$TOKEN").OK(), "x")
	m.Node("b").CLI("run", "--project", "p", "--", "true").Exits(125, "belongs to "+need.Caller("a"))

	run(`echo "a $TOKEN b" >config; chmod 400 config; mkdir d-$TOKEN; ln -s $TOKEN link; echo fine >other`, "--workspace", "kept").Exits(125, "config", "TOKEN", "2 more files", "overwritten")
	rig.Equal(t, "what the next run finds", run(`cat config other; stat -c %a config; ls | cut -c1-18`, "--workspace", "kept", "--no-secrets").OK(),
		"a *************** b\nfine\n400\nconfig\nd-[redacted TOKEN]\nother")
	bound := rig.TempDir(t)
	a.CLI("run", "--project", "p", "--workspace", "bind", "--", "sh", "-c", "echo $TOKEN >.env").In(bound).Exits(125, ".env", "TOKEN", "still there")
	rig.Equal(t, "the caller's own file", rig.Sh(t, bound, "cat .env; rm .env"), "the-token-value")
	a.CLI("run", "--project", "p", "--workspace", "bind", "--", "sh", "-c", "echo ${#TOKEN} >length").In(bound).OK()

	keyboard, tty, err := pty.Open()
	rig.Check(t, err)
	defer keyboard.Close()
	defer tty.Close()
	typed := a.CLI("secret", "add", "X", "--kind", "kubeconfig")
	typed.Stdin = tty
	for says, c := range map[string]*rig.Command{
		"so it is not typed":             typed,
		"never goes on the command line": a.CLI("secret", "add", "X=hunter22", "--kind", "env"),
		"is empty":                       a.CLI("secret", "add", "X", "--kind", "env").Input("\n"),
		"fewer than 4":                   a.CLI("secret", "add", "X", "--kind", "env").Input("ab"),
		"variable's name":                a.CLI("secret", "add", "a-b", "--kind", "env").Input("hunter22"),
		"--replace":                      a.CLI("secret", "add", "TOKEN", "--kind", "env").Input("hunter22"),
		"keeps its kind":                 a.CLI("secret", "add", "TOKEN", "--kind", "file", "--replace").Input("hunter22"),
		"USER:PASSWORD":                  a.CLI("secret", "add", "X", "--kind", "registry").Input("hunter22"),
		"larger than the limit":          a.CLI("secret", "add", "X", "--kind", "file", "--file", "/dev/zero"),
		"does not belong":                a.CLI("secret", "grant", "TOKEN", "--project", "q", "--write"),
		"there is no secret":             a.CLI("secret", "grant", "X", "--project", "q"),
	} {
		if strings.Contains(c.Exits(1, says).Err(), "hunter22") {
			t.Errorf("%q repeats the value", c.Err())
		}
	}
}

// watcher says "has" or "lacks" whenever that changes for the file, with its length.
const watcher = `while :; do now=$(wc -c <$CERT 2>/dev/null && echo has || echo lacks); [ "$now" = "$was" ] || echo $now; was=$now; sleep 0.02; done 2>/dev/null`

func TestRevocation(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 1, "--slots", "8")
	a, b := m.Node("a"), m.Node("b")
	grant(a, "p", "CERT", "file", "0123456789")
	grant(a, "p", "TOKEN", "env", "the-token-value")
	start := func(flags ...string) string {
		id := a.Detach(watcher, append([]string{"--project", "p", "--node", "b"}, flags...)...)
		a.AwaitLog(id, "has")
		return id
	}
	file, variable := start("--secret", "CERT"), start()
	a.CLI("secret", "add", "CERT", "--replace").Input("a longer value").OK()
	a.AwaitLog(file, "14 has")
	a.CLI("lease", "revoke", variable).Exits(0, "was killed")
	rig.Contains(t, ended(a, variable).Reason, "revoking its lease")

	b.Kill() // a later daemon takes the lease up
	b.Up()
	m.Settle()
	a.CLI("lease", "revoke", file).Exits(0, "goes on without CERT")
	a.AwaitLog(file, "lacks")
	a.CLI("lease", "revoke", file, "--kill").Exits(0, "was killed")

	away := start("--secret", "CERT")
	b.Freeze()
	a.CLI("grant", "revoke", "CERT", "--project", "p").Exits(1, "is unreachable")
	b.Thaw()
	awaitLease(a, away, policy.LeaseRevoked)
	a.AwaitLog(away, "lacks")

	a.CLI("secret", "grant", "CERT", "--project", "p").OK()
	cordoned := start("--secret", "CERT")
	a.CLI("node", "cordon", "b").Exits(0, "goes on without CERT")
	a.AwaitLog(cordoned, "lacks")
	a.CLI("node", "uncordon", "b").OK()

	a.CLI("secret", "rm", "TOKEN").Exits(0, "are killed")
	a.CLI("secret", "grant", "CERT", "--project", "brief", "--ttl", "4s").OK()
	brief := a.Detach(watcher, "--project", "brief")
	a.AwaitLog(brief, "lacks")
	awaitLease(a, brief, policy.LeaseRevoked)
	rig.Contains(t, a.CLI("audit", "export", "-").OK(), "lease.issue", "lease.revoke", "lease.return", "grant.expire", "secret.replace")
}

func TestRevokingNamesTheLeaseOfALostAttempt(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 1)
	a, b := m.Node("a"), m.Node("b")
	grant(a, "p", "CERT", "file", "0123456789")
	a.CLI("node", "cordon", "a").OK()
	id := a.Detach("echo attempt $CLOOP_ATTEMPT; "+watcher, "--project", "p", "--lost-after", "1s")
	a.AwaitLog(id, "has")
	a.CLI("node", "uncordon", "a").OK()
	b.Freeze()
	a.AwaitLog(id, "attempt 2")
	a.CLI("lease", "revoke", id).Exits(1, id+".1 is unreachable", id+".2 is revoked")
	a.CLI("grant", "revoke", "CERT", "--project", "p").Exits(1, id+".1 is unreachable")
	b.Thaw()
	awaitLease(a, id, policy.LeaseEnded)
	a.CLI("lease", "revoke", id, "--kill").Exits(0, "was killed")
}

func TestLeaseOutlivesALeaderAndEndsByItself(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 3, 1)
	a, d := m.Node("a"), m.Node("d")
	a.CLI("mesh", "set", "lease-ttl", "18s").OK()
	a.CLI("project", "add-member", "p", need.Caller("d")).OK()
	grant(a, "p", "CERT", "file", "0123456789")
	grant(a, "p", "TOKEN", "env", "the-token-value")
	file, variable := d.Detach(watcher, "--project", "p", "--node", "d", "--secret", "CERT"), d.Detach(watcher, "--project", "p", "--node", "d")
	d.AwaitLog(file, "has")
	d.AwaitLog(variable, "has")
	first := rig.JSON[[]api.Lease](d.CLI("lease", "ls", file, "--json"))[0].Ends
	m.Leader().Kill()
	rig.Eventually(t, "a new leader has renewed the lease past its first end", func() bool {
		leases, _ := d.API.Leases(t.Context(), file)
		return len(leases) > 0 && leases[0].Ends.Sub(first).Seconds() > 18
	})
	rig.Equal(t, "the log so far", d.CLI("logs", file).OK(), "10 has")

	both := len(d.Shims())
	d.Freeze() // only the shims are left to keep the time
	log := filepath.Join(d.Dir, datadir.RunsDir)
	rig.Eventually(t, "the file is taken back and the other run killed", func() bool {
		return rig.Exec(t, log, "grep", "-rq", "lacks").Code() == 0 && len(d.Shims()) == both/2
	})
	d.Thaw()
	rig.Contains(t, ended(d, variable).Attempts[0].Lost, "lease ran out")
	d.AwaitLog(file, "lacks\n10 has")
}

func TestKeysRotate(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 3, 1)
	a, c := m.Node("a"), m.Node("c")
	grant(a, "p", "TOKEN", "env", "the-token-value")
	use := func(n *rig.Node) {
		t.Helper()
		rig.Equal(t, "the secret's length", n.CLI("run", "--project", "p", "--node", "d", "--", "sh", "-c", "echo ${#TOKEN}").OK(), "15")
	}
	keys := func(n *rig.Node) (k *datadir.Keys) {
		return rig.JSON[*datadir.Keys](rig.Exec(t, n.Dir, "cat", datadir.KeysFile))
	}
	m.Node("b").Stop() // it misses the rotation
	rig.Equal(t, "the generation", rig.JSON[api.Rotated](a.CLI("mesh", "rotate-keys", "--json")).Generation, 1)
	use(a)
	m.Node("b").Up()
	m.Settle()
	stolen := keys(c)
	a.CLI("node", "demote", "c").Exits(0, "c could read the secret TOKEN")
	use(a)
	rig.Equal(t, "generations that the demoted node lacks", len(keys(a).Later)-len(stolen.Later), 1)
	a.CLI("secret", "add", "TOKEN", "--replace").Input("another-one-now").OK()
	rig.Equal(t, "exposed to", rig.JSON[[]api.Secret](a.CLI("secret", "ls", "--json"))[0].Exposed, "")
	a.CLI("node", "promote", "c").OK()
	a.CLI("audit", "export", "trail").OK()
	rig.Contains(t, a.CLI("audit", "verify", "trail", "--json").OK(), m.Status().Mesh)
	a.Stop()
	m.Settle()
	use(m.Node("b"))

	a.Up()
	m.Settle()
	a.CLI("mesh", "backup", "backup").OK()
	fresh := m.Add("fresh")
	wrong := fresh.CLI("mesh", "restore", "backup", "--passphrase-file", "-").Input("not the passphrase\n")
	wrong.Exits(1, "does not open")
	bare := a.CLI("mesh", "backup", "other")
	bare.Env = append(bare.Env, "CLOOP_PASSPHRASE=")
	bare.Exits(1, "--passphrase-file")
}

func TestPlantedValuesAreNowhere(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 3, 2)
	a := m.Node("a")
	planted := map[string]string{"env": "PLANT-env-7c1d9e", "file": "PLANT-file-42aa07", "model": "PLANT-model-b3f810", "variable": "PLANT-variable-90cd", "git": "PLANT-git-5e6f77"}
	grant(a, "p", "TOKEN", "env", planted["env"])
	grant(a, "p", "CERT", "file", planted["file"])
	a.CLI("secret", "add", "llm", "--kind", "model", "--vendor", "anthropic", "--host", "127.0.0.1:1").Input(planted["model"]).OK()
	a.CLI("secret", "add", "forge", "--kind", "git", "--host", "127.0.0.1:1").Input(planted["git"]).OK()
	a.CLI("secret", "grant", "llm", "--project", "p").OK()
	a.CLI("secret", "grant", "forge", "--project", "p", "--repos", "acme/*").OK()
	planted["token"] = a.CLI("token", "create", "ci", "--role", "runner", "--project", "p").OK()
	for _, name := range []string{"d", "e"} {
		a.CLI("node", "label", name, "kind=worker").OK()
	}
	repo := rig.TempDir(t)
	rig.Sh(t, repo, "git init -q; echo a >a; git add a; git commit -qm first")
	submit := func(script string, flags ...string) *rig.Command {
		c := a.CLI(append(append([]string{"run", "--project", "p", "--label", "kind=worker", "--env", "VARIABLE"}, flags...), "--", "sh", "-c", script)...).In(repo)
		c.Env = append(c.Env, "VARIABLE="+planted["variable"])
		return as(planted["token"], c)
	}
	id := submit(`echo $TOKEN; base64 $CERT >&2; echo ${#VARIABLE} >length; echo started $CLOOP_ATTEMPT; `+m.Gate("go"), "-d", "--lost-after", "1s").OK()
	first := a.AwaitLog(id, "started 1")

	found := func(where string, data []byte) {
		for kind, value := range planted {
			if bytes.Contains(data, []byte(value)) || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(value))[:16])) {
				t.Errorf("%s has the %s value", where, kind)
			}
		}
	}
	search := func() {
		argvs, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		rig.Check(t, filepath.WalkDir(m.Dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.Type().IsRegular() && entry.Name() != "ballast" {
				argvs = append(argvs, path)
			}
			return nil
		}))
		for _, path := range argvs {
			data, _ := os.ReadFile(path) // it may have just gone
			found(path, data)
		}
	}
	search()
	first.PowerOff()
	a.AwaitLog(id, "started 2")
	m.Open("go")
	rig.Equal(t, "the run's state", ended(a, id).State, policy.Exited)
	first.Up()
	m.Settle()
	submit(`echo "key=$TOKEN" >leak.txt`).Exits(125, "leak.txt", "TOKEN")
	submit(`base64 $CERT >out.bin`, "--output", "out.bin", "--write-back", "none").Exits(125, "out.bin", "CERT")
	a.AwaitRun(id, "has the outcome of its first attempt", func(r *api.Run) bool { return r.Attempts[0].Outcome != nil })

	for _, args := range [][]string{{"audit", "export", "-"}, {"ps", "-a", "--json"}, {"show", id, "--json"}, {"show", id, "--receipt"}, {"logs", id}, {"logs", id, "--attempt", "1"},
		{"secret", "ls", "--json"}, {"project", "ls", "--json"}, {"lease", "ls", id, "--json"}, {"token", "ls", "--json"}, {"status", "--json"}} {
		c := a.CLI(args...)
		found(strings.Join(args, " "), []byte(c.OK()+c.Err()))
	}
	a.CLI("mesh", "backup", "backup").OK()
	backup, err := os.Open(filepath.Join(m.Dir, "backup"))
	rig.Check(t, err)
	defer backup.Close()
	_, state, err := datadir.ReadBackup(backup, "the passphrase of a test")
	rig.Check(t, err)
	opened, err := io.ReadAll(state)
	rig.Check(t, err)
	found("the opened backup", opened)
	rig.Eventually(t, "the attempts are cleaned up", func() bool { return rig.Sh(t, m.Dir, "find */attempts */projects/attempts -mindepth 1") == "" })
	search()
	vaults := rig.Exec(t, m.Dir, "grep", "-rlsFf", "-", "/dev/shm").Input(planted["env"] + "\n" + planted["file"] + "\n" + base64.StdEncoding.EncodeToString([]byte(planted["env"]))[:16])
	vaults.Code()
	rig.Equal(t, "what is left in memory", vaults.Out(), "")
}
