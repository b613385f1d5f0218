package policy

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// Advise names the likely fix for a command that exited with code, or returns "". Tail is the end of what it wrote,
// and checkout the path of the caller's, if it came from one.
func (s *Spec) Advise(code int, tail []byte, checkout string) string {
	const notFound = 127
	if code == 0 || len(s.Argv) == 0 {
		return ""
	}
	program := s.Argv[0]
	name, _, assigns := strings.Cut(program, "=")
	switch {
	case s.Driver == DriverProcess:
	case checkout != "" && s.Workspace.Kind == WorkspaceCheckout && slices.ContainsFunc(s.Argv, func(arg string) bool {
		return strings.HasPrefix(arg, checkout+"/") && (arg == program && code == notFound || bytes.Contains(tail, []byte(arg)))
	}):
		return "name files by relative paths: the run has its own copy of " + Note(checkout)
	case s.reach() == NetworkNone && complainsOfTheNetwork(tail):
		return "--network registries, or --allow-host HOST: the run had no network"
	}
	switch {
	case code != notFound || len(tail) > 0: // whatever wrote was found
		return ""
	case assigns && !strings.ContainsAny(name, " /"):
		return "--env " + Note(name) + "=VALUE, before the command"
	case strings.ContainsAny(program, " |;&<>") && !path.IsAbs(program) || slices.Contains([]string{"cd", "source", ".", "export"}, program):
		return "-- sh -c 'LINE' for a line of shell: the command is a program and its arguments"
	case s.Workspace.Kind == WorkspaceCheckout && strings.Contains(program, "/") && !path.IsAbs(program):
		top, _, _ := strings.Cut(path.Clean(program), "/")
		if top != ".." {
			return "--include " + Note(top) + ", if git ignores it: ignored files stay home"
		}
	}
	return ""
}

// complainsOfTheNetwork knows the words of the C library, Go, curl, git, Node and Java for a machine that has none.
func complainsOfTheNetwork(output []byte) bool {
	output = bytes.ToLower(output)
	return slices.ContainsFunc([]string{
		"network is unreachable", "failure in name resolution", "temporary failure resolving", "dial tcp: lookup",
		"could not resolve host", "couldn't resolve host", "eai_again", "enetunreach", "unknownhostexception",
	}, func(words string) bool { return bytes.Contains(output, []byte(words)) })
}
