package policy

// ForgeScope is what a grant allows on a forge.
type ForgeScope struct {
	// Repos and Branches are globs.
	Repos    []string `json:"repos,omitempty"`
	Branches []string `json:"branches,omitempty"`
	Write    bool     `json:"write,omitempty"`
}

// ScanMode says what a push is scanned for.
type ScanMode string

// The modes, weakest first.
const (
	ScanOff    ScanMode = "off"
	ScanValues ScanMode = "values"
	ScanShapes ScanMode = "shapes"
)

func (c *Credential) completeForge() error { return Refuse(Invalid, "forges are not served yet") }

func (s *ForgeScope) complete() error { return Refuse(Invalid, "forges are not served yet") }
