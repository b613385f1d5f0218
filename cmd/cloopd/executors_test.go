package main

import (
	"slices"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestAnExecutorWithAProxyIsNotSaidToLackANetwork(t *testing.T) {
	e := new(policy.Executor)
	e.Unenforced = map[string]string{policy.FeatureEgress: "needs root"}
	e.Isolated = true
	if notes := executorNotes(e); !slices.Contains(notes, "lacks --direct") {
		t.Errorf("with a door: %q", notes)
	}
	e.Unenforced[policy.FeatureDoor] = "has none"
	if notes := executorNotes(e); !slices.Contains(notes, "lacks door, network") {
		t.Errorf("without a door: %q", notes)
	}
}
