package upgrade

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

func FuzzOnlyWhatWasSignedIsTrusted(f *testing.F) {
	const binary = "the binary"
	key := datadir.NewKey()
	want, _ := Describe(policy.Build{Number: 2}, strings.NewReader(binary))
	signed, _ := policy.Sign(key, policy.KindBuild, want)
	var archive bytes.Buffer
	if err := WriteArchive(&archive, signed, strings.NewReader(binary)); err != nil {
		f.Fatal(err)
	}
	f.Add(archive.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		signed, b, r, err := ReadArchive(bytes.NewReader(data))
		var got strings.Builder
		if err == nil {
			_, err = policy.Build{Number: 1}.Trusting([]string{policy.ReleaseKey(datadir.Public(key))}, signed)
		}
		if err == nil {
			err = Verify(b, io.LimitReader(r, 1<<20), &got)
		}
		if err == nil && got.String() != binary || err != nil && bytes.Equal(data, archive.Bytes()) {
			t.Errorf("got %q, %v", got.String(), err)
		}
	})
}
