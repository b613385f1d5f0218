package gitproxy

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func FuzzCommands(f *testing.F) {
	ids := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40)
	f.Add(pkt("shallow "+ids[41:]) + pkt(ids+" refs/heads/a\x00report-status push-options side-band-64k\n") + pkt(ids+" refs/b") + flush + pkt("o") + flush + "PACK")
	f.Add(pkt("push-cert\x00report-status") + "0001")
	f.Fuzz(func(t *testing.T, body string) {
		in := strings.NewReader(body)
		c, err := readCommands(in)
		if rest, _ := io.ReadAll(in); string(c.raw)+string(rest) != body {
			t.Fatal("what would be forwarded is not what was read")
		}
		if err == nil && !bytes.HasSuffix(c.raw, []byte(flush)) {
			t.Fatal("the commands do not end with a flush")
		}
		if report := strings.NewReader(c.rejection("no", []string{"why"})); report.Len() > 0 && (readList(report, func(string) error { return nil }) != nil || report.Len() > 0) {
			t.Fatal("the rejection is not a list of pkt-lines")
		}
	})
}

func FuzzForgeAnswers(f *testing.F) {
	banner := pkt("# service=git-upload-pack\n") + flush
	f.Add(banner + flush)
	f.Add(banner + pkt(strings.Repeat("a", 64)+" HEAD\x00thin-pack object-format=sha256\n") + flush)
	f.Add(pkt("\x02progress") + pkt("\x01PACK") + flush)
	f.Fuzz(func(t *testing.T, answer string) {
		if data, _ := io.ReadAll(&bandReader{ReadCloser: io.NopCloser(strings.NewReader(answer))}); len(data) > len(answer) {
			t.Fatal("the band is longer than the answer")
		}
		if start, ok := rewriteAdvertisement(strings.NewReader(answer), uploadPack, true); ok {
			if again, _ := rewriteAdvertisement(strings.NewReader(start), receivePack, false); !strings.Contains(again, " no-thin") {
				t.Fatalf("%q is not an advertisement with no-thin", start)
			}
		}
	})
}

func TestPackfileOf(t *testing.T) {
	read := func(answer string) string {
		objects, err := packfileOf(io.NopCloser(strings.NewReader(answer)))
		var data []byte
		if err == nil {
			data, err = io.ReadAll(objects)
		}
		return fmt.Sprintf("%s, %v", data, err)
	}
	for answer, want := range map[string]string{
		pkt("packfile\n") + pkt("\x01PA") + pkt("\x02counting") + pkt("\x01CK") + flush: "PACK, <nil>",
		pkt("packfile") + pkt("\x01PACK") + flush:                                       "PACK, <nil>",
		pkt("packfile\n") + pkt("\x01PA") + pkt("\x03out of memory\n"):                  "PA, the forge gave up: out of memory",
		pkt("ERR no such object"):                                                       ", the forge did not send it",
	} {
		if got := read(answer); got != want {
			t.Errorf("%q gave %q", answer, got)
		}
	}
}

func TestTooManyUpdates(t *testing.T) {
	line := pkt(strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " refs/heads/a")
	for _, n := range []int{maxUpdates + 1, int(maxCommands)/len(line) + 1} {
		if _, err := readCommands(strings.NewReader(strings.Repeat(line, n) + flush)); !policy.Refused(err, policy.TooLarge) {
			t.Errorf("%d updates: %v", n, err)
		}
	}
}

func TestCheckValue(t *testing.T) {
	pat, app := policy.Credential{Kind: policy.SecretGitHubPAT}, policy.Credential{Kind: policy.SecretGitHubApp}
	if err := CheckValue(pat, []byte("hunter2\n")); err != nil {
		t.Error(err)
	}
	for value, c := range map[string]policy.Credential{"": pat, "hunter2\nmore": pat, "hunter2": app} {
		if err := CheckValue(c, []byte(value)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", value, err)
		}
	}
}

func TestPrompt(t *testing.T) {
	scope := policy.ForgeScope{Repos: []string{"acme/*"}, Branches: []string{"cloop/**"}, Write: true}
	grants := []policy.Grant{{}, {Secret: &policy.SecretGrant{Credential: policy.Credential{Kind: policy.SecretGit, Host: "h.io"}, Forge: scope}}}
	if got := Prompt(grants); !strings.Contains(got, "https://h.io: read acme/*; push to cloop/**") || Prompt(grants[:1]) != "" {
		t.Error(got)
	}
}
