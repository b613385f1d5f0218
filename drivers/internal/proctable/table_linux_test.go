package proctable

import (
	"fmt"
	"slices"
	"testing"
)

func FuzzParentIn(f *testing.F) {
	f.Add("sh", 7)
	f.Add("a) S 1 (b\n", 99)
	f.Fuzz(func(t *testing.T, name string, parent int) {
		parentIn([]byte(name))
		if got, ok := parentIn(fmt.Appendf(nil, "12 (%s) S %d 12 12 0", name, parent)); !ok || got != parent {
			t.Errorf("got %d, %v", got, ok)
		}
	})
}

func TestDescendantsSurvivesACycleInTheSnapshot(t *testing.T) {
	got := descendants(1, map[int][]int{1: {2, 3}, 3: {4}, 4: {3}, 9: {10}})
	slices.Sort(got)
	if got = slices.Compact(got); !slices.Equal(got, []int{2, 3, 4}) {
		t.Errorf("got %v", got)
	}
}
