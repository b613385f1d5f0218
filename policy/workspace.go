package policy

// WorkspaceKind says where an attempt's files come from.
type WorkspaceKind string

// The kinds of workspace.
const (
	WorkspaceCheckout WorkspaceKind = "checkout" // a snapshot of the caller's git checkout
	WorkspaceGit      WorkspaceKind = "git"      // a repository, fetched by the executing node
	WorkspaceKept     WorkspaceKind = "kept"     // the project's own folder on a node, kept between runs
	WorkspaceBind     WorkspaceKind = "bind"     // a folder of the caller's own node, used in place
	WorkspaceNone     WorkspaceKind = "none"     // an empty folder
)

// Workspace describes the files that a run starts with.
type Workspace struct {
	Kind WorkspaceKind `json:"kind"`
	// Source is the snapshot of a checkout.
	Source *Source `json:"source,omitempty"`
	// Repo, Ref and Depth name what a git workspace fetches. Depth 0 is one commit.
	// With WriteBackPush, for a checkout too, Repo takes the push and Ref is the base of a pull request.
	Repo  string `json:"repo,omitempty"`
	Ref   string `json:"ref,omitempty"`
	Depth int    `json:"depth,omitempty"`
	// Path is the absolute folder of a bind workspace.
	Path string `json:"path,omitempty"`
	// Subdir is where the command starts, relative to the workspace and slash-separated.
	Subdir string `json:"subdir,omitempty"`
}
