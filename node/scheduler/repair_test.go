package scheduler

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestOnlyNodesThatWereTrustedAreRememberedAsSuspects(t *testing.T) {
	wasTrusted := map[policy.NodeID]bool{}
	for i := range 10 {
		nodes := []*policy.Node{{ID: "demoted", Promoted: i == 0}, {ID: policy.NodeID(fmt.Sprint("runner-", i))}}
		if ids := suspects(custody{Nodes: nodes}, wasTrusted); slices.Contains(ids, "demoted") != (i > 0) || slices.Contains(ids, nodes[1].ID) {
			t.Errorf("round %d suspects %v", i, ids)
		}
	}
	if len(wasTrusted) != 1 {
		t.Errorf("remembered %v", wasTrusted)
	}
}
