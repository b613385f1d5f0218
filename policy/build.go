package policy

import (
	"cmp"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

// Build describes a binary of cloopd. A release key signs it.
type Build struct {
	Version string `json:"version"`
	// Number orders builds: it is the time of their commit, as YYYYMMDDhhmmss in UTC, or 0 if that is unknown.
	Number int64 `json:"build"`
	Platform
	// Format is that of the data folders that it writes.
	Format string `json:"format"`
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

// MaxBuildBytes bounds a binary.
const MaxBuildBytes = 512 << 20

const releaseKeyPrefix = "cloop-release1."

// ReleaseKey writes the public half of a release key as a node's config has it.
func ReleaseKey(key ed25519.PublicKey) string {
	return releaseKeyPrefix + base64.RawURLEncoding.EncodeToString(key)
}

// CheckReleaseKey refuses what ReleaseKey cannot have written.
func CheckReleaseKey(text string) error {
	encoded, ok := strings.CutPrefix(text, releaseKeyPrefix)
	if key, err := base64.RawURLEncoding.DecodeString(encoded); !ok || err != nil || len(key) != ed25519.PublicKeySize {
		return Refuse(Invalid, "an upgrade key is the line that cloopd release keygen prints, which starts with %s", releaseKeyPrefix)
	}
	return nil
}

// OpenBuild returns what a signed Build says, whoever signed it.
func OpenBuild(signed *Signed) (b Build, err error) {
	signed = cmp.Or(signed, &Signed{})
	if err := signed.Open(signed.Key, KindBuild, &b); err != nil {
		return b, err
	}
	text := b.Version + b.OS + b.Arch + b.Format
	if len(b.SHA256) != 64 || !IsObjectID(b.SHA256) || b.Size <= 0 || b.Size > MaxBuildBytes || len(signed.Succession) > 0 || Note(text) != text {
		return b, Refuse(Invalid, "the description of the build is malformed")
	}
	return b, nil
}

// Trusting returns the build of a signed Build, if one of a node's own keys signed it and it can take the place of the running one.
func (running Build) Trusting(keys []string, signed *Signed) (Build, error) {
	b, err := OpenBuild(signed)
	switch {
	case err != nil:
	case len(keys) == 0:
		err = Refuse(Forbidden, "its config has no upgrade-key, so it takes no build from the mesh")
	case !slices.Contains(keys, ReleaseKey(signed.Key)):
		err = Refuse(Forbidden, "the build is signed by %s, which is not an upgrade-key in its config", ReleaseKey(signed.Key))
	case b.Platform != running.Platform:
		err = Refuse(Forbidden, "the build is for %s, and it is %s", b.Platform, running.Platform)
	case b.Number <= running.Number:
		err = Refuse(Forbidden, "build %d is not later than its own, %d; only root there can go back, with cloopd install --upgrade --force", b.Number, running.Number)
	case b.Format != running.Format:
		err = Refuse(Forbidden, "the build changes the data format, so it could not go back by itself; use cloopd install --upgrade there")
	}
	return b, err
}

// Rollout is the bringing of nodes to one build, one node at a time.
type Rollout struct {
	// Key tells one request from another, so that a node tries a build once for each.
	Key     string `json:"key"`
	Version string `json:"version"`
	Number  int64  `json:"build"`
	// Builds has one for each platform. Origin holds their binaries.
	Builds []*Signed `json:"builds"`
	Origin NodeID    `json:"origin"`
	// Nodes is empty for all of them.
	Nodes []NodeID `json:"nodes,omitempty"`
	// Passed has, by name, why each node was left as it is.
	Passed map[string]string `json:"passed,omitempty"`
	// Halted is why it does not go on, and Done is set when no node is left.
	Halted string `json:"halted,omitempty"`
	Done   bool   `json:"done,omitempty"`
}

// BuildFor returns the build for a platform, or nil.
func (r *Rollout) BuildFor(p Platform) *Signed {
	for _, signed := range r.Builds {
		if b, _ := OpenBuild(signed); b.Platform == p {
			return signed
		}
	}
	return nil
}

// Lacks reports whether a node is one that the rollout has yet to bring to its build.
func (r *Rollout) Lacks(n *Node) bool {
	return (n.Facts.Build < r.Number || n.Facts.Trial) && n.Runner == nil && (len(r.Nodes) == 0 || slices.Contains(r.Nodes, n.ID))
}

// Next returns the node to upgrade: workers first and the leader last. A node that is away is left out.
// Wait says why that node must not be stopped yet.
func (r *Rollout) Next(seats []Seat) (next *Node, wait string) {
	rank := func(s Seat) int {
		return slices.Index([]Role{Worker, Standby, Voter}, s.Role) + map[bool]int{true: 1}[s.Leader]
	}
	due := slices.DeleteFunc(slices.Clone(seats), func(s Seat) bool { return !r.Lacks(s.Node) || r.Passed[s.Name] != "" || !s.Alive || s.Away })
	if len(due) == 0 {
		return nil, ""
	}
	next = slices.MinFunc(due, func(a, b Seat) int {
		return cmp.Or(trueFirst(a.Facts.Trial, b.Facts.Trial), cmp.Compare(rank(a), rank(b)))
	}).Node
	voters, staying := 0, 0
	for _, s := range seats {
		if s.Role == Voter {
			if voters++; s.ID != next.ID && s.Alive && !s.Away && !s.Facts.Trial {
				staying++
			}
		}
	}
	if next.Role == Voter && voters > 1 && 2*staying <= voters && !next.Facts.Trial {
		wait = fmt.Sprintf("the quorum needs %s while another voter is away", next.Name)
	}
	return next, wait
}
