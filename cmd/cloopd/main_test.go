package main

import (
	"runtime/debug"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestABuildFromGoInstallHasANumber(t *testing.T) {
	for version, want := range map[string]int64{
		"v0.0.0-20270104180907-37775497ddc4": 20270104180907, "v1.2.4-0.20270104180907-37775497ddc4": 20270104180907,
		"v1.2.3": 0, "v1.2.3-rc-1": 0, "(devel)": 0,
	} {
		if got := buildOf(&debug.BuildInfo{Main: debug.Module{Version: version}}, "", "", policy.Platform{}).Number; got != want {
			t.Errorf("%s is build %d", version, got)
		}
	}
}

func TestEachCommandIsFoundByItsName(t *testing.T) {
	c := &cli{}
	for _, cmd := range c.root("").Commands() {
		if only := c.root(cmd.Name()).Commands(); len(only) != 1 || only[0].Name() != cmd.Name() {
			t.Errorf("%s makes %d commands", cmd.Name(), len(only))
		}
	}
}
