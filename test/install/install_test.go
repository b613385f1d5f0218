//go:build linux

// Package install tests cloopd install below a --root, and the compose file. test/testbed/systemd-vm.sh tests real services.
package install

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

var (
	update  = flag.Bool("update", false, "rewrite deploy/systemd")
	engines need.Engines
)

func TestMain(m *testing.M) { rig.Main(m, engines.Stop) }

// install never leaves out --root, so that it cannot change this machine.
func install(t *testing.T, root string, args ...string) *rig.Command {
	return rig.Exec(t, "/", rig.Binary(), append([]string{"install", "--root", root}, args...)...)
}

func files(t *testing.T, root string) string {
	return rig.Sh(t, root, `find . ! -type d -printf '%P %m\n' | sort`)
}

func TestDeployHasTheUnits(t *testing.T) {
	root := rig.TempDir(t)
	install(t, root, "--firewall").OK()
	if *update {
		rig.Sh(t, "../../deploy/systemd", "cp -r "+root+"/etc/systemd/system/cloopd* .")
	}
	rig.Equal(t, "what -update would change", rig.Sh(t, ".", "diff -r -x '*.wants' ../../deploy/systemd "+root+"/etc/systemd/system || true"), "")
}

func TestInviteIsPrivateAndUsedOnce(t *testing.T) {
	m, root := rig.Start(t, 1, 0), rig.TempDir(t)
	token := m.Node("a").CLI("invite").OK()
	dry := install(t, root, "--join", token, "--dry-run").OK()
	rig.Contains(t, dry, "KillMode=process", ".cloopd-invite, mode 600")
	rig.Equal(t, "whether a dry run shows the invite", strings.Contains(dry, token), false)
	rig.Equal(t, "what a dry run writes", rig.Sh(t, root, "ls -A"), "")

	install(t, root, "--join", token, "--label", "site=north").OK()
	install(t, root, "--slots", "3").OK()
	rig.Equal(t, "the files with the invite", rig.Sh(t, root, "grep -rlF "+token+" . | xargs stat -c '%n %a'"), "./var/lib/cloopd/.cloopd-invite 600")
	b := m.Add("b")
	rig.Check(t, os.Symlink(filepath.Join(root, "var/lib/cloopd"), b.Dir))
	b.Up()
	rig.Eventually(t, "the invite is deleted", func() bool { return !strings.Contains(files(t, root), "invite") })
	rig.Contains(t, rig.Sh(t, b.Dir, "cat config.yaml"), "site: north", "slots: 3")
	install(t, root, "--uninstall", "--purge").Exits(1, "still running")
	b.Stop()

	install(t, root, "--name", "other").Exits(1, "keeps its name")
	install(t, root, "--join", rig.Start(t, 1, 0).Node("a").CLI("invite").OK()).Exits(1, "another mesh")
	install(t, root, "--uninstall").OK()
	rig.Contains(t, files(t, root), "identity.json")
	install(t, root, "--uninstall", "--purge").OK()
	rig.Equal(t, "what is left", files(t, root), "")
}

func TestChoicesLastUntilTheyAreChanged(t *testing.T) {
	root, shown := rig.TempDir(t), filepath.Join(rig.TempDir(t), "data 100%")
	rig.Check(t, os.Mkdir(shown, 0o755))
	rig.Sh(t, root, "mkdir -p etc/apparmor.d/abi && touch etc/apparmor.d/abi/4.0")
	install(t, root, "--firewall", "--expose", shown, "--group", "lab").OK()
	install(t, root).OK()
	rig.Contains(t, rig.Sh(t, root, "cat etc/systemd/system/cloopd.service.d/* etc/sysctl.d/* etc/apparmor.d/cloopd"),
		"AmbientCapabilities=", "ip_forward", "SupplementaryGroups=lab", `BindReadOnlyPaths="-`+shown+`%"`, "userns,")
	install(t, root, "--firewall=false").OK()
	rig.Equal(t, "what mentions the firewall", rig.Sh(t, root, "grep -rl 'CAP_\\|ip_forward' etc || true"), "")
	install(t, root, "--upgrade").OK()
	rig.Contains(t, files(t, root), "usr/local/bin/cloopd.old 755")
	install(t, root, "--uninstall", "--purge").OK()
	rig.Equal(t, "what is left", rig.Sh(t, root, "find . -name '*cloopd*'"), "")
}

func TestLaunchdAgent(t *testing.T) {
	need.Root(t)
	root := rig.TempDir(t)
	rig.Check(t, os.Chown(root, 1001, 1001))
	agent := install(t, root, "--user", "--init", "launchd").As(1001, 1001)
	agent.Env = append(agent.Env, "HOME=/Users/a&b", "XDG_STATE_HOME=")
	agent.OK()
	argv := rig.Exec(t, root, "python3", "-c", "import plistlib, sys; print(*plistlib.load(open(sys.argv[1], 'rb'))['ProgramArguments'])", "Users/a&b/Library/LaunchAgents/cloopd.plist")
	rig.Equal(t, "the agent's command", argv.OK(), "/Users/a&b/.local/bin/cloopd up --dir /Users/a&b/.local/state/cloopd")
}

func TestRefusals(t *testing.T) {
	root, odd := rig.TempDir(t), filepath.Join(rig.TempDir(t), "a\nUser=root")
	rig.Check(t, os.Mkdir(odd, 0o755))
	for says, args := range map[string][]string{
		"goes with --uninstall":    {"--purge"},
		"does not go with":         {"--upgrade", "--slots", "2"},
		"no service to upgrade":    {"--upgrade"},
		"systemd, launchd or":      {"--init", "upstart"},
		"a user's own agent":       {"--init", "launchd"},
		"only a system service":    {"--init", "script", "--firewall"},
		"not the name of a group":  {"--group", "a; b"},
		"cannot be written":        {"--expose", odd},
		"invite":                   {"--join", "nonsense"},
		"slots must be":            {"--slots", "-1"},
		"names another":            {"--dir", "/srv/cloopd"},
		"does not run here as clo": {"--from", "/etc/passwd"},
	} {
		install(t, root, args...).Exits(1, says)
	}
	rig.Equal(t, "what was written", files(t, root), "")
}
