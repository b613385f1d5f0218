package executor

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/policy"
)

// record is what a later daemon needs to take an attempt up again. It holds no variable's value in the clear.
//
// Writing it costs no sync. While the machine stays up the file is there anyway, and once it has
// restarted, the boot in the claim tells that the attempt may have started, and is lost.
type record struct {
	// Run has this attempt as its latest.
	Run *policy.Run `json:"run"`
	// Boot is the machine's when the record was made.
	Boot string `json:"boot"`
	// Direct names the egress grant that the firewall enforces for the box, if any.
	Direct string `json:"direct,omitempty"`
	// Outcome is set once the attempt's files are on disk.
	Outcome *policy.Outcome `json:"outcome,omitempty"`
}

// The endings of the entries in the executor's folder. Each starts with a store.Key.
const (
	recordSuffix  = ".json"
	outcomeSuffix = ".outcome"
	boxSuffix     = ".box"
)

// keyOf returns the attempt that an entry belongs to. A file that save has yet to rename starts with a dot.
func keyOf(entry string) string {
	return strings.TrimPrefix(strings.TrimSuffix(entry, filepath.Ext(entry)), ".")
}

func (r *record) id() mesh.AttemptID {
	return mesh.AttemptID{Run: r.Run.ID, Number: len(r.Run.Attempts)}
}

func (e *Executor) boxDir(key string) string { return filepath.Join(e.dir, key+boxSuffix) }

// save writes the record. One with an outcome goes to a file of its own, so that a torn write
// leaves the first whole, and durably only if the outcome has to wait here.
func (e *Executor) save(r *record, durably bool) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	suffix := recordSuffix
	if r.Outcome != nil {
		suffix = outcomeSuffix
	}
	path := filepath.Join(e.dir, store.Key(r.id())+suffix)
	if durably {
		return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(e.dir))
	}
	return os.WriteFile(path, data, 0o600)
}

func (e *Executor) load(name string) *record {
	r := new(record)
	data, err := os.ReadFile(filepath.Join(e.dir, name))
	if err != nil || json.Unmarshal(data, r) != nil || r.Run == nil || r.Run.Order == nil || e.drivers[r.Run.Spec.Driver] == nil {
		return nil
	}
	return r
}

// records returns the attempts that had started or ended. Those that were still being prepared
// are left out, and begin afresh when the leader assigns them again.
func (e *Executor) records() (found []*record) {
	entries, _ := os.ReadDir(e.dir) // the sweep reports a failure
	seen := map[string]bool{}
	for _, entry := range entries {
		key := keyOf(entry.Name())
		if seen[key] {
			continue
		}
		seen[key] = true
		r := e.load(key + outcomeSuffix)
		if _, err := os.Stat(e.boxDir(key)); r == nil && err == nil {
			r = e.load(key + recordSuffix)
		}
		if r != nil {
			found = append(found, r)
		}
	}
	return found
}
