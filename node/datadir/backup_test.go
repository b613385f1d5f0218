package datadir

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

const backedUp = "the state\nof a mesh"

func sampleBackup(t testing.TB, keys *Keys) []byte {
	var backup bytes.Buffer
	if err := pack(&backup, keys, strings.NewReader(backedUp)); err != nil {
		t.Fatal(err)
	}
	return backup.Bytes()
}

func readWhole(backup []byte) (*Keys, []byte, error) {
	keys, state, err := unpack(bytes.NewReader(backup))
	if err != nil {
		return nil, nil, err
	}
	data, err := io.ReadAll(io.LimitReader(state, 1<<20))
	return keys, data, err
}

func TestDamagedBackupIsNeverMisread(t *testing.T) {
	keys := NewKeys()
	backup := sampleBackup(t, keys)
	sound := func(got *Keys, state []byte, err error) bool {
		return err == nil && reflect.DeepEqual(got, keys) && string(state) == backedUp
	}
	if !sound(readWhole(backup)) {
		t.Fatal("the backup does not read back")
	}
	for i := range backup {
		if _, _, err := readWhole(backup[:i]); !policy.Refused(err, policy.Invalid) {
			t.Errorf("cut at %d: %v", i, err)
		}
		flipped := bytes.Clone(backup)
		flipped[i] ^= 4
		if got, state, err := readWhole(flipped); !policy.Refused(err, policy.Invalid) && !sound(got, state, err) {
			t.Errorf("flipped at %d: got %q, %v", i, state, err)
		}
	}
}

func FuzzReadBackup(f *testing.F) {
	for _, keys := range []*Keys{NewKeys(), {Generation: Generation{Mesh: NewKey()}}, nil} {
		f.Add(sampleBackup(f, keys))
	}
	f.Fuzz(func(t *testing.T, backup []byte) {
		if keys, _, err := readWhole(backup); !policy.Refused(err, policy.Invalid) && (err != nil || !keys.wellFormed()) {
			t.Errorf("got %v, %v", keys, err)
		}
	})
}
