package api

import (
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Status is the mesh as one node sees it.
type Status struct {
	Mesh   string `json:"mesh"`
	Node   string `json:"node"`
	Leader string `json:"leader"`
	Quorum bool   `json:"quorum"`
	Epoch  uint64 `json:"epoch"`
	// Term counts the elections of this epoch.
	Term  uint64 `json:"term,omitempty"`
	Nodes []Node `json:"nodes"`
	// Missing names the voters that do not answer.
	Missing []string `json:"missing,omitempty"`
	// Tolerates is how many more voters can fail, and Advice how to raise that.
	Tolerates int    `json:"tolerates"`
	Advice    string `json:"advice,omitempty"`
	Running   int    `json:"running"`
	Queued    int    `json:"queued"`
	// Problem says what is wrong with this node itself.
	Problem string `json:"problem,omitempty"`
}

// Node is one member of the mesh.
type Node struct {
	Name   string        `json:"name"`
	ID     policy.NodeID `json:"id"`
	Role   policy.Role   `json:"role"`
	State  policy.Health `json:"state"`
	Reason string        `json:"reason,omitempty"`
	// Labels has the node's own with an admin's over them. AdminLabels has only an admin's.
	Labels      map[string]string `json:"labels"`
	AdminLabels map[string]string `json:"admin_labels,omitempty"`
	policy.Facts
	Joined time.Time `json:"joined,omitzero"`

	Running        int         `json:"running"`
	ReservedCPUs   float64     `json:"reserved_cpus"`
	ReservedMemory policy.Size `json:"reserved_memory"`
	// Held counts the runs whose data the node has. Only the view of one node has it.
	Held *int `json:"held,omitempty"`

	// Path and RTTMillis describe the connection from the node that was asked, if there is one.
	Path      string  `json:"path,omitempty"`
	RTTMillis float64 `json:"rtt_ms,omitempty"`
	// SkewSeconds is how far its clock is ahead of mesh time.
	SkewSeconds int64 `json:"skew_seconds,omitempty"`
}

// NodeOf describes a host.
func NodeOf(h *policy.Host) Node {
	state, reason := policy.HealthOf(h.Node, h.Contact)
	return Node{
		Name: h.Name, ID: h.ID, Role: h.Role, State: state, Reason: reason, Labels: h.AllLabels(), AdminLabels: h.Labels,
		Facts: h.Facts, Joined: h.Joined, Running: h.Runs, ReservedCPUs: h.CPUs, ReservedMemory: h.Memory,
	}
}

// NodeOp is the last part of the path in POST /v1/nodes/{name}/{op}.
type NodeOp string

// What an admin can do to a node.
const (
	Label    NodeOp = "label"
	Cordon   NodeOp = "cordon"
	Drain    NodeOp = "drain"
	Uncordon NodeOp = "uncordon"
	Promote  NodeOp = "promote"
	Demote   NodeOp = "demote"
	Remove   NodeOp = "remove"
)

// NodeRequest is the body of a NodeOp.
type NodeRequest struct {
	// Set and Unset are for Label.
	Set   map[string]string `json:"set,omitempty"`
	Unset []string          `json:"unset,omitempty"`
	// Reason is for Cordon and Drain.
	Reason string `json:"reason,omitempty"`
	// Force lets Remove give up the runs and the data that are only on the node.
	Force bool `json:"force,omitempty"`
}

// InviteRequest is the body of POST /v1/invites.
type InviteRequest struct {
	Voter  bool              `json:"voter,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	TTL    policy.Duration   `json:"ttl,omitempty"`
	Uses   int               `json:"uses,omitempty"`
}

// Bounds on an invite.
const (
	DefaultInviteTTL = 15 * time.Minute
	MaxInviteTTL     = 24 * time.Hour
	MaxInviteUses    = 1000
)

// Invite is a token for up --join.
type Invite struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
	Uses    int       `json:"uses"`
}

// SettingRequest is the body of PUT /v1/settings/{key}.
type SettingRequest struct {
	Value string `json:"value"`
}

// Recovered is what a recovery or a restore did.
type Recovered struct {
	Node    string   `json:"node"`
	Removed []string `json:"removed"`
}

// Collected is what gc did on one node.
type Collected struct {
	ExpiredRuns int         `json:"expired_runs"`
	Freed       policy.Size `json:"freed"`
}

// AuditRecord is one line of an audit export: a row, or the signed policy.AuditHead that closes it.
type AuditRecord struct {
	*policy.AuditRow
	Seal *policy.Signed `json:"seal,omitempty"`
}

// Failure is the body of every error reply.
type Failure struct {
	Error *policy.Refusal `json:"error"`
}

// MaxRequestBytes bounds a JSON request.
const MaxRequestBytes = 16 << 20
