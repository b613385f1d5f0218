package checkout

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/policy"
)

const maxSandboxFile = 64 * policy.KiB

// SandboxFile is what a repository asks of its box.
type SandboxFile struct {
	policy.Box
	policy.Limits
}

// ReadSandboxFile reads a file such as policy.SandboxFilePath.
func ReadSandboxFile(path string) (*SandboxFile, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, policy.Refuse(policy.Invalid, "%s is not a regular file", path)
	case info.Size() > int64(maxSandboxFile):
		return nil, policy.Refuse(policy.TooLarge, "%s is larger than the limit of %s", path, maxSandboxFile)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := parseSandboxFile(data)
	if err != nil {
		return nil, policy.Refuse(policy.Invalid, "%s: %s", path, policy.Note(strings.TrimPrefix(err.Error(), "yaml: ")))
	}
	return f, nil
}

// Fill gives spec what the file asks for, wherever the command line has not spoken.
func (f *SandboxFile) Fill(spec *policy.Spec) {
	given := spec.Box
	spec.Box = f.Box
	spec.Image, spec.Network, spec.GPUs = cmp.Or(given.Image, f.Image), cmp.Or(given.Network, f.Network), given.GPUs
	spec.Virtualized, spec.KernelIsolated = given.Virtualized || f.Virtualized, given.KernelIsolated || f.KernelIsolated
	if given.Devices != nil {
		spec.Devices = given.Devices
	}
	if given.Interfaces != nil {
		spec.Interfaces = given.Interfaces
	}
	spec.CPUs, spec.Memory, spec.Disk, spec.PIDs = cmp.Or(spec.CPUs, f.CPUs), cmp.Or(spec.Memory, f.Memory), cmp.Or(spec.Disk, f.Disk), cmp.Or(spec.PIDs, f.PIDs)
}

func parseSandboxFile(data []byte) (*SandboxFile, error) {
	f := new(SandboxFile)
	var egress string
	read := f.schema(&egress)
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for documents := 0; ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%w; look for a tab, a non-breaking space, or a line that is not key: value", err)
		}
		if doc.Content[0].Tag != "!!null" {
			documents++
		}
		if documents > 1 {
			return nil, errors.New("it holds more than one document")
		}
		if err := visit(read, "the file", doc.Content[0]); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(data)
	f.Network, f.SandboxFile = cmp.Or(egress, f.Network), hex.EncodeToString(sum[:])
	return f, nil
}

func (f *SandboxFile) schema(egress *string) reader {
	// Checking after each value gives a refusal its line.
	checked := func(read reader) reader {
		return func(name string, n *yaml.Node) error {
			if err := read(name, n); err != nil {
				return err
			}
			return cmp.Or(f.Box.Check(), f.Limits.Check())
		}
	}
	names := func(to *[]string) reader { return checked(list(to, func(s *string) reader { return scalar(s, text) })) }
	return fields(map[string]reader{
		"image": checked(scalar(&f.Image, text)),
		"setup": names(&f.Setup),
		"env":   names(&f.GrantedEnv),
		"resources": fields(map[string]reader{
			"cpu":    checked(scalar(&f.CPUs, cpus)),
			"memory": checked(scalar(&f.Memory, policy.ParseSize)),
			"disk":   checked(scalar(&f.Disk, policy.ParseSize)),
			"pids":   checked(scalar(&f.PIDs, count)),
		}),
		"capabilities": fields(map[string]reader{
			"git":             scalar(&f.Git, truth),
			"virtualized":     scalar(&f.Virtualized, truth),
			"kernel_isolated": scalar(&f.KernelIsolated, truth),
			"network":         checked(scalar(&f.Network, grantName)),
			"egress":          scalar(egress, publicOrNone),
			"devices":         names(&f.Devices),
			"interfaces":      names(&f.Interfaces),
		}),
		"mounts": checked(list(&f.Mounts, func(m *policy.WorkspaceMount) reader {
			read := fields(map[string]reader{"source": scalar(&m.Source, text), "target": scalar(&m.Target, folder), "read_only": scalar(&m.ReadOnly, truth)})
			return func(name string, n *yaml.Node) error { return cmp.Or(read(name, n), m.Check()) }
		})),
	})
}

// reader takes in the value of the key with this name.
type reader func(name string, n *yaml.Node) error

// located is an error that has its line.
type located struct{ error }

// visit calls read unless the value is empty, and gives an error its line.
func visit(read reader, name string, n *yaml.Node) error {
	line := n.Line
	if n = cmp.Or(n.Alias, n); n.Tag == "!!null" {
		return nil
	}
	err := read(name, n)
	if _, done := errors.AsType[located](err); err == nil || done {
		return err
	}
	return located{fmt.Errorf("line %d: %w", line, err)}
}

func fields(known map[string]reader) reader {
	return func(name string, n *yaml.Node) error {
		if n.Kind != yaml.MappingNode {
			return fmt.Errorf("%s must be lines of key: value, with a space after each colon", name)
		}
		seen := map[string]bool{}
		for pair := range slices.Chunk(n.Content, 2) {
			key := pair[0].Value
			switch {
			case known[key] == nil:
				return located{fmt.Errorf("line %d: %s has no key %.40q; the nearest is %q", pair[0].Line, name, key, nearest(key, slices.Sorted(maps.Keys(known))))}
			case seen[key]:
				return located{fmt.Errorf("line %d: %s is given twice", pair[0].Line, key)}
			}
			seen[key] = true
			// A list of grants that is left empty must not take them all.
			if value := pair[1]; value.Tag == "!!null" && slices.Contains([]string{"devices", "interfaces", "env"}, key) {
				value.Kind, value.Tag = yaml.SequenceNode, "!!seq"
			}
			if err := visit(known[key], key, pair[1]); err != nil {
				return err
			}
		}
		return nil
	}
}

func nearest(key string, known []string) string {
	const longest = 64
	key = strings.ToLower(key[:min(len(key), longest)])
	return slices.MinFunc(known, func(a, b string) int {
		return levenshtein.ComputeDistance(key, a) - levenshtein.ComputeDistance(key, b)
	})
}

// list also takes a list of one that is written as its entry.
func list[T any](to *[]T, entry func(*T) reader) reader {
	return func(name string, n *yaml.Node) error {
		items := n.Content
		if n.Kind != yaml.SequenceNode {
			items = []*yaml.Node{n}
		}
		*to = make([]T, len(items))
		for i, item := range items {
			if cmp.Or(item.Alias, item).Tag == "!!null" {
				return located{fmt.Errorf("line %d: an entry of %s is empty", item.Line, name)}
			}
			if err := visit(entry(&(*to)[i]), "an entry of "+name, item); err != nil {
				return err
			}
		}
		return nil
	}
}

func scalar[T any](to *T, parse func(string) (T, error)) reader {
	return func(name string, n *yaml.Node) (err error) {
		if n.Kind != yaml.ScalarNode {
			return fmt.Errorf("%s must be one value; put quotes around text that has \": \" in it", name)
		}
		if *to, err = parse(n.Value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

func text(s string) (string, error) { return s, nil }

func folder(s string) (string, error) { return cmp.Or(strings.TrimRight(s, "/"), s), nil }

func count(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a whole number", s)
	}
	return n, nil
}

// cpus also reads thousandths, as Kubernetes writes them.
func cpus(s string) (float64, error) {
	digits, thousandths := strings.CutSuffix(s, "m")
	n, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a number of CPUs such as 2, 0.5 or 500m", s)
	}
	if thousandths {
		n /= 1000
	}
	return n, nil
}

func truth(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is neither true nor false", s)
}

func grantName(s string) (string, error) {
	if _, err := truth(s); err == nil {
		return "", fmt.Errorf("it is the name of an egress grant, not %s; egress: public asks for the Internet", s)
	}
	return s, nil
}

func publicOrNone(s string) (string, error) {
	if s = strings.ToLower(s); s != policy.NetworkPublic && s != policy.NetworkNone {
		return "", fmt.Errorf("it is public or none, not %.40q", s)
	}
	return s, nil
}
