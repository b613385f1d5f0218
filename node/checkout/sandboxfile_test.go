package checkout

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cloopd/cloopd/policy"
)

const fullSandboxFile = `image: golang:1.26
setup:
  - apt-get update
  - |
    echo one
    echo two
env: [GITHUB_TOKEN]
resources:
  cpu: 1.5
  memory: 2g
  disk: 512
  pids: 100
capabilities:
  git: true
  kernel_isolated: true
  network: lab
  devices: []
  interfaces: [bench]
mounts:
  - source: .cache/pip
    target: /cloop/home/.cache/pip
    read_only: true
`

func TestSandboxFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	want := SandboxFile{
		policy.Box{
			Image: "golang:1.26", Setup: []string{"apt-get update", "echo one\necho two\n"}, GrantedEnv: []string{"GITHUB_TOKEN"}, Git: true, KernelIsolated: true,
			Network: "lab", Devices: []string{}, Interfaces: []string{"bench"}, Mounts: []policy.WorkspaceMount{{Source: ".cache/pip", Target: "/cloop/home/.cache/pip", ReadOnly: true}},
		},
		policy.Limits{CPUs: 1.5, Memory: 2 * policy.GiB, Disk: 512 * policy.MiB, PIDs: 100},
	}
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(fullSandboxFile) }
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(swap("\n", "\r\n"))
	for _, text := range []string{
		fullSandboxFile, swap("\n", "\r\n"), "\ufeff" + fullSandboxFile, "\ufeff# note\r\n" + fullSandboxFile, wide, "---\n" + fullSandboxFile + "---\n", strings.TrimSpace(fullSandboxFile),
		swap("2g", "2G # plenty"), swap("2g", "2GiB"), swap("2g", `"2 GB"`), swap("2g", "2048"), swap("1.5", "1500m"), swap("1.5", `"1.5"`),
		swap("2g", "2Gi"), swap("devices: []", "devices:"), swap("true", "yes"), swap("[bench]", "bench"), swap("/pip\n    read", "/pip/\n    read"),
	} {
		got, err := parseSandboxFile([]byte(text))
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if want.SandboxFile = got.SandboxFile; !reflect.DeepEqual(*got, want) || len(got.SandboxFile) != 64 {
			t.Errorf("%q:\n got %+v\nwant %+v", text, *got, want)
		}
	}
}

func TestSandboxFileRefusalsNameTheLine(t *testing.T) {
	for text, says := range map[string]string{
		"image: a\nresource:\n  cpu: 1":              `line 2: the file has no key "resource"; the nearest is "resources"`,
		"resources:\n  memmory: 1g":                  `line 2: resources has no key "memmory"; the nearest is "memory"`,
		"capabilities:\n  kernel-isolated: true":     `the nearest is "kernel_isolated"`,
		"mounts:\n- {source: a, readonly: true}":     `the nearest is "read_only"`,
		"image: a\nimage: b":                         "line 2: image is given twice",
		"resources:\n  memory: lots":                 "line 2: memory:",
		"resources:\n  memory: 1":                    "line 2: memory must be at least",
		"resources:\n  pids: 1.5":                    "whole number",
		"resources:\n\tcpu: 1":                       "a tab",
		"image:golang":                               "a space after each colon",
		"setup:\n- echo a: b":                        "line 2: an entry of setup must be one value",
		"setup:\n-\n- a":                             "is empty",
		"setup: [" + strings.Repeat("a,", 33) + "]":  "limit of 32",
		"env: [A=b]":                                 "a variable's name",
		"capabilities: {network: true}":              "egress: public",
		"capabilities: {egress: all}":                "public or none",
		"mounts:\n- {source: ../x, target: /x}":      "line 2: the source",
		"mounts:\n- {source: /etc, target: /x}":      "inside the workspace",
		"mounts:\n- {source: x, target: /proc/self}": "the box uses itself",
		"image: --privileged":                        "not an image",
		"image: a\n---\nimage: b":                    "more than one document",
		"&a [*a]":                                    "key: value",
		strings.Repeat("#\n", 40_000):                "larger than the limit of 64 KiB",
	} {
		path := filepath.Join(t.TempDir(), "sandbox.yaml")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadSandboxFile(path); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%.60q: got %v, want %q", text, err, says)
		}
	}
}

func TestCommandLineWinsOverTheSandboxFile(t *testing.T) {
	f, err := parseSandboxFile([]byte("image: a\nresources: {memory: 1g, pids: 9}\ncapabilities: {network: lab, egress: none, virtualized: true}"))
	spec := policy.Spec{Box: policy.Box{Image: "b", GPUs: 1}, Limits: policy.Limits{PIDs: 5}}
	if f.Fill(&spec); err != nil || spec.Image != "b" || spec.GPUs != 1 || spec.PIDs != 5 || spec.Memory != policy.GiB || spec.Network != "none" || !spec.Virtualized {
		t.Fatalf("got %+v, %v", spec, err)
	}
}

func FuzzSandboxFile(f *testing.F) {
	f.Add([]byte(fullSandboxFile))
	f.Add([]byte("a: &a {b: *a}\n---\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := parseSandboxFile(data); err == nil && (got.Box.Check() != nil || got.Limits.Check() != nil) {
			t.Fatalf("accepted %+v", got)
		}
	})
}
