package main

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/x509"
	"debug/buildinfo"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/upgrade"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) releaseCommand() *cobra.Command {
	var keyFile, out, trusted string
	sign := command("sign BINARY... --key FILE [--out DIR]", "Make a signed archive of each build of this same version", 1, many, func(args []string) error {
		key, err := readReleaseKey(keyFile)
		for i := 0; err == nil && i < len(args); i++ {
			err = signBuild(key, args[i], out)
		}
		return err
	})
	required(sign, &keyFile, "key", "the `file` of the release key")
	sign.Flags().StringVar(&out, "out", ".", "write the archives to this `folder`")
	verify := command("verify ARCHIVE --key KEY", "Check that a release key signed an archive", 1, 1, func(args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		signed, b, binary, err := upgrade.ReadArchive(file)
		if err == nil && policy.ReleaseKey(signed.Key) != trusted {
			err = cmp.Or[error](policy.CheckReleaseKey(trusted), policy.Refuse(policy.Forbidden, "%s is signed by another key: %s", args[0], policy.ReleaseKey(signed.Key)))
		}
		if err == nil {
			err = upgrade.Verify(b, binary, io.Discard)
		}
		if err != nil {
			return err
		}
		return c.show(b, func() { fmt.Printf("cloopd %s, build %d, for %s\n", b.Version, b.Number, b.Platform) })
	})
	required(verify, &trusted, "key", "the public `key`, as release keygen printed it")
	return parent("release", "Sign builds for node upgrade", command("keygen FILE", "Make a release key unless the file has one, and print its public half", 1, 1, keygen), sign, verify)
}

func keygen(args []string) error {
	file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		der, _ := x509.MarshalPKCS8PrivateKey(datadir.NewKey()) // it knows the type
		err = errors.Join(pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), file.Close())
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	key, err := readReleaseKey(args[0])
	if err == nil {
		fmt.Println(policy.ReleaseKey(datadir.Public(key)))
	}
	return err
}

func readReleaseKey(path string) (ed25519.PrivateKey, error) {
	text, err := readText(path, 64*policy.KiB)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(text))
	parsed, _ := x509.ParsePKCS8PrivateKey(cmp.Or(block, &pem.Block{}).Bytes) // the type says whether it worked
	if key, ok := parsed.(ed25519.PrivateKey); ok {
		return key, nil
	}
	return nil, policy.Refuse(policy.Invalid, "%s holds no Ed25519 private key in PEM", path).Hint("cloopd release keygen FILE")
}

// signBuild takes the version from this binary, since it cannot run one of another platform to ask.
func signBuild(key ed25519.PrivateKey, path, out string) error {
	binary, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return policy.Refuse(policy.Invalid, "%s is not a build of cloopd: %v", path, err)
	}
	var platform policy.Platform
	for _, s := range info.Settings {
		*cmp.Or(map[string]*string{"GOOS": &platform.OS, "GOARCH": &platform.Arch}[s.Key], new("")) = s.Value
	}
	b, _ := upgrade.Describe(buildOf(info, version, number, platform), bytes.NewReader(binary)) // it is in memory
	if b.Number == 0 || b.Number != ownBuild().Number {
		return policy.Refuse(policy.Invalid, "%s and this cloopd must be built from one git commit, whose time orders builds", path).Hint("make dist")
	}
	signed, err := policy.Sign(key, policy.KindBuild, b)
	var archive bytes.Buffer
	if err == nil {
		err = upgrade.WriteArchive(&archive, signed, bytes.NewReader(binary))
	}
	name := filepath.Join(out, fmt.Sprintf("cloopd_%s_%s_%s.tar.gz", b.Version, b.OS, b.Arch))
	if err == nil {
		fmt.Println(name)
		err = os.WriteFile(name, archive.Bytes(), 0o644)
	}
	return err
}
