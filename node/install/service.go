// Package install makes a node a service of its machine. A Service says which files and commands that takes,
// with no I/O, and an Installer carries them out.
package install

import (
	"io/fs"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// The service managers.
const (
	Systemd = "systemd"
	Launchd = "launchd"
	Script  = "script"
)

// account is the user of a system's service.
const account = "cloopd"

// Service describes a node's service. Its paths are those that the service sees.
type Service struct {
	Manager string
	// User is nil for a service of the system.
	User *User
	// Firewall gives the daemon the capabilities for direct egress and lent interfaces.
	Firewall bool
	// AppArmor says that the machine's AppArmor can restrict user namespaces.
	AppArmor bool
	Config   datadir.Config
}

// User is the owner of a service that is not the system's.
type User struct {
	UID int
	// Config is XDG_CONFIG_HOME, Dir the data folder, and Path the PATH whose tools runs get.
	Home, Config, Dir, Path string
}

// File is a part of a service. One with neither Text nor Link is not wanted, and is removed if it is there.
type File struct {
	Path       string
	Mode       fs.FileMode
	Text, Link string
}

func (f File) wanted() bool { return f.Text != "" || f.Link != "" }

func (f File) when(wanted bool) File {
	if !wanted {
		return File{Path: f.Path}
	}
	return f
}

// Command is an argv.
type Command []string

// Plan is what a service consists of. The first of its Files is there for as long as it is installed.
type Plan struct {
	Files []File
	// Load makes the files take effect, and Unload undoes that once they are gone.
	Load, Unload []Command
	// Stop leaves the workloads running, and Kill ends them.
	Start, Stop Command
	Kill        []Command
	// Alive, if it is set, fails once the daemon has ended. Log prints its last words.
	Alive, Log Command
	// LogFile is empty where the manager keeps the log.
	LogFile string
}

// Binary returns where cloopd is installed.
func (s Service) Binary() string {
	if s.User != nil {
		return path.Join(s.User.Home, ".local/bin/cloopd")
	}
	return "/usr/local/bin/cloopd"
}

// Dir returns the data folder.
func (s Service) Dir() string {
	if s.User != nil {
		return s.User.Dir
	}
	return datadir.SystemDir
}

// Plan returns the service's files and commands, or refuses what its manager cannot do.
func (s Service) Plan() (p Plan, err error) {
	if err := s.check(); err != nil {
		return p, err
	}
	switch s.Manager {
	case Systemd:
		p = s.systemd()
	case Launchd:
		p = s.launchd()
	case Script:
		p = s.script()
	}
	if s.User == nil {
		p.Files = append(p.Files, s.kernelFiles()...)
		if s.AppArmor {
			p.Load = append(p.Load, Command{"apparmor_parser", "--replace", "--skip-cache", profileFile})
		}
	}
	return p, nil
}

func (s Service) check() error {
	switch {
	case s.Manager != Systemd && s.Manager != Launchd && s.Manager != Script:
		return policy.Refuse(policy.Invalid, "--init takes systemd, launchd or script, not %.40q", s.Manager)
	case s.Manager == Launchd && s.User == nil:
		return policy.Refuse(policy.Invalid, "under launchd a node is a user's own agent").Hint("cloopd install --user, without sudo")
	case s.Manager == Script && s.User != nil:
		return policy.Refuse(policy.Invalid, "an init script is the system's, and cannot be a user's").Hint("sudo cloopd install")
	case s.Firewall && (s.Manager != Systemd || s.User != nil):
		return policy.Refuse(policy.Invalid, "only a system service under systemd can be given the firewall's capabilities").Hint("run the node as root: sudo cloopd up")
	case strings.HasPrefix(s.Config.Group, "-") || strings.ContainsFunc(s.Config.Group, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
	}):
		return policy.Refuse(policy.Invalid, "%.40q is not the name of a group", s.Config.Group)
	}
	written, unsafe := append(append([]string{}, s.Config.Expose...), s.Config.AllowFolder...), `"'\$:`
	if s.User != nil {
		written, unsafe = []string{s.User.Home, s.User.Dir, s.User.Path}, `"'\$`
	}
	for _, text := range written {
		if strings.ContainsAny(text, unsafe) || strings.ContainsFunc(text, unicode.IsControl) || !utf8.ValidString(text) {
			return policy.Refuse(policy.Invalid, "%.200q cannot be written into a service, since it has a control character or one of %s", text, unsafe)
		}
	}
	return nil
}
