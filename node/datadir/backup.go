package datadir

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"

	"github.com/cloopd/cloopd/policy"
)

// backupHead is the first line of a backup, which is one gzip stream. The mesh's state follows it.
type backupHead struct {
	Format string `json:"cloopd_backup"`
	Keys   *Keys  `json:"keys"`
}

// WriteBackup writes a backup of a mesh: its keys, and a copy of its state.
func WriteBackup(w io.Writer, keys *Keys, state io.Reader) error {
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	if err := json.NewEncoder(packed).Encode(backupHead{Format, keys}); err != nil {
		return err
	}
	if _, err := io.Copy(packed, state); err != nil {
		return err
	}
	return packed.Close()
}

// ReadBackup reverses WriteBackup. Reading state fails before its end if the backup is damaged.
func ReadBackup(r io.Reader) (keys *Keys, state io.Reader, err error) {
	var head backupHead
	packed, err := gzip.NewReader(r)
	if err == nil {
		var line []byte
		lines := bufio.NewReader(packed)
		state = backupState{lines}
		line, err = lines.ReadSlice('\n')
		err = errors.Join(err, json.Unmarshal(line, &head))
	}
	switch {
	case err == nil && head.Format != "" && head.Format != Format:
		return nil, nil, policy.Refuse(policy.Invalid, "the backup has format %.20q, and this cloopd reads format %s", head.Format, Format).Hint("upgrade cloopd")
	case err != nil || !head.Keys.wellFormed():
		return nil, nil, policy.Refuse(policy.Invalid, "that is not a backup of a mesh").Hint("cloopd mesh backup FILE makes one")
	}
	return head.Keys, state, nil
}

type backupState struct{ r io.Reader }

func (s backupState) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = policy.Refuse(policy.Invalid, "the backup is cut short or damaged: %v", err)
	}
	return n, err
}
