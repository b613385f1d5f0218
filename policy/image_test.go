package policy

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
)

var someDigest = "@sha256:" + strings.Repeat("ab", 32)

func TestParseImage(t *testing.T) {
	for text, want := range map[string]string{
		"golang":                         "docker.io/library/golang:latest",
		"golang:1.26":                    "docker.io/library/golang:1.26",
		"index.docker.io/golang":         "docker.io/library/golang:latest",
		"ghcr.io":                        "docker.io/library/ghcr.io:latest",
		"me/tool:_V1":                    "docker.io/me/tool:_V1",
		"GHCR.io/me/tool":                "ghcr.io/me/tool:latest",
		"localhost/x":                    "localhost/x:latest",
		"box:5000/x:1" + someDigest:      "box:5000/x" + someDigest,
		"":                               "",
		"--privileged":                   "",
		"Golang":                         "",
		"golang:":                        "",
		"a//b":                           "",
		"ghcr.io/me/../other":            "",
		"oci-archive:/etc/passwd":        "",
		"docker://ghcr.io/x":             "",
		"golang@sha256:abc":              "",
		"golang" + someDigest + "@other": "",
	} {
		if got, err := ParseImage(text); want == "" && !Refused(err, Invalid) || want != "" && got.String() != want {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzParseImage(f *testing.F) {
	f.Add("box:5000/a/b:c"+someDigest, "box:5000/a, docker.io")
	f.Add("golang", "docker.io/library/")
	f.Fuzz(func(t *testing.T, text, registries string) {
		image, err := ParseImage(text)
		if err != nil {
			return
		}
		full, p := image.String(), ImagePolicy{Registries: registries}
		if again, err := ParseImage(full); err != nil || again.String() != full || !spelledWith(full, "._-/:@") {
			t.Errorf("%q is %q, and that is %q, %v", text, full, again, err)
		}
		if short, long := p.Permit(text), p.Permit(full); (short == nil) != (long == nil) {
			t.Errorf("%q gives %v, but %q gives %v", text, short, full, long)
		}
	})
}

func TestImagePolicyPermits(t *testing.T) {
	listed := ImagePolicy{Registries: "docker.io/library, GHCR.io/me/,box:5000"}
	for _, c := range []struct {
		policy ImagePolicy
		image  string
		want   bool
	}{
		{ImagePolicy{}, "anything", true},
		{ImagePolicy{}, OwnImages + "setup:1", false},
		{listed, "golang:1.26", true},
		{listed, "ghcr.io/me/tool", true},
		{listed, "ghcr.io/me", true},
		{listed, "box:5000/x", true},
		{listed, "me/tool", false},
		{listed, "ghcr.io/mean/tool", false},
		{listed, "ghcr.io.example.com/me/tool", false},
		{listed, "box:50001/x", false},
		{ImagePolicy{Registries: "box:5000"}, "box:5000", false},
		{ImagePolicy{RequireDigest: true}, "golang:1.26", false},
		{ImagePolicy{RequireDigest: true}, "golang:1.26" + someDigest, true},
	} {
		if err := c.policy.Permit(c.image); c.want && err != nil || !c.want && !Refused(err, Forbidden) {
			t.Errorf("%+v gave %v for %s", c.policy, err, c.image)
		}
	}
}

func TestImagePolicyCheck(t *testing.T) {
	der, err := x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	if err != nil {
		t.Fatal(err)
	}
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
	if err := (ImagePolicy{Registries: "localhost,ghcr.io/me", Key: key}).Check(); err != nil {
		t.Error(err)
	}
	for _, p := range []ImagePolicy{
		{Registries: "ghcr"}, {Registries: "ghcr.io,"}, {Registries: "https://ghcr.io"}, {Registries: "*.ghcr.io"}, {Registries: "ghcr.io/me:1"},
		{Key: "cosign.pub"}, {Key: key + key}, {Key: strings.ReplaceAll(key, "PUBLIC", "PRIVATE")},
	} {
		if err := p.Check(); !Refused(err, Invalid) {
			t.Errorf("%+v gave %v", p, err)
		}
	}
}
