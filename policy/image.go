package policy

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strconv"
	"strings"
)

// ImagePolicy says which images the mesh runs, and how they get to a node. The zero value allows any.
type ImagePolicy struct {
	// NeverPull refuses an image that the node does not have.
	NeverPull bool `json:"never_pull,omitempty"`
	// Registries lists, with commas between, the registries or their folders that images may come from.
	Registries string `json:"registries,omitempty"`
	// RequireDigest refuses an image that is named by its tag alone.
	RequireDigest bool `json:"require_digest,omitempty"`
	// Key, if set, is the public key, in PEM, under which cosign must verify an image.
	Key string `json:"key,omitempty"`
}

// OwnImages begins the names of the images that nodes make for themselves.
const OwnImages = "localhost/cloopd-"

const dockerHub = "docker.io"

// Image is an image's name in full, as Docker understands a short one.
type Image struct {
	// Repository begins with the registry.
	Repository string
	// Digest, if not empty, decides whatever the Tag says.
	Tag, Digest string
}

// String returns the name by which an engine finds the image.
func (i Image) String() string {
	if i.Digest != "" {
		return i.Repository + "@" + i.Digest
	}
	return i.Repository + ":" + i.Tag
}

// ParseImage reads [REGISTRY/]PATH[:TAG][@sha256:HEX].
func ParseImage(text string) (Image, error) {
	const longest, longestTag, digestLen = 512, 128, 64
	name, digest, pinned := strings.Cut(text, "@")
	image := Image{Tag: "latest", Digest: digest}
	if i := strings.LastIndexByte(name, ':'); i > strings.LastIndexByte(name, '/') {
		name, image.Tag = name[:i], name[i+1:]
	}
	registry, path, ok := strings.Cut(name, "/")
	if !ok || !isRegistry(registry) {
		registry, path = dockerHub, name
	}
	if registry = canonicalRegistry(registry); registry == dockerHub && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	image.Repository = registry + "/" + path
	hex, isSHA := strings.CutPrefix(digest, "sha256:")
	if len(image.String()) > longest || !isImagePath(path) || image.Tag == "" || len(image.Tag) > longestTag || !spelledWith(strings.Replace(image.Tag, "_", "a", 1), "._-") ||
		pinned && (!isSHA || len(hex) != digestLen || !IsObjectID(hex)) {
		return Image{}, Refuse(Invalid, "%.80q is not an image such as golang:1.26", text)
	}
	return image, nil
}

// isRegistry tells a host, with or without a port, from the first folder of a path.
func isRegistry(text string) bool {
	host, port, hasPort := strings.Cut(text, ":")
	if _, err := strconv.ParseUint(port, 10, 16); hasPort && err != nil {
		return false
	}
	return spelledWith(host, ".-") && (hasPort || host == "localhost" || strings.Contains(host, "."))
}

func canonicalRegistry(registry string) string {
	if registry = strings.ToLower(registry); registry == "index."+dockerHub {
		return dockerHub
	}
	return registry
}

func isImagePath(path string) bool {
	return path == strings.ToLower(path) && !slices.ContainsFunc(strings.Split(path, "/"), func(part string) bool { return !spelledWith(part, "._-") })
}

// checkImage refuses text that is not an image's name. Empty passes.
func checkImage(image string) (err error) {
	if image != "" {
		_, err = ParseImage(image)
	}
	return err
}

// Permit refuses an image whose name the policy does not allow. Empty passes.
func (p ImagePolicy) Permit(name string) error {
	if name == "" {
		return nil
	}
	image, err := ParseImage(name)
	sources, malformed := p.sources()
	switch {
	case err != nil || malformed != nil:
		return cmp.Or(err, malformed)
	case strings.HasPrefix(image.Repository, OwnImages):
		return Refuse(Forbidden, "names that begin with %s are kept for the images that a node makes for itself", OwnImages)
	case p.Registries != "" && !slices.ContainsFunc(sources, func(source string) bool { return strings.HasPrefix(image.Repository+"/", source+"/") }):
		return Refuse(Forbidden, "the image %s is not from %s, as the setting image-registries requires", image, strings.Join(sources, " or "))
	case p.RequireDigest && image.Digest == "":
		return Refuse(Forbidden, "the image %s has no digest, which the setting image-require-digest requires", name).Hint("--image %s@sha256:DIGEST", image.Repository)
	}
	return nil
}

// sources returns the entries of Registries, spelled as an Image's Repository begins.
func (p ImagePolicy) sources() (sources []string, err error) {
	if p.Registries == "" {
		return nil, nil
	}
	for entry := range strings.SplitSeq(p.Registries, ",") {
		entry = strings.TrimSuffix(strings.TrimSpace(entry), "/")
		registry, path, hasPath := strings.Cut(entry, "/")
		if !isRegistry(registry) || hasPath && !isImagePath(path) {
			return nil, Refuse(Invalid, "%.80q is not a registry or a folder of one, such as ghcr.io or docker.io/library", entry)
		}
		sources = append(sources, canonicalRegistry(registry)+entry[len(registry):])
	}
	return sources, nil
}

// Check refuses a policy that is malformed.
func (p ImagePolicy) Check() error {
	const longest = 8 << 10
	if len(p.Registries) > longest || len(p.Key) > longest {
		return Refuse(Invalid, "the registries and the key may each take %d bytes", longest)
	}
	if _, err := p.sources(); err != nil || p.Key == "" {
		return err
	}
	block, rest := pem.Decode([]byte(p.Key))
	if block != nil && block.Type == "PUBLIC KEY" && strings.TrimSpace(string(rest)) == "" {
		if _, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			return nil
		}
	}
	return Refuse(Invalid, "the key must be one public key in PEM, as in the file cosign.pub")
}
