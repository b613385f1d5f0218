// Package datadir owns a node's data folder: its layout, format stamp and lock, the node's
// identity and keys, and its config file.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// Format is the version of everything that is stored in a data folder or a backup.
const Format = "1"

// The entries of a data folder.
const (
	FormatFile   = "cloopd.format"
	SocketFile   = "cloopd.sock"
	ConfigFile   = "config.yaml"
	IdentityFile = "identity.json"
	KeysFile     = "keys.json"
	RosterFile   = "roster.json"
	APICertFile  = "api.crt"
	APIKeyFile   = "api.key"
	BallastFile  = "ballast"
	RaftDir      = "raft"
	NetworkDir   = "network"
	RunsDir      = "runs"
	AttemptsDir  = "attempts"
	OfflineDir   = "offline"
	ProjectsDir  = "projects"
	ProxiesDir   = "proxies"
	BuildsDir    = "builds"
	DriversDir   = "drivers"
	HarnessesDir = "harnesses"
)

// Dir is a data folder that this process holds the lock of.
type Dir struct {
	root string
	lock *os.File
}

// Open locks the data folder at path, making it if it is missing or empty.
func Open(path string) (*Dir, error) {
	// Others may pass through to the socket. Everything else inside is the daemon's alone.
	if err := os.MkdirAll(path, 0o711); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	root, err := filepath.Abs(path)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return nil, err
	}
	lock, err := os.Open(root)
	if err != nil {
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	d := &Dir{root, lock}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = policy.Refuse(policy.Conflict, "another cloopd is already running on %s", root).Hint("cloopd status --dir %s, or give this one its own --dir", root)
	} else if err == nil {
		err = d.stamp()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return d, nil
}

func (d *Dir) stamp() error {
	text, err := os.ReadFile(d.Path(FormatFile))
	if found := strings.TrimSpace(string(text)); err == nil && found != Format {
		return policy.Refuse(policy.Conflict, "%s has data format %.20q, and this cloopd reads format %s", d.root, found, Format).Hint("upgrade cloopd")
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A node deletes what it does not recognise in its own subfolders, so it never moves into somebody's files.
	names, err := d.lock.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, ".cloopd") && !slices.Contains([]string{ConfigFile, "lost+found", ".DS_Store"}, name) {
			return policy.Refuse(policy.Conflict, "%s is not a cloopd data folder, and is not empty: it holds %q", d.root, name).Hint("name a new folder with --dir")
		}
	}
	return d.write(FormatFile, []byte(Format+"\n"), 0o644)
}

// Close gives up the lock.
func (d *Dir) Close() error { return d.lock.Close() }

// Path returns the absolute path of an entry, or with none of the folder itself.
func (d *Dir) Path(names ...string) string {
	return filepath.Join(append([]string{d.root}, names...)...)
}

// Sub returns the path of a private subfolder, which it makes if need be.
func (d *Dir) Sub(name string) (string, error) { return d.Path(name), os.MkdirAll(d.Path(name), 0o700) }

// write replaces a file, whole or not at all, and durably.
func (d *Dir) write(name string, data []byte, mode fs.FileMode) error {
	if err := renameio.WriteFile(d.Path(name), data, mode, renameio.WithTempDir(d.root)); err != nil {
		return fmt.Errorf("write %s: %w", d.Path(name), err)
	}
	return SyncDir(filepath.Dir(d.Path(name)))
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Save stores v as JSON in a private file.
func (d *Dir) Save(name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return d.write(name, data, 0o600)
}

// Load reads what Save stored under name, or returns nil if there is nothing.
func Load[T any](d *Dir, name string) (*T, error) {
	data, err := os.ReadFile(d.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	v := new(T)
	if err == nil {
		err = json.Unmarshal(data, v)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", d.Path(name), err)
	}
	return v, nil
}
