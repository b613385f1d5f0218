package drivers

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy/leak"
)

// Lease is the secrets that a box has for now. Its times are readings of host.Uptime, which the shim
// keeps by itself, whatever has become of the daemon.
type Lease struct {
	// Redact is kept out of the log and of attached sessions. A value stays so once it has been listed.
	Redact []leak.Value
	// Files are all that the box's folder of secrets holds.
	Files []SecretFile
	// KillAt, if not zero, is when the workload is killed, since a variable cannot be taken back.
	KillAt time.Duration
}

// SecretFile is read-only in the box, and never on a disk.
type SecretFile struct {
	// Name is relative, with one folder in it at most.
	Name    string
	Content []byte
	// Until, if not zero, is when it is taken away.
	Until time.Duration
}

// Validate reports files that no folder could hold.
func (l *Lease) Validate() error {
	if l == nil {
		return nil
	}
	names := map[string]bool{}
	for _, f := range l.Files {
		if !fs.ValidPath(f.Name) || f.Name == "." || strings.Count(f.Name, "/") > 1 || strings.ContainsRune(f.Name, 0) || names[f.Name] {
			return fmt.Errorf("%.100q cannot name a secret file: a name is relative, has one folder in it at most, and is used once", f.Name)
		}
		names[f.Name] = true
	}
	for _, f := range l.Files {
		if names[path.Dir(f.Name)] {
			return fmt.Errorf("%.100q is both a secret file and a folder of them", path.Dir(f.Name))
		}
	}
	return nil
}
