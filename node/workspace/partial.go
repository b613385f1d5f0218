package workspace

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// partialLife is how long the start of a snapshot waits for the rest.
const partialLife = 24 * time.Hour

// Partial opens, for reading and appending, the file that keeps what has arrived of a snapshot's
// stream. The caller removes it once the transfer is settled, or else GC does in time.
func (s *Store) Partial(project string, src policy.Source) (*os.File, error) {
	if err := cmp.Or(checkProject(project), src.Validate()); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(s.dir, "partial", project+"."+src.Commit), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

// gcPartials deletes the transfers that nobody came back for or, if tight, all. One in progress goes on without its file.
func (s *Store) gcPartials(tight bool) (freed int64, err error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, "partial"))
	for _, entry := range entries {
		if name := filepath.Join(s.dir, "partial", entry.Name()); tight || age(name).Abs() > partialLife {
			freed += sizeOf(name)
			err = errors.Join(err, os.RemoveAll(name))
		}
	}
	return freed, err
}
