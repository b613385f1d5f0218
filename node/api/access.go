package api

import "github.com/cloopd/cloopd/policy"

// Identity is the caller as the node sees it.
type Identity struct {
	Name   string        `json:"name"`
	Access policy.Access `json:"access"`
	// Projects, if there are any, are all that it may touch.
	Projects []string `json:"projects,omitempty"`
}

// MembersRequest changes a project's members, or a person's callers.
type MembersRequest struct {
	Add  []string `json:"add,omitempty"`
	Drop []string `json:"drop,omitempty"`
}

// TokenRequest is the body of POST /v1/tokens.
type TokenRequest struct {
	Name string `json:"name"`
	// Role is viewer unless it is given.
	Role        policy.Access   `json:"role,omitempty"`
	Projects    []string        `json:"projects,omitempty"`
	AllProjects bool            `json:"all_projects,omitempty"`
	TTL         policy.Duration `json:"ttl,omitempty"`
}

// NewToken is a token with its text, which is shown this once.
type NewToken struct {
	policy.Token
	Text string `json:"token"`
}

// BackupRequest is the body of POST /v1/backup.
type BackupRequest struct {
	Passphrase string `json:"passphrase"`
}
