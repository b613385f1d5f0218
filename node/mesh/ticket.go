package mesh

import (
	"cmp"
	"slices"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// offlineIDLen is long enough that nobody need check whether an ID is taken.
const offlineIDLen = 10

// Ticket is an offline run as the submitting node signs it with its own key. With it, the
// executing node can show the leader whose run it was.
type Ticket struct {
	Caller     policy.Caller   `json:"caller"`
	Key        string          `json:"key"`
	Spec       policy.Spec     `json:"spec"`
	Repository string          `json:"repository,omitempty"`
	EnvNames   []string        `json:"env_names,omitempty"`
	Platform   policy.Platform `json:"platform"`
	// Node executes the run.
	Node policy.NodeID `json:"node"`
	// Submitted is by the submitting node's clock.
	Submitted time.Time `json:"submitted"`
}

// OrderKey returns the key under which a caller's repeats of one request are one run.
func OrderKey(caller policy.Caller, key string) string {
	return policy.DeriveID(26, "key", caller.Key(), key)
}

// OpenTicket vets a signed Ticket, and returns its run as it stands at its start. The ticket of a
// node that has since been removed still opens, so that what it ran can be recorded.
func OpenTicket(signed *policy.Signed, roster *policy.Roster) (*policy.Run, error) {
	var t Ticket
	signed = cmp.Or(signed, &policy.Signed{})
	if err := signed.Open(signed.Key, policy.KindTicket, &t); err != nil {
		return nil, err
	}
	id := policy.NodeID(transport.IDOf(signed.Key))
	origin := roster.Node(id)
	if origin == nil && !slices.Contains(roster.Removed, id) {
		return nil, policy.Refuse(policy.Forbidden, "the offline run comes from no member of the mesh")
	}
	caller := roster.Vouch(t.Caller, cmp.Or(origin, &policy.Node{ID: id, Name: roster.Name(id), Role: policy.Worker}))
	spec, err := t.Spec.Complete()
	if err := cmp.Or(err, policy.CheckEnvNames(t.EnvNames)); err != nil {
		return nil, err
	}
	executor := cmp.Or(spec.Executor, spec.Driver)
	if n := roster.Node(t.Node); !spec.Offline || n != nil && n.Name != spec.Node || len(signed.Body) > api.MaxRequestBytes || policy.CheckName("executor", executor) != nil {
		return nil, policy.Refuse(policy.Invalid, "the offline run is malformed")
	}
	order := &policy.Order{
		Key: OrderKey(caller, t.Key), Caller: caller, Project: policy.PrivateProject(caller, t.Repository), Spec: spec, Ceiling: roster.Settings.Ceiling,
		Platform: policy.Platform{OS: policy.Note(t.Platform.OS), Arch: policy.Note(t.Platform.Arch)}, EnvNames: t.EnvNames, Submitted: t.Submitted,
	}
	def := cmp.Or(cmp.Or(roster.Node(t.Node), &policy.Node{}).Def(executor), &policy.ExecutorDef{})
	terms := order.TermsOn(spec.Node+"/"+executor, def.Ceiling, nil)
	// The ID covers what was asked, or a node could have one thing run and enter another under the same key.
	asked := policy.Digest([]any{t.Caller, t.Spec, t.Repository, t.EnvNames, t.Node})
	r := &policy.Run{
		ID: policy.DeriveID(offlineIDLen, order.Key, "offline", asked), Order: order, State: policy.Running, AuditSeq: 1,
		Attempts: []policy.Attempt{{Number: 1, Node: t.Node, NodeName: spec.Node, Executor: executor, Terms: terms, Started: t.Submitted}},
	}
	if spec.Workspace.Source != nil {
		r.InputHolders = []policy.NodeID{id}
	}
	return r, nil
}
