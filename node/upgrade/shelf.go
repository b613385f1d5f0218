// Package upgrade keeps the builds of cloopd in a node's data folder, passes them between nodes, and changes over to one.
//
// The installed binary is never replaced, so the daemon needs no right to it: it hands over to a
// later build of the data folder whenever it starts.
package upgrade

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

const (
	stateFile    = "state.json"
	binaryPrefix = "cloopd-"
)

// Shelf is the folder of builds.
type Shelf struct {
	// Dir is the node's data folder.
	Dir string
	// Own is the running build, and Keys are the upgrade keys of the node's config.
	Own  policy.Build
	Keys []string
}

// state is what the shelf keeps across restarts.
type state struct {
	// Current has come up healthy, and Previous did before it.
	Current  *policy.Signed `json:"current,omitempty"`
	Previous *policy.Signed `json:"previous,omitempty"`
	// Tried is the key of the rollout whose build was last tried, and Failure why it was not kept.
	Tried   string `json:"tried,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func (s *Shelf) path(names ...string) string {
	return filepath.Join(append([]string{s.Dir, datadir.BuildsDir}, names...)...)
}

func (s *Shelf) binary(b policy.Build) string { return s.path(binaryPrefix + b.SHA256) }

func (s *Shelf) state() (st state) {
	data, _ := os.ReadFile(s.path(stateFile))
	_ = json.Unmarshal(data, &st) // without one, the installed build runs
	return st
}

func (s *Shelf) save(st state) error {
	data, _ := json.Marshal(st) // plain data
	return errors.Join(renameio.WriteFile(s.path(stateFile), data, 0o600, renameio.WithTempDir(s.path())), datadir.SyncDir(s.path()))
}

// put stores a binary, if it is the one described.
func (s *Shelf) put(b policy.Build, binary io.Reader) error {
	if err := os.MkdirAll(s.path(), 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(s.binary(b), renameio.WithTempDir(s.path()), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // nothing is left to clean once it is in place
	if err := Verify(b, binary, file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// check reports what is wrong with the stored binary of a build.
func (s *Shelf) check(b policy.Build) error {
	file, err := os.Open(s.binary(b))
	if err != nil {
		return err
	}
	defer file.Close()
	return Verify(b, file, io.Discard)
}

// Receive stores the build of an archive, for the mesh to fetch. Whether to run it is each node's own decision.
func (s *Shelf) Receive(archive io.Reader) (*policy.Signed, error) {
	signed, b, binary, err := ReadArchive(archive)
	if err != nil {
		return nil, err
	}
	return signed, s.put(b, binary)
}

// Prune removes every binary but the current one, the one before it, and the given ones.
func (s *Shelf) Prune(keep ...*policy.Signed) error {
	st, kept := s.state(), map[string]bool{}
	for _, signed := range append(keep, st.Current, st.Previous) {
		b, _ := policy.OpenBuild(signed) // one that is nil names no file
		kept[s.binary(b)] = true
	}
	entries, err := os.ReadDir(s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if name := s.path(entry.Name()); strings.Contains(entry.Name(), binaryPrefix) && !kept[name] {
			err = errors.Join(err, os.Remove(name))
		}
	}
	return err
}
