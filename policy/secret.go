package policy

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"
)

// SecretKind says what a secret is, and so how a run gets the use of it.
type SecretKind string

// The kinds of secret. The first three are delivered to the attempt, and the others stay on the trusted nodes.
const (
	SecretEnv        SecretKind = "env"
	SecretFile       SecretKind = "file"
	SecretRegistry   SecretKind = "registry"
	SecretGitHubPAT  SecretKind = "github_pat"
	SecretGitHubApp  SecretKind = "github_app"
	SecretGit        SecretKind = "git"
	SecretKubeconfig SecretKind = "kubeconfig"
	SecretModel      SecretKind = "model"
)

// SecretKinds lists the kinds.
func SecretKinds() []SecretKind {
	return []SecretKind{SecretEnv, SecretFile, SecretRegistry, SecretGitHubPAT, SecretGitHubApp, SecretGit, SecretKubeconfig, SecretModel}
}

// Delivered reports whether the workload gets the value itself.
func (k SecretKind) Delivered() bool { return k == SecretEnv || k == SecretFile || k == SecretRegistry }

// Forge reports whether the git proxy serves the kind.
func (k SecretKind) Forge() bool {
	return k == SecretGitHubPAT || k == SecretGitHubApp || k == SecretGit
}

// Bounds on secrets.
const (
	MaxSecrets     = 10_000
	MaxSecretBytes = 256 << 10
	// MaxDeliveredBytes bounds the values that one attempt is given.
	MaxDeliveredBytes = 2 << 20
)

// Credential is what may be known of a secret's use. It never changes, even when the value is replaced.
type Credential struct {
	Kind SecretKind `json:"kind"`
	// Host, with an optional port, is whose credential it is: a forge, a registry or a model API.
	Host string `json:"host,omitempty"`
	// User is the account of a git credential, and AppID names a GitHub App.
	User  string `json:"user,omitempty"`
	AppID string `json:"app_id,omitempty"`
	// Vendor is the API that a model's host speaks.
	Vendor string `json:"vendor,omitempty"`
}

// Secret is all of a secret but its value.
type Secret struct {
	Name string `json:"name"`
	Credential
	// Version counts the values that it has had.
	Version int       `json:"version"`
	Changed time.Time `json:"changed"`
	By      string    `json:"by"`
	// Exposed names a node that could read the present value and is no longer trusted.
	Exposed string `json:"exposed,omitempty"`
}

// Complete fills in the defaults of the secret's kind, and vets it.
func (s *Secret) Complete() error {
	s.Host = strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(s.Host), "https://"), "/"))
	var err error
	switch {
	case !slices.Contains(SecretKinds(), s.Kind):
		return Refuse(Invalid, "there is no kind of secret %.40q: the kinds are %v", s.Kind, SecretKinds())
	case s.Kind == SecretEnv && !IsVariable(s.Name):
		return Refuse(Invalid, "%.80q cannot name an env secret, since it is the variable's name: use letters, digits and underscores", s.Name)
	case !s.Kind.Forge() && s.User+s.AppID != "", s.Kind != SecretModel && s.Vendor != "":
		return Refuse(Invalid, "a user and an app ID belong to a forge's secret, and a vendor to a model's")
	case s.Kind.Forge():
		err = s.completeForge()
	case s.Kind == SecretModel:
		err = s.completeModel()
	case s.Kind == SecretRegistry:
		s.Host = cmp.Or(s.Host, "docker.io")
	case s.Host != "":
		return Refuse(Invalid, "a secret of the kind %s has no host", s.Kind)
	}
	if s.Host != "" && (len(s.Host) > MaxLabelLen || !spelledWith(s.Host, ".-:")) {
		return Refuse(Invalid, "%.80q is not a host such as git.example.com or git.example.com:8443", s.Host)
	}
	return cmp.Or(CheckName("secret", s.Name), CheckEnvNames([]string{s.Name}), err)
}

// IsVariable reports whether a shell could set a variable of this name.
func IsVariable(name string) bool { return spelledWith(name, "_") && (name[0] < '0' || name[0] > '9') }

// SecretGrant is the use of a secret, within a scope. Only the scope of its kind is set.
type SecretGrant struct {
	// Credential is copied from the secret.
	Credential
	Forge   ForgeScope   `json:"forge,omitzero"`
	Model   ModelScope   `json:"model,omitzero"`
	Cluster ClusterScope `json:"cluster,omitzero"`
}

// complete fills in the defaults of the scope, and vets it.
func (g *SecretGrant) complete() error {
	stray, err := *g, error(nil)
	switch {
	case g.Kind.Forge():
		stray.Forge, err = ForgeScope{}, g.Forge.complete()
	case g.Kind == SecretModel:
		stray.Model, err = ModelScope{}, g.Model.complete()
	case g.Kind == SecretKubeconfig:
		stray.Cluster, err = ClusterScope{}, g.Cluster.complete()
	}
	if Digest(stray) != Digest(SecretGrant{Credential: g.Credential}) {
		return Refuse(Invalid, "that scope does not belong to a secret of the kind %s", g.Kind).Hint("cloopd secret grant --help")
	}
	return err
}

// RegistryPassword returns the secret part of a registry secret's value, which is USER:PASSWORD.
func RegistryPassword(value []byte) []byte {
	_, password, _ := bytes.Cut(value, []byte(":"))
	return password
}

// TrimValue takes off the line end that echo and editors put after a value.
func TrimValue(value []byte) []byte { return bytes.TrimRight(value, "\r\n") }

// Over returns c with what it leaves out taken from old.
func (c Credential) Over(old Credential) Credential {
	return Credential{cmp.Or(c.Kind, old.Kind), cmp.Or(c.Host, old.Host), cmp.Or(c.User, old.User), cmp.Or(c.AppID, old.AppID), cmp.Or(c.Vendor, old.Vendor)}
}
