package datadir

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"unicode/utf8"

	"filippo.io/age"

	"github.com/cloopd/cloopd/policy"
)

// backupHead is the first line of a backup, which is one gzip stream in an age file. The mesh's state follows it.
type backupHead struct {
	Format string `json:"cloopd_backup"`
	Keys   *Keys  `json:"keys"`
}

// MinPassphrase is the fewest characters of a backup's passphrase.
const MinPassphrase = 12

// WriteBackup writes a backup of a mesh: its keys, and a copy of its state.
func WriteBackup(w io.Writer, passphrase string, keys *Keys, state io.Reader) error {
	if utf8.RuneCountInString(passphrase) < MinPassphrase {
		return policy.Refuse(policy.Invalid, "a backup needs a passphrase of at least %d characters", MinPassphrase)
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	if err != nil {
		return err
	}
	recipient.SetWorkFactor(16) // 64 MiB, which a small board can spare
	sealed, err := age.Encrypt(w, recipient)
	if err != nil {
		return err
	}
	return errors.Join(pack(sealed, keys, state), sealed.Close())
}

func pack(w io.Writer, keys *Keys, state io.Reader) error {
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
func ReadBackup(r io.Reader, passphrase string) (keys *Keys, state io.Reader, err error) {
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, nil, policy.Refuse(policy.Invalid, "the passphrase is empty")
	}
	identity.SetMaxWorkFactor(18)
	r, err = age.Decrypt(r, identity)
	if _, locked := errors.AsType[*age.NoIdentityMatchError](err); locked {
		return nil, nil, policy.Refuse(policy.Forbidden, "the passphrase does not open the backup")
	} else if err != nil {
		return nil, nil, notABackup()
	}
	return unpack(r)
}

func notABackup() error {
	return policy.Refuse(policy.Invalid, "that is not a backup of a mesh, or it is cut short or damaged").Hint("cloopd mesh backup FILE makes one")
}

func unpack(r io.Reader) (keys *Keys, state io.Reader, err error) {
	var head backupHead
	packed, err := gzip.NewReader(r)
	if err == nil {
		var line []byte
		lines := bufio.NewReaderSize(packed, 1<<20)
		state = backupState{lines}
		line, err = lines.ReadSlice('\n')
		err = errors.Join(err, json.Unmarshal(line, &head))
	}
	switch {
	case err == nil && head.Format != "" && head.Format != Format:
		return nil, nil, policy.Refuse(policy.Invalid, "the backup has format %.20q, and this cloopd reads format %s", head.Format, Format).Hint("upgrade cloopd")
	case err != nil || !head.Keys.wellFormed():
		return nil, nil, notABackup()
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
