package policy

import (
	"encoding/json"
	"strings"
	"testing"
)

// completeJSON completes a spec that has a command, and the given fields.
func completeJSON(fields string) (Spec, error) {
	s := Spec{Argv: []string{"true"}}
	if err := json.Unmarshal([]byte("{"+fields+"}"), &s); err != nil {
		return s, err
	}
	return s.Complete()
}

const gitWorkspace = `"workspace": {"kind": "git", "repo": "https://example.org/r"}`

// specDefaults maps fields to the driver, arch, workspace, write-back and on-lost mode that they complete to.
var specDefaults = map[string]string{
	``:                                      "sandbox  none none retry",
	`"arch": "AArch64", "node": "a"`:        "sandbox arm64 none none wait",
	`"stdin": true, "memory": "2g"`:         "sandbox  none none fail",
	`"workspace": {"kind": "kept"}`:         "sandbox  kept none wait",
	`"on_lost": "fence", "lost_after":"3s"`: "sandbox  none none fence",
	gitWorkspace:                            "sandbox  git bundle retry",
}

var specFaults = map[string]string{
	`"argv": []`:                                         "no command",
	`"argv": ["a\u0000"]`:                                "NUL",
	`"driver": "docker"`:                                 "no driver",
	`"arch": "arm 64"`:                                   "not an architecture",
	`"node": "../a"`:                                     "cannot name a node",
	`"labels": {"a b": "c"}`:                             "label's key",
	`"labels": {"a": "\u001b"}`:                          "printable",
	`"cpus": -1`:                                         "cpus must",
	`"memory": 512`:                                      "at least 4 MiB",
	`"pids": -1`:                                         "pids must",
	`"timeout": "-1s"`:                                   "not a duration",
	`"workspace": {"kind": "nfs"}`:                       "no workspace",
	`"workspace": {"kind": "checkout"}`:                  "needs the source",
	`"workspace": {"kind": "bind", "path": "src"}`:       "absolute path",
	`"workspace": {"kind": "kept", "path": "src"}`:       "and no other",
	`"workspace": {"ref": "main"}`:                       "belong to a git workspace",
	`"workspace": {"subdir": "a/../.."}`:                 "not inside",
	`"write_back": "bundle"`:                             "no commit",
	`"outputs": ["/etc/*"]`:                              "not inside",
	`"outputs": ["a["]`:                                  "not a pattern",
	`"on_lost": "pray"`:                                  "no on-lost mode",
	`"on_lost": "retry", "stdin": true`:                  "without the input",
	`"on_lost": "resume", "workspace": {"kind": "kept"}`: "nothing to resume",
	`"on_lost": "fence", "lost_after": "1s"`:             "at least 3s",
	`"on_lost": "fence", "lost_after": "2500000h"`:       "at most 3650d",
}

func TestSpecComplete(t *testing.T) {
	for fields, want := range specDefaults {
		s, err := completeJSON(fields)
		if got := strings.Join([]string{s.Driver, s.Arch, string(s.Workspace.Kind), string(s.WriteBack), string(s.OnLost)}, " "); err != nil || got != want {
			t.Errorf("{%s}: got %q, %v; want %q", fields, got, err, want)
		}
	}
	for fields, want := range specFaults {
		if _, err := completeJSON(fields); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s}: got %v, want %q", fields, err, want)
		}
	}
}

func TestCheckEnvNeverQuotesAValue(t *testing.T) {
	for name, value := range map[string]string{"": "hunter2", "A=hunter2": "", "CLOOP_RUN": "hunter2", "A": "hunter2\x00", "B": strings.Repeat("hunter2", 20_000)} {
		if err := CheckEnv(map[string]string{name: value}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %.80v", name, err)
		}
	}
}

// The node and then the leader complete a spec, and the audit trail has its digest, so neither that nor storing it may change it.
func FuzzSpecJSON(f *testing.F) {
	for _, table := range []map[string]string{specDefaults, specFaults} {
		for fields := range table {
			f.Add(fields)
		}
	}
	f.Fuzz(func(t *testing.T, fields string) {
		s, err := completeJSON(fields)
		if err != nil {
			return
		}
		data, _ := json.Marshal(s)
		if again, err := completeJSON(string(data[1 : len(data)-1])); err != nil || Digest(again) != Digest(s) {
			t.Errorf("%s became %+v, %v", data, again, err)
		}
	})
}

func TestAPathThatJSONWouldAlterIsRefused(t *testing.T) {
	const name = "caf\xe9"
	for _, s := range []Spec{{Workspace: Workspace{Subdir: name}}, {Workspace: Workspace{Kind: WorkspaceBind, Path: "/" + name}}, {Outputs: []string{name}}} {
		s.Argv = []string{"true"}
		if _, err := s.Complete(); !Refused(err, Invalid) || !strings.Contains(err.Error(), "UTF-8") {
			t.Errorf("%+v gives %v", s, err)
		}
	}
}
