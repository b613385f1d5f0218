//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

func TestANewcomersSlipsNameTheirFix(t *testing.T) {
	a, repo := start(t, 1, 0).Node("a"), repository(t)
	a.CLI("stauts").Exits(1, `no command "stauts"`, "try: cloopd status\n")
	a.CLI("node", "shw").Exits(1, "try: cloopd node show\n")
	a.CLI("run", "--", "ls -l").Exits(127, "try: -- sh -c")
	a.CLI("run", "--", "cat", repo+"/numbers").In(repo).Exits(1, "try: name files by relative paths")
	a.CLI("run", "--", "sh", "-c", "echo 'connect: Network is unreachable' >&2; seq 50000; false").Exits(1, "try: --network registries")
	a.CLI("run", "--", "cat").Input("lost").Exits(0, "-i sends it")
	for _, quiet := range []*rig.Command{a.CLI("run", "--", "cat").Input(""), a.CLI("run", "-i", "--", "true").Input("unread")} {
		rig.MustEqual(t, "lines on stderr", strings.Count(quiet.Exits(0).Err(), "\n"), 3)
	}
	rig.Contains(t, rig.Sh(t, repo, rig.Binary()+" --dir "+a.Dir+" run -- printf open 2>&1"), "open\ncloopd: exit 0")
	a.CLI("secret", "add", "PASTED", "--kind", "env").Input("a-token \n").Exits(0, "white space")
}
