package datadir

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/policy"
)

// DefaultListen is where a node listens unless it is told otherwise.
const DefaultListen = ":7433"

// NoEngine is the engine of a node that runs no containers.
const NoEngine = "none"

const maxConfigBytes = 64 << 10

// Config is a node's own choices. Each key is also a flag of up.
type Config struct {
	Name      string            `yaml:"name"`
	Listen    string            `yaml:"listen"`
	Advertise List              `yaml:"advertise"`
	Label     map[string]string `yaml:"label"`
	// Slots is nil for the number of CPUs.
	Slots            *int `yaml:"slots"`
	Expose           List `yaml:"expose"`
	AllowHostProcess bool `yaml:"allow-host-process"`
	AllowPrivateGit  bool `yaml:"allow-private-git"`
	// AllowInCluster lets an executor use the service account of the Pod that the node runs in.
	AllowInCluster bool `yaml:"allow-in-cluster"`
	// AllowDevice, AllowInterface and AllowFolder bound what the mesh may grant here.
	AllowDevice    List `yaml:"allow-device"`
	AllowInterface List `yaml:"allow-interface"`
	AllowFolder    List `yaml:"allow-folder"`
	// InstallHarness names the coding agents that the node may install when a run needs one.
	InstallHarness List `yaml:"install-harness"`
	// Engine is docker, podman, none, or empty for whichever works. EngineArg is added to its run command.
	Engine    string `yaml:"engine"`
	EngineArg List   `yaml:"engine-arg"`
	NoGPUs    bool   `yaml:"no-gpus"`
	// Roaming is nil to let a battery decide.
	Roaming *bool `yaml:"roaming"`
	Metered bool  `yaml:"metered"`
	// EgressViaVoter sends the traffic of the egress proxy through a trusted node.
	EgressViaVoter bool `yaml:"egress-via-voter"`
	// UpgradeKey lists the release keys whose builds the mesh may have this node run.
	UpgradeKey List `yaml:"upgrade-key"`
	// LogJSON has the daemon log in JSON.
	LogJSON bool `yaml:"log-json"`
	// Group names the users who may run work through the socket.
	Group string `yaml:"group"`
	// APIListen, if it is set, is the address of the shared listener. Package web checks it and the keys below.
	APIListen       string            `yaml:"api-listen"`
	APIHost         List              `yaml:"api-host"`
	APICert         string            `yaml:"api-cert"`
	APIKey          string            `yaml:"api-key"`
	OIDCIssuer      string            `yaml:"oidc-issuer"`
	OIDCClientID    string            `yaml:"oidc-client-id"`
	OIDCSecretFile  string            `yaml:"oidc-secret-file"`
	OIDCRole        map[string]string `yaml:"oidc-role"`
	OIDCGroupsClaim string            `yaml:"oidc-groups-claim"`
	OIDCScope       List              `yaml:"oidc-scope"`
}

// List is a list of text that may be written as its one entry.
type List []string

// UnmarshalYAML implements yaml.Unmarshaler.
func (l *List) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = List{node.Value}
		return nil
	}
	return node.Decode((*[]string)(l))
}

// ConfigKeys returns the keys of the config file.
func ConfigKeys() (keys []string) {
	for field := range reflect.TypeFor[Config]().Fields() {
		keys = append(keys, field.Tag.Get("yaml"))
	}
	return keys
}

// StoredConfig is the config file as it was read, with the comments that a rewrite must keep.
type StoredConfig struct {
	Config
	doc     yaml.Node
	changed bool
}

// ReadConfig reads the config file, and lays over it the given keys of flags.
func (d *Dir) ReadConfig(flags *Config, given []string) (*StoredConfig, error) {
	var data []byte
	file, err := os.Open(d.Path(ConfigFile))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
		file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	state, err := parseConfig(data)
	if err != nil {
		return nil, policy.Refuse(policy.Invalid, "%s: %s", d.Path(ConfigFile), strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " "))
	}
	if err := state.overlay(flags, given); err != nil {
		return nil, err
	}
	return state, state.check()
}

// PeekConfig is ReadConfig for the data folder at path, which need not exist and may be in use.
func PeekConfig(path string, flags *Config, given []string) (*StoredConfig, error) {
	return (&Dir{root: path}).ReadConfig(flags, given)
}

// Text returns what the config file should hold.
func (s *StoredConfig) Text() ([]byte, error) { return yaml.Marshal(&s.doc) }

func parseConfig(data []byte) (*StoredConfig, error) {
	if len(data) > maxConfigBytes {
		return nil, fmt.Errorf("larger than the limit of %s", policy.Size(maxConfigBytes))
	}
	state := new(StoredConfig)
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&state.doc); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w; look for a tab, a non-breaking space, or a line that is not key: value", err)
	}
	for {
		var later any
		if err := decoder.Decode(&later); errors.Is(err, io.EOF) {
			break
		} else if err != nil || later != nil {
			return nil, errors.New("it holds more than one document")
		}
	}
	if len(state.doc.Content) == 0 || state.doc.Content[0].Tag == "!!null" {
		state.doc = yaml.Node{Kind: yaml.DocumentNode, HeadComment: string(bytes.TrimSpace(comments(data))), Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	top := state.doc.Content[0]
	if top.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected lines of key: value", top.Line)
	}
	for pair := range slices.Chunk(top.Content, 2) {
		if err := checkEntry(pair[0], pair[1]); err != nil {
			return nil, fmt.Errorf("line %d: %w", pair[0].Line, err)
		}
	}
	return state, top.Decode(&state.Config)
}

// checkEntry refuses an unknown key or a value of the wrong kind, in the file's terms and not in Go's.
func checkEntry(key, value *yaml.Node) error {
	if hasAlias(key) || hasAlias(value) {
		return errors.New("write the value out: an alias would break when a flag replaces what it points to")
	}
	i := slices.Index(ConfigKeys(), key.Value)
	if i < 0 {
		return fmt.Errorf("there is no key %q; the keys are %s", key.Value, strings.Join(ConfigKeys(), ", "))
	}
	field := reflect.New(reflect.TypeFor[Config]().Field(i).Type).Interface()
	fits, want := value.Decode(field) == nil, "one value"
	switch field.(type) {
	case **int:
		// The decoder would round 2.5 down, and read 010 as 8.
		fits, want = fits && (value.Tag == "!!null" || isDecimal(value.Value)), "a whole number, without quotes or leading zeros"
	case *bool, **bool:
		want = "true or false, without quotes"
	case *List:
		want = "one value or a list of them"
	case *map[string]string:
		want = "pairs with distinct keys, such as {gpu: a100}"
	}
	if !fits {
		return fmt.Errorf("%s must be %s", key.Value, want)
	}
	return nil
}

func isDecimal(text string) bool {
	n, err := strconv.Atoi(text)
	return err == nil && strconv.Itoa(n) == text
}

func hasAlias(n *yaml.Node) bool {
	return n.Kind == yaml.AliasNode || slices.ContainsFunc(n.Content, hasAlias)
}

// comments returns the comment lines of a file that has nothing else.
func comments(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			kept = append(kept, line...)
		}
	}
	return kept
}

func (s *StoredConfig) overlay(flags *Config, given []string) error {
	var encoded yaml.Node
	if err := encoded.Encode(flags); err != nil {
		return err
	}
	top := s.doc.Content[0]
	for pair := range slices.Chunk(encoded.Content, 2) {
		if !slices.Contains(given, pair[0].Value) {
			continue
		}
		at := 0
		for at < len(top.Content) && top.Content[at].Value != pair[0].Value {
			at += 2
		}
		if at == len(top.Content) {
			top.Content = append(top.Content, pair...)
		}
		pair[1].LineComment = top.Content[at+1].LineComment
		top.Content[at+1] = pair[1]
	}
	var merged Config
	err := top.Decode(&merged)
	s.Config, s.changed = merged, !reflect.DeepEqual(merged, s.Config)
	return err
}

// SaveConfig keeps the flags that were given, so that a plain up starts the same node.
func (d *Dir) SaveConfig(s *StoredConfig) error {
	if !s.changed {
		return nil
	}
	data, err := s.Text()
	if err != nil {
		return err
	}
	return d.write(ConfigFile, data, 0o600)
}

func (c *Config) check() error {
	if c.Name != "" {
		if err := policy.CheckName("node", c.Name); err != nil {
			return err
		}
	}
	if c.Slots != nil && (*c.Slots < 0 || *c.Slots > policy.MaxSlots) {
		return policy.Refuse(policy.Invalid, "slots must be from 0 to %d, not %d", policy.MaxSlots, *c.Slots)
	}
	if _, _, ok := splitAddress(cmp.Or(c.Listen, DefaultListen)); !ok {
		return policy.Refuse(policy.Invalid, "listen must be HOST:PORT or :PORT, such as 0.0.0.0:7433, not %q", c.Listen)
	}
	for _, key := range c.UpgradeKey {
		if err := policy.CheckReleaseKey(key); err != nil {
			return err
		}
	}
	for _, address := range c.Advertise {
		if host, port, ok := splitAddress(address); !ok || host == "" || port == 0 {
			return policy.Refuse(policy.Invalid, "advertise must be HOST:PORT, such as lab-1.example.org:7433, not %q", address)
		}
	}
	for key, paths := range map[string]List{"expose": c.Expose, "allow-folder": c.AllowFolder} {
		for _, path := range paths {
			if _, err := os.Stat(path); err != nil || !filepath.IsAbs(path) {
				return policy.Refuse(policy.Invalid, "%s must be the absolute path of something that exists, not %q", key, path)
			}
		}
	}
	for _, pattern := range slices.Concat(c.AllowDevice, c.AllowInterface) {
		if _, err := filepath.Match(pattern, ""); err != nil || policy.Note(pattern) != pattern {
			return policy.Refuse(policy.Invalid, "%.80q is not a name or a pattern such as /dev/ttyUSB*", pattern)
		}
	}
	for _, name := range c.InstallHarness {
		if policy.HarnessNamed(name) == nil {
			return policy.Refuse(policy.Invalid, "install-harness takes %s, not %.40q", strings.Join(policy.HarnessNames(), ", "), name)
		}
	}
	if !slices.Contains(append(policy.Engines(), "", NoEngine), c.Engine) {
		return policy.Refuse(policy.Invalid, "engine must be docker, podman or none, not %.40q", c.Engine)
	}
	return policy.CheckLabels(c.Label)
}

func splitAddress(address string) (host string, port uint64, ok bool) {
	host, digits, err := net.SplitHostPort(address)
	if err == nil {
		port, err = strconv.ParseUint(digits, 10, 16)
	}
	return host, port, err == nil
}
