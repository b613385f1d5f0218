package consensus

import (
	"time"

	"github.com/cloopd/cloopd/policy"
)

// entryVersion is the newest form of entry that this build can apply.
const entryVersion = 1

// entry is what one Raft log record holds.
type entry struct {
	Version  int       `json:"version"`
	Time     time.Time `json:"time"`
	Commands []Command `json:"commands"`
}

// Command is one decision. Exactly one field besides Actor is set. Applying one twice changes nothing.
type Command struct {
	// Actor is who the audit row names.
	Actor string `json:"actor"`

	Invite *Invite     `json:"invite,omitempty"`
	Join   *Join       `json:"join,omitempty"`
	Report *Report     `json:"report,omitempty"`
	Edit   *EditNode   `json:"edit,omitempty"`
	Remove *RemoveNode `json:"remove,omitempty"`
	// EndInvites makes every open invite expire now.
	EndInvites bool `json:"end_invites,omitempty"`

	Submit     *Submit     `json:"submit,omitempty"`
	Register   *Register   `json:"register,omitempty"`
	Claim      *Claim      `json:"claim,omitempty"`
	Finish     *Finish     `json:"finish,omitempty"`
	Lose       *Lose       `json:"lose,omitempty"`
	Stop       *Stop       `json:"stop,omitempty"`
	Release    *Release    `json:"release,omitempty"`
	Checkpoint *Checkpoint `json:"checkpoint,omitempty"`
	Copies     *Copies     `json:"copies,omitempty"`

	Project *EditProject `json:"project,omitempty"`
	Set     *Set         `json:"set,omitempty"`
	Expire  *Expire      `json:"expire,omitempty"`
	Refusal *Refusal     `json:"refusal,omitempty"`
	Attach  *Attach      `json:"attach,omitempty"`

	Token   *EditToken   `json:"token,omitempty"`
	Link    *EditLinks   `json:"link,omitempty"`
	Secret  *EditSecret  `json:"secret,omitempty"`
	Rotate  *Rotate      `json:"rotate,omitempty"`
	Revoke  *Revoke      `json:"revoke,omitempty"`
	Return  *Return      `json:"return,omitempty"`
	Rollout *EditRollout `json:"rollout,omitempty"`
	Plan    *EditPlan    `json:"plan,omitempty"`
	Pool    *EditPool    `json:"pool,omitempty"`
	Use     *Use         `json:"use,omitempty"`
}

// Result is what applying a Command gave.
type Result struct {
	// Err is a *policy.Refusal if the command was refused.
	Err error
	// Runs are the runs that it concerned, as they now stand.
	Runs []*policy.Run
}

// Invite lets nodes join. Only the fingerprint of its key is stored.
type Invite struct {
	Fingerprint string            `json:"fingerprint"`
	Expires     time.Time         `json:"expires"`
	Uses        int               `json:"uses"`
	Voter       bool              `json:"voter,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	// Runner is set on the invite of a pool's runner, which gets the Name.
	Runner *policy.PoolSeat `json:"runner,omitempty"`
	Name   string           `json:"name,omitempty"`
	// UsedBy names the nodes that joined with it.
	UsedBy []string `json:"used_by,omitempty"`
}

// Join redeems an invite.
type Join struct {
	Fingerprint string        `json:"fingerprint"`
	Node        policy.NodeID `json:"node"`
	Name        string        `json:"name"`
	// Rename allows a number to be added to a name that is taken.
	Rename bool         `json:"rename,omitempty"`
	Facts  policy.Facts `json:"facts"`
	Runner bool         `json:"runner,omitempty"`
}

// Report replaces what a node says of itself.
type Report struct {
	Node  policy.NodeID `json:"node"`
	Facts policy.Facts  `json:"facts"`
	Away  bool          `json:"away,omitempty"`
}

// EditNode is an operator's change to a node. Fields that are not set change nothing.
type EditNode struct {
	Node     policy.NodeID     `json:"node"`
	Label    map[string]string `json:"label,omitempty"`
	Unlabel  []string          `json:"unlabel,omitempty"`
	Hold     *policy.Hold      `json:"hold,omitempty"`
	Uncordon bool              `json:"uncordon,omitempty"`
	Promote  bool              `json:"promote,omitempty"`
	Demote   bool              `json:"demote,omitempty"`
	// Define adds or replaces an executor, and Undefine names one to drop.
	Define   *policy.ExecutorDef `json:"define,omitempty"`
	Undefine string              `json:"undefine,omitempty"`
}

// RemoveNode takes a worker off the roster for good.
type RemoveNode struct {
	Node policy.NodeID `json:"node"`
}

// Submit queues one run, or with items a group of runs named ID-1, ID-2 and so on.
type Submit struct {
	ID           string          `json:"id"`
	Order        policy.Order    `json:"order"`
	Items        []string        `json:"items,omitempty"`
	InputHolders []policy.NodeID `json:"input_holders,omitempty"`
}

// Register enters an offline run, which Node has started already.
type Register struct {
	Submit
	Node     policy.NodeID `json:"node"`
	Executor string        `json:"executor"`
	Terms    *policy.Terms `json:"terms,omitempty"`
}

// Claim grants a run's next attempt to an executor.
type Claim struct {
	Run      string        `json:"run"`
	Attempt  int           `json:"attempt"`
	Node     policy.NodeID `json:"node"`
	Executor string        `json:"executor"`
	Terms    *policy.Terms `json:"terms,omitempty"`
	// Lost is set if the claim replaces a current one, and says why.
	Lost string `json:"lost,omitempty"`
}

// AttemptRef names an attempt on behalf of the node that runs it.
type AttemptRef struct {
	Run     string        `json:"run"`
	Attempt int           `json:"attempt"`
	Node    policy.NodeID `json:"node"`
	Claim   policy.Claim  `json:"claim"`
}

// Finish records how an attempt ended. Only the current claim decides the run.
type Finish struct {
	AttemptRef
	Outcome policy.Outcome  `json:"outcome"`
	Holders []policy.NodeID `json:"holders,omitempty"`
}

// Lose ends the current claim without a successor.
type Lose struct {
	AttemptRef
	Why string `json:"why"`
}

// Stop asks runs to end.
type Stop struct {
	Runs   []string      `json:"runs"`
	Signal policy.Signal `json:"signal"`
	// Why follows the actor's name in the runs' reasons.
	Why string `json:"why,omitempty"`
}

// Release queues a quarantined run again.
type Release struct {
	Run string `json:"run"`
	// Attempts is how many it had when it was asked for, so a repeat cannot lift a later quarantine.
	Attempts int `json:"attempts"`
}

// Checkpoint records a copy of the current attempt's changed files.
type Checkpoint struct {
	AttemptRef
	File    policy.File     `json:"file"`
	Holders []policy.NodeID `json:"holders"`
}

// Copies changes who holds a piece of a run's data.
type Copies struct {
	Run   string          `json:"run"`
	Piece Piece           `json:"piece"`
	Add   []policy.NodeID `json:"add,omitempty"`
	Drop  []policy.NodeID `json:"drop,omitempty"`
}

// Piece names a part of a run's data that has its own holders. Attempt 0 is the input.
type Piece struct {
	Attempt int `json:"attempt"`
	// Checkpoint is the file name of the attempt's checkpoint, or empty for its outcome.
	Checkpoint string `json:"checkpoint,omitempty"`
}

// EditProject is one change to a named project, which it founds if need be.
type EditProject struct {
	Project policy.Project       `json:"project"`
	Rules   *policy.ProjectRules `json:"rules,omitempty"`
	Grant   *policy.Grant        `json:"grant,omitempty"`
	// Revoke names a grant to end, on Node or if that is empty everywhere.
	Revoke string        `json:"revoke,omitempty"`
	Node   policy.NodeID `json:"node,omitempty"`
	// Kill ends the runs that hold the grant, even those that could go on without it.
	Kill bool `json:"kill,omitempty"`
	// IfExpired leaves a grant that has time left.
	IfExpired bool `json:"if_expired,omitempty"`
	// Add and Drop change its members.
	Add    []policy.Principal `json:"add,omitempty"`
	Drop   []policy.Principal `json:"drop,omitempty"`
	Remove bool               `json:"remove,omitempty"`
}

// Set changes one of the mesh's settings.
type Set struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Expire forgets finished runs, and audit rows up to a number.
type Expire struct {
	Runs      []string `json:"runs,omitempty"`
	AuditUpTo uint64   `json:"audit_up_to,omitempty"`
}

// Refusal records that a node asked for something that it may not have.
type Refusal struct {
	// Key makes recording idempotent.
	Key  string `json:"key"`
	Peer string `json:"peer"`
	What string `json:"what"`
}

// Attach records that a session is about to open inside the current attempt of a run.
type Attach struct {
	AttemptRef
	// Key makes recording idempotent.
	Key   string   `json:"key"`
	Argv  []string `json:"argv"`
	Write bool     `json:"write,omitempty"`
}
