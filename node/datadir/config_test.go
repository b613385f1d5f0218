package datadir

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/policy"
)

const cleanConfig = "# the lab\nname: lab-1\nslots: 8 # of 16\nadvertise:\n  - lab.example.org:7433\nlabel:\n  cuda: 12.10\nmetered: true\n"

func readConfig(t *testing.T, text string, flags Config, given ...string) (*Dir, *StoredConfig, error) {
	t.Helper()
	d := mustOpen(t, t.TempDir())
	if err := os.WriteFile(d.Path(ConfigFile), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	stored, err := d.ReadConfig(&flags, given)
	return d, stored, err
}

func describe(c Config) string {
	text, _ := json.Marshal(c)
	return string(text)
}

func TestConfigAsPeopleSaveIt(t *testing.T) {
	want := Config{Name: "lab-1", Slots: new(8), Advertise: List{"lab.example.org:7433"}, Label: map[string]string{"cuda": "12.10"}, Metered: true}
	for name, text := range map[string]string{
		"clean":     cleanConfig,
		"Notepad":   "\ufeff" + strings.ReplaceAll(cleanConfig, "\n", "\r\n"),
		"UTF-16":    "\xff\xfe" + strings.Join(strings.Split(cleanConfig, ""), "\x00") + "\x00",
		"markers":   "---\n" + cleanConfig + "---\n",
		"yes":       strings.Replace(cleanConfig, "true", "yes", 1),
		"one entry": strings.Replace(cleanConfig, "\n  - ", " ", 1),
		"left open": cleanConfig + "expose:\nroaming:\n",
	} {
		if _, got, err := readConfig(t, text, Config{}); err != nil || describe(got.Config) != describe(want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

var configFaults = map[string]string{
	"name: a\nslot: 1":              `line 2: there is no key "slot"`,
	"name=a":                        "line 1: expected lines of key: value",
	"name: a\nname: b":              "already defined",
	"name: a\n---\nname: b":         "more than one document",
	"name: a\n---\n---\nname: b":    "more than one document",
	"label:\n\tgpu: a":              "look for a tab",
	"label: gpu=a100":               "label must be pairs",
	"slots: 2.5":                    "slots must be a whole number",
	"slots: 010":                    "slots must be a whole number",
	"slots: -1":                     "slots must be from 0",
	"metered: sometimes":            "metered must be true or false",
	"name: &n a\ngroup: *n":         "line 2: write the value out",
	"name: a b":                     "cannot name a node",
	"listen: 7433":                  "listen must be HOST:PORT",
	"advertise: lab":                "advertise must be HOST:PORT",
	"expose: data":                  "absolute path",
	strings.Repeat("#\n", 32<<10+1): "larger than",
}

func TestConfigFaultsAreNamed(t *testing.T) {
	for text, want := range configFaults {
		if _, _, err := readConfig(t, text, Config{}); !policy.Refused(err, policy.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestFlagsAreSavedBesideComments(t *testing.T) {
	for _, text := range []string{cleanConfig, "# the lab\n# of 16\n"} {
		d, stored, err := readConfig(t, text, Config{Slots: new(0), Group: "staff", Name: "not-given"}, "slots", "group")
		if err == nil {
			err = d.SaveConfig(stored)
		}
		if err != nil {
			t.Fatal(err)
		}
		saved, _ := os.ReadFile(d.Path(ConfigFile))
		again, err := d.ReadConfig(&Config{}, nil)
		if err != nil || *again.Slots != 0 || again.Group != "staff" || again.Name == "not-given" || strings.Count(string(saved), "#") != 2 {
			t.Errorf("saved %q: %v", saved, err)
		}
	}
}

// A file that was accepted must, once flags are saved into it, start the same node again.
func FuzzConfig(f *testing.F) {
	for _, text := range []string{cleanConfig, "", "# only\r\n", "~", "{name: a}", "label: {a: b} # why\nexpose: /a # why\n", "label: # why\n  a: b\n"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		stored, err := parseConfig([]byte(text))
		if err != nil {
			return
		}
		flags := &Config{Name: "n", Label: map[string]string{"k": "v"}, Expose: List{"/x", "/y"}}
		if err := stored.overlay(flags, []string{"name", "label", "expose"}); err != nil {
			t.Fatal(err)
		}
		saved, err := yaml.Marshal(&stored.doc)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := parseConfig(saved); err != nil || describe(again.Config) != describe(stored.Config) {
			t.Errorf("%q was saved as %q: %v", text, saved, err)
		}
	})
}
