package mesh

import (
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// What the leader answers about who may do what.
const (
	ManageProject Method[ManageProjectRequest, struct{}] = "manage-project"
	// Entitled refuses unless some node has a user who may read a run, or an attempt that starts from its work.
	Entitled  Method[EntitledRequest, struct{}]       = "entitled"
	Tokens    Method[policy.Caller, []*policy.Token]  = "tokens"
	EditToken Method[EditTokenRequest, *policy.Token] = "edit-token"
	Link      Method[LinkRequest, *policy.Signed]     = "link" // returns the new roster
	// Authenticate returns the token with an ID, if it is valid. See Read.
	Authenticate Method[Query[string], *policy.Token] = "authenticate"
)

// ManageProjectRequest changes a project's members, or removes it.
type ManageProjectRequest struct {
	Caller policy.Caller `json:"caller"`
	Name   string        `json:"name"`
	api.MembersRequest
	Remove bool `json:"remove,omitempty"`
}

// EntitledRequest comes from a holder of the run's data, which Node has asked for.
type EntitledRequest struct {
	Node policy.NodeID `json:"node"`
	Run  string        `json:"run"`
}

// EditTokenRequest makes the token whose text has the hash ID, or without one revokes the token of that name.
type EditTokenRequest struct {
	Caller policy.Caller `json:"caller"`
	ID     string        `json:"id,omitempty"`
	api.TokenRequest
}

// LinkRequest changes which callers are a person's.
type LinkRequest struct {
	Caller policy.Caller `json:"caller"`
	Person string        `json:"person"`
	api.MembersRequest
}
