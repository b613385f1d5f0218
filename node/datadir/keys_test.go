package datadir

import (
	"errors"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestARotationShutsOutTheOldKeys(t *testing.T) {
	old := NewKeys()
	current, next, _ := old.Next(nil)
	_, fork, _ := old.Next(nil)
	succession := policy.Succession{next}
	signed, err := current.Sign(succession, policy.KindRoster, 1)
	if err != nil || signed.Open(Public(old.Mesh), policy.KindRoster, new(int)) != nil {
		t.Fatalf("the new key does not sign as the mesh: %v", err)
	}
	if _, err := old.Sign(succession, policy.KindRoster, 1); !errors.Is(err, ErrKeyMissing) {
		t.Errorf("the old keys signed as the new: %v", err)
	}
	forged, _ := old.Sign(nil, policy.KindRoster, 1)
	if forged.Succession = succession; forged.Open(Public(old.Mesh), policy.KindRoster, new(int)) == nil {
		t.Error("an old signature passes under the new succession")
	}
	if (policy.Succession{}).Extends(succession) || (policy.Succession{fork, next}).Extends(succession) || !succession.Extends(nil) {
		t.Error("a node would follow a retired key")
	}
	before, _ := old.SealSecret(nil, "a", []byte("before"))
	after, _ := current.SealSecret(succession, "a", []byte("after"))
	_, stale := old.UnsealSecret("a", after)
	_, renamed := current.UnsealSecret("b", after)
	if got, _ := current.UnsealSecret("a", before); string(got) != "before" || stale == nil || renamed == nil {
		t.Errorf("got %q; with the old keys %v; under another name %v", got, stale, renamed)
	}
}
