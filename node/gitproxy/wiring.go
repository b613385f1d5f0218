package gitproxy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

func forgeGrants(grants []policy.Grant) []policy.Grant {
	return slices.DeleteFunc(slices.Clone(grants), func(g policy.Grant) bool { return g.Secret == nil || !g.Secret.Kind.Forge() })
}

// Wiring points git, and so git-lfs, go and cargo, at the door for each forge that has a grant.
// Where HTTP_PROXY is set, NO_PROXY must hold the door's host, or the door must serve its own URLs as a proxy.
func Wiring(door loan.Door, grants []policy.Grant) loan.Wiring {
	var settings, private []string
	for _, g := range forgeGrants(grants) {
		host := g.Secret.Host
		name, _, _ := strings.Cut(host, ":")
		for _, spelling := range []string{"https://" + host + "/", "git@" + name + ":", "ssh://git@" + name + "/", "ssh://git@" + name + ":22/", "git+ssh://git@" + name + "/"} {
			// Neither a host nor the door's URL can hold a quote.
			if s := fmt.Sprintf("'url.%s%s/%s/.insteadOf=%s'", door.URL, loan.GitPrefix, host, spelling); !slices.Contains(settings, s) {
				settings = append(settings, s)
			}
		}
		for _, glob := range g.Secret.Forge.Repos {
			// A Go pattern matches a prefix of a module's path, which may spell the .git.
			if glob, _, deep := strings.Cut(glob, "**"); deep {
				private = append(private, name+"/"+glob+"*")
			} else {
				private = append(private, name+"/"+glob, name+"/"+glob+".git")
			}
		}
	}
	if settings == nil {
		return loan.Wiring{}
	}
	// git-lfs takes a refused upload for a hiccup, and would repeat it for half a minute.
	settings = append(settings, "'lfs.transfer.maxretries=3'")
	// This is the variable behind git -c: every git reads it, and it leaves GIT_CONFIG_COUNT and the files to the workload.
	return loan.Wiring{Env: []string{
		"GIT_CONFIG_PARAMETERS=" + strings.Join(settings, " "), "GOPRIVATE=" + strings.Join(private, ","), "CARGO_NET_GIT_FETCH_WITH_CLI=true",
	}}
}

// Prompt tells a coding agent which repositories and branches it may use. It is empty if there are none.
func Prompt(grants []policy.Grant) string {
	var lines []string
	ending := "You cannot push."
	for _, g := range forgeGrants(grants) {
		lines = append(lines, fmt.Sprintf("- https://%s: %s\n", g.Secret.Host, g.Secret.Forge.Words()))
		if g.Secret.Forge.Write {
			ending = "Push only to the branches named above. Deleting a branch is refused, and so is a push that holds a secret."
		}
	}
	if lines == nil {
		return ""
	}
	return "You have access to these git repositories:\n" + strings.Join(lines, "") +
		"Use their ordinary URLs: git is already set up, so you need no token or key. The forge's API, and so gh, is not available.\n" + ending + "\n"
}
