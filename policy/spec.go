package policy

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Spec is what a run asks for. It is stored and audited, so it has no place for a secret.
type Spec struct {
	Argv []string `json:"argv"`
	// Harness names a coding agent, whose prompt is then all of Argv.
	Harness string `json:"harness,omitempty"`
	// Model is the one that the Harness asks for, or empty for its default. A command does not use it.
	Model string `json:"model,omitempty"`

	Node   string            `json:"node,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Arch   string            `json:"arch,omitempty"`
	Driver string            `json:"driver,omitempty"`
	// Executor is a name, or until NewOrder has seen it also NODE/NAME.
	Executor string `json:"executor,omitempty"`
	// Pool names the one whose runners take it.
	Pool string `json:"pool,omitempty"`
	Limits
	Box

	Workspace Workspace `json:"workspace"`
	WriteBack WriteBack `json:"write_back,omitempty"`
	// PullRequest opens one for the branch that WriteBackPush makes.
	PullRequest bool     `json:"pull_request,omitempty"`
	Outputs     []string `json:"outputs,omitempty"`

	Stdin     bool      `json:"stdin,omitempty"`
	Terminal  *Terminal `json:"terminal,omitempty"`
	OnLost    OnLost    `json:"on_lost,omitempty"`
	LostAfter Duration  `json:"lost_after,omitempty"`
	// Offline starts the run on Node without asking the leader.
	Offline bool `json:"offline,omitempty"`
}

// Terminal is the size of a run's pseudo-terminal.
type Terminal struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// WriteBack says how a run's changes come home.
type WriteBack string

// The ways of writing back.
const (
	WriteBackBundle WriteBack = "bundle"
	WriteBackPush   WriteBack = "push"
	WriteBackNone   WriteBack = "none"
)

// Bounds on a request.
const (
	MaxArgBytes  = 128<<10 - 1 // Linux's own bound on one argument or variable
	MaxSpecBytes = 1 << 20     // argv and environment together
	MaxOutputs   = 64
	MaxItems     = 100_000
	MaxItemBytes = 8 << 20 // all the items of a group together
)

// Complete fills in the defaults of a request and vets the result.
func (s Spec) Complete() (Spec, error) {
	if s.containerised() {
		s.Driver = cmp.Or(s.Driver, DriverContainer)
	}
	s.Driver = cmp.Or(s.Driver, DriverSandbox)
	s.Arch = goArch(s.Arch)
	s.Workspace.Kind = cmp.Or(s.Workspace.Kind, WorkspaceNone)
	if !strings.HasPrefix(s.Workspace.Repo, "https://") {
		s.Workspace.Repo = HTTPSRemote(s.Workspace.Repo)
	}
	if s.PullRequest {
		s.WriteBack = cmp.Or(s.WriteBack, WriteBackPush)
	}
	if s.Workspace.versioned() {
		s.WriteBack = cmp.Or(s.WriteBack, WriteBackBundle)
	}
	s.WriteBack = cmp.Or(s.WriteBack, WriteBackNone)
	s.OnLost = cmp.Or(s.OnLost, s.defaultOnLost())
	return s, cmp.Or(s.checkHarness(), s.checkCommand(), s.checkPlace(), s.checkPod(), s.Limits.Check(), s.Box.Check(), s.checkWorkspace(), s.checkResult(), s.checkOnLost(), s.checkOffline())
}

func (w Workspace) versioned() bool { return w.Kind == WorkspaceCheckout || w.Kind == WorkspaceGit }

// rooted reports whether the workspace exists on one node only.
func (w Workspace) rooted() bool { return w.Kind == WorkspaceBind || w.Kind == WorkspaceKept }

func (s Spec) defaultOnLost() OnLost {
	switch {
	case s.Node != "" || strings.Contains(s.Executor, "/") || s.Workspace.rooted():
		return OnLostWait
	case s.Stdin:
		return OnLostFail // what was typed cannot be typed again
	}
	return OnLostRetry
}

// goArch accepts the spellings of uname beside Go's.
func goArch(arch string) string {
	switch arch = strings.ToLower(arch); arch {
	case "x86_64", "x86-64", "x64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "armv6l", "armv7l", "armhf":
		return "arm"
	}
	return arch
}

func (s Spec) checkCommand() error {
	if len(s.Argv) == 0 || s.Argv[0] == "" {
		return Refuse(Invalid, "the run has no command").Hint("cloopd run -- COMMAND [ARG...]")
	}
	return checkStrings("the command line", s.Argv, MaxSpecBytes)
}

// checkStrings refuses what exec could not pass. Its errors never quote a value.
func checkStrings(what string, values []string, limit int) error {
	total := 0
	for _, v := range values {
		total += len(v) + 1
		switch {
		case strings.ContainsRune(v, 0):
			return Refuse(Invalid, "%s holds a NUL byte", what)
		case len(v) > MaxArgBytes:
			return Refuse(TooLarge, "%s has an entry of %s, and the limit is %s", what, Size(len(v)), Size(MaxArgBytes+1))
		}
	}
	if total > limit {
		return Refuse(TooLarge, "%s is %s, and the limit is %s", what, Size(total), Size(limit))
	}
	return nil
}

// CheckEnv vets a run's variables.
func CheckEnv(env map[string]string) error {
	pairs := make([]string, 0, len(env))
	for name, value := range env {
		switch {
		case name == "" || strings.ContainsAny(name, "= ") || Note(name) != name:
			return Refuse(Invalid, "a variable's name is empty, or holds a space, '=' or a control character")
		case slices.Contains([]string{"CLOOP_RUN", "CLOOP_ATTEMPT", "CLOOP_NODE", "CLOOP_ITEM"}, name):
			return Refuse(Invalid, "%s is set by cloopd and cannot be given", name)
		}
		pairs = append(pairs, name+"="+value)
	}
	return checkStrings("the environment", pairs, MaxSpecBytes)
}

// CheckEnvNames vets the names of variables.
func CheckEnvNames(names []string) error {
	env := map[string]string{}
	for _, name := range names {
		env[name] = ""
	}
	return CheckEnv(env)
}

// CheckItems vets the items of a group.
func CheckItems(items []string) error {
	if len(items) > MaxItems {
		return Refuse(TooLarge, "%d items are more than the limit of %d for one group", len(items), MaxItems)
	}
	return checkStrings("the list of items", items, MaxItemBytes)
}

func (s Spec) checkPlace() error {
	if err := checkDriver(s.Driver); err != nil {
		return err
	}
	if s.containerised() && !takesImage(s.Driver) {
		return Refuse(Invalid, "an image, setup commands and a kernel of its own need the container driver, not %s", s.Driver)
	}
	if s.Arch != "" && (len(s.Arch) > MaxNameLen || !spelledWith(s.Arch, "_")) {
		return Refuse(Invalid, "%.80q is not an architecture such as amd64 or arm64", s.Arch)
	}
	if s.Node != "" {
		return cmp.Or(CheckName("node", s.Node), CheckLabels(s.Labels))
	}
	return CheckLabels(s.Labels)
}

func (s Spec) checkWorkspace() error {
	w := s.Workspace
	if w.Subdir != "" && (!filepath.IsLocal(w.Subdir) || strings.ContainsRune(w.Subdir, 0)) {
		return Refuse(Invalid, "the subfolder %.80q is not inside the workspace", w.Subdir)
	}
	for _, name := range append([]string{w.Subdir, w.Path}, s.Outputs...) {
		if !utf8.ValidString(name) { // JSON would make it the name of something else
			return Refuse(Invalid, "the path %.80q is not valid UTF-8", name).Hint("rename it, run from a folder above it, or in --output write * for those bytes")
		}
	}
	switch {
	case w.Kind != WorkspaceGit && s.WriteBack != WriteBackPush && (w.Repo != "" || w.Ref != ""):
		return Refuse(Invalid, "a repository and a ref belong to a git workspace or a push, not to %.80q", w.Kind)
	case (w.Kind == WorkspaceCheckout) != (w.Source != nil):
		return Refuse(Invalid, "a checkout workspace, and no other, needs the source that was uploaded for it")
	case w.Kind == WorkspaceBind && !path.IsAbs(w.Path), w.Kind != WorkspaceBind && w.Path != "":
		return Refuse(Invalid, "a bind workspace, and no other, needs an absolute path")
	case w.Depth < 0:
		return Refuse(Invalid, "depth cannot be negative")
	}
	switch w.Kind {
	case WorkspaceCheckout:
		return invalid(w.Source.Validate())
	case WorkspaceGit:
		return invalid(CheckRepo(w.Repo, w.Ref))
	case WorkspaceKept, WorkspaceBind, WorkspaceNone:
		return nil
	}
	return Refuse(Invalid, "there is no workspace %.80q: the kinds are checkout, git, kept, bind and none", w.Kind)
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return Refuse(Invalid, "%v", err)
}

func (s Spec) checkResult() error {
	switch {
	case s.WriteBack != WriteBackBundle && s.WriteBack != WriteBackPush && s.WriteBack != WriteBackNone:
		return Refuse(Invalid, "there is no write-back %.80q: it is bundle, push or none", s.WriteBack)
	case s.WriteBack != WriteBackNone && !s.Workspace.versioned():
		return Refuse(Invalid, "a %s workspace has no commit to write back onto", s.Workspace.Kind).Hint("--output GLOB returns files from any workspace")
	case s.PullRequest && s.WriteBack != WriteBackPush:
		return Refuse(Invalid, "a pull request needs its branch on the forge, and the write-back is %s", s.WriteBack).Hint("--write-back push")
	case len(s.Outputs) > MaxOutputs:
		return Refuse(TooLarge, "%d output patterns are more than the limit of %d", len(s.Outputs), MaxOutputs)
	}
	for _, glob := range s.Outputs {
		if !filepath.IsLocal(glob) {
			return Refuse(Invalid, "the output pattern %.80q is not inside the run's folder, as 'out/**/*.png' is", glob)
		}
	}
	return cmp.Or(s.checkPush(), invalid(CheckGlobs(s.Outputs)))
}

func (s Spec) checkPush() error {
	if s.WriteBack != WriteBackPush {
		return nil
	}
	if _, ok := ParseRepo(s.Workspace.Repo); !ok {
		return Refuse(Invalid, "a push needs a repository on a forge that speaks https").Hint("--repo https://HOST/OWNER/NAME")
	}
	if s.Offline {
		return Refuse(Invalid, "an offline run cannot push, since only a quorum lets a write through").Hint("--write-back bundle")
	}
	return invalid(CheckRepo(s.Workspace.Repo, s.Workspace.Ref))
}

func (s Spec) checkOnLost() error {
	if s.LostAfter > maxLostAfter {
		return Refuse(Invalid, "lost-after must be at most %s, not %s", maxLostAfter, s.LostAfter).Hint("--on-lost wait waits for ever")
	}
	switch s.OnLost {
	case OnLostWait, OnLostFail:
		return nil
	case OnLostRetry, OnLostResume, OnLostFence:
	default:
		return Refuse(Invalid, "there is no on-lost mode %.80q: the modes are retry, resume, fence, wait and fail", s.OnLost)
	}
	switch {
	case s.Stdin:
		return Refuse(Invalid, "on-lost %s would start the run again without the input that it had read", s.OnLost).Hint("--on-lost wait or --on-lost fail")
	case s.OnLost == OnLostResume && s.Workspace.rooted():
		return Refuse(Invalid, "a %s workspace stays on its node, so there is nothing to resume from elsewhere", s.Workspace.Kind).Hint("--on-lost retry")
	case s.OnLost == OnLostFence && s.LostAfter != 0 && s.LostAfter.Std() < minFenceLease:
		return Refuse(Invalid, "a fenced run needs --lost-after of at least %s, or an election would end it", minFenceLease.Round(time.Second))
	}
	return nil
}

func (s Spec) checkOffline() error {
	switch {
	case !s.Offline:
	case s.Node == "" && !strings.Contains(s.Executor, "/"):
		return Refuse(Invalid, "an offline run needs a node, since there may be no leader to choose one").Hint("--node NAME; cloopd status shows which answer")
	case s.OnLost != OnLostWait:
		return Refuse(Invalid, "an offline run has no failover, so it cannot be --on-lost %s", s.OnLost)
	case len(s.Labels) > 0 || s.GPUs > 0 || s.Workspace.Kind == WorkspaceKept:
		return Refuse(Invalid, "an offline run cannot ask for labels, GPUs or a kept workspace, which only the leader keeps track of")
	}
	return nil
}
