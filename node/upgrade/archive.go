package upgrade

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// An archive is a gzipped tar of these two files, in this order.
const (
	manifestName = "cloopd.build"
	binaryName   = "cloopd"
)

// Describe adds the digest and the size of a binary to its description.
func Describe(b policy.Build, binary io.Reader) (_ policy.Build, err error) {
	sum := sha256.New()
	b.Size, err = io.Copy(sum, binary)
	b.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return b, err
}

// WriteArchive writes a binary with its signed description. The same input gives the same bytes.
func WriteArchive(w io.Writer, signed *policy.Signed, binary io.Reader) error {
	b, err := policy.OpenBuild(signed)
	if err != nil {
		return err
	}
	manifest, _ := json.MarshalIndent(signed, "", "  ") // plain data
	when, _ := time.Parse("20060102150405", strconv.FormatInt(b.Number, 10))
	packed := gzip.NewWriter(w)
	archive := tar.NewWriter(packed)
	err = archive.WriteHeader(&tar.Header{Name: manifestName, Mode: 0o644, Size: int64(len(manifest)), ModTime: when})
	if _, failure := archive.Write(manifest); errors.Join(err, failure) != nil {
		return errors.Join(err, failure)
	}
	err = archive.WriteHeader(&tar.Header{Name: binaryName, Mode: 0o755, Size: b.Size, ModTime: when})
	_, failure := io.Copy(archive, binary)
	return errors.Join(err, failure, archive.Close(), packed.Close())
}

// ReadArchive reverses WriteArchive. The binary is still to be checked against its description.
func ReadArchive(r io.Reader) (signed *policy.Signed, b policy.Build, binary io.Reader, err error) {
	const mostManifest = 16 << 10
	var archive *tar.Reader
	next := func(name string) bool {
		header, err := archive.Next()
		return err == nil && header.Name == name
	}
	packed, err := gzip.NewReader(r)
	if err == nil {
		archive = tar.NewReader(packed)
	}
	if err != nil || !next(manifestName) || json.NewDecoder(io.LimitReader(archive, mostManifest)).Decode(&signed) != nil || !next(binaryName) {
		return nil, b, nil, policy.Refuse(policy.Invalid, "that is not an archive of a build").Hint("make dist, or cloopd release sign, makes one")
	}
	b, err = policy.OpenBuild(signed)
	return signed, b, archive, err
}

// Verify copies a binary to w, and fails unless it is the one described.
func Verify(b policy.Build, binary io.Reader, w io.Writer) error {
	found, err := Describe(b, io.TeeReader(io.LimitReader(binary, b.Size+1), w))
	if err == nil && found != b || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) {
		return policy.Refuse(policy.Invalid, "the binary of %s for %s is cut short, or is not the one that was signed", b.Version, b.Platform)
	}
	return err
}
