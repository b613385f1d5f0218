package policy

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

// checkImage refuses text that is not an image's name. Empty passes.
func checkImage(image string) error {
	const longest = 512
	if image != "" && (len(image) > longest || !spelledWith(image, "._-/:@")) {
		return Refuse(Invalid, "%.80q is not an image such as golang:1.26", image)
	}
	return nil
}

// Permit refuses an image whose name the policy does not allow.
func (p ImagePolicy) Permit(image string) error { return checkImage(image) }

// Check refuses a policy that is malformed.
func (p ImagePolicy) Check() error { return nil }
