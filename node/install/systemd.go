package install

import (
	"fmt"
	"path"
	"strings"
)

const (
	header = "# Written by cloopd install, which replaces it.\n"

	unit     = "cloopd.service"
	workUnit = "cloopd-work.service"
	slice    = "cloopd.slice"

	firewallFile = "/etc/systemd/system/" + unit + ".d/10-firewall.conf"
)

const daemonText = header + `[Unit]
Description=cloopd node
Wants=` + workUnit + `
After=network.target ` + workUnit + `
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=%s up --dir %s
Restart=always
RestartSec=2
Slice=` + slice + `
Environment=CLOOP_CGROUP=` + workUnit + `
TasksMax=infinity
# Workloads outlive the daemon, and one that runs out of memory ends alone.
KillMode=process
OOMPolicy=continue
%s
[Install]
WantedBy=%s
`

const workText = header + `[Unit]
Description=cloopd's cgroups for runs with limits

# systemd cannot start a service whose cgroup still shares out controllers, so the limits lie in one that does not restart.
[Service]
Type=exec
ExecStart=/bin/sleep infinity
Restart=always
Slice=` + slice + `
Delegate=cpu memory pids
TasksMax=infinity
OOMPolicy=continue
%s`

const confinement = `User=` + account + `
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=strict
ProtectHome=tmpfs
PrivateTmp=yes
`

// Workloads inherit all of this. What is missing would break them or the sandbox: docs/install.md has the list.
const hardening = `# Moving a process between the two services takes the right to their parent.
ExecStartPre=-+/bin/chown -f ` + account + ` /sys/fs/cgroup/` + slice + `/cgroup.procs
StateDirectory=cloopd
StateDirectoryMode=0711

` + confinement + `ProtectProc=invisible
ProtectKernelModules=yes
RestrictRealtime=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
SystemCallArchitectures=native
SystemCallFilter=~@clock @cpu-emulation @module @obsolete @raw-io @reboot @swap
SystemCallErrorNumber=EPERM
`

const firewallText = header + `# For run --direct and lent interfaces. The daemon passes them only to the shim of such a run.
[Service]
CapabilityBoundingSet=CAP_NET_ADMIN CAP_SYS_ADMIN
AmbientCapabilities=CAP_NET_ADMIN CAP_SYS_ADMIN
`

func plain(path, text string) File { return File{Path: path, Mode: 0o644, Text: text} }

// word returns text, which check has passed, as one word of a unit.
func word(text string) string {
	if text = strings.ReplaceAll(text, "%", "%%"); strings.Contains(text, " ") {
		return `"` + text + `"`
	}
	return text
}

func (s Service) systemd() Plan {
	units, target, scope, own, ownWork := "/etc/systemd/system", "multi-user.target", "--system", hardening, confinement
	if s.User != nil {
		units, target, scope = path.Join(s.User.Config, "systemd/user"), "default.target", "--user"
		own, ownWork = "Environment="+word("PATH="+s.User.Path)+"\n", ""
	}
	systemctl := func(args ...string) Command { return append(Command{"systemctl", scope}, args...) }
	p := Plan{
		Files: []File{
			plain(path.Join(units, unit), fmt.Sprintf(daemonText, word(s.Binary()), word(s.Dir()), own, target)),
			plain(path.Join(units, workUnit), fmt.Sprintf(workText, ownWork)),
			{Path: path.Join(units, target+".wants", unit), Link: "../" + unit},
		},
		Load:   []Command{systemctl("daemon-reload")},
		Unload: []Command{systemctl("daemon-reload")},
		Start:  systemctl("start", unit),
		Stop:   systemctl("stop", unit),
		Kill:   []Command{systemctl("kill", "--signal=KILL", slice), systemctl("stop", workUnit, slice), systemctl("reset-failed", unit, workUnit)},
		Alive:  systemctl("is-active", "--quiet", unit),
		Log:    Command{"journalctl", scope, "--unit", unit, "--lines=10", "--output=cat", "--no-pager"},
	}
	if s.User == nil {
		const users = "/etc/sysusers.d/cloopd.conf"
		reach := s.reach()
		p.Files = append(p.Files,
			plain(firewallFile, firewallText).when(s.Firewall),
			plain(path.Join(units, unit+".d/20-config.conf"), header+"[Service]\n"+reach).when(reach != ""),
			plain(users, header+"u "+account+` - "cloopd node" `+s.Dir()+"\n"))
		p.Load = append(p.Load, Command{"systemd-sysusers", users})
	}
	return p
}

// reach returns the lines that let the daemon have what its config names.
func (s Service) reach() (lines string) {
	if s.Config.Group != "" {
		lines += "SupplementaryGroups=" + s.Config.Group + "\n"
	}
	for _, shown := range s.Config.Expose {
		lines += "BindReadOnlyPaths=" + word("-"+shown) + "\n"
	}
	for _, folder := range s.Config.AllowFolder {
		lines += "BindPaths=" + word("-"+folder) + "\n"
	}
	return lines
}
