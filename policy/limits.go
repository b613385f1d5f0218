package policy

import (
	"cmp"
	"fmt"
	"math"
)

// Limits bounds one attempt. A zero field sets no bound.
type Limits struct {
	CPUs   float64 `json:"cpus,omitempty"`
	Memory Size    `json:"memory,omitempty"`
	// Disk bounds what the workspace and the box's scratch folders hold.
	Disk    Size     `json:"disk,omitempty"`
	PIDs    int      `json:"pids,omitempty"`
	Timeout Duration `json:"timeout,omitempty"`
}

// Names of the limits.
const (
	LimitCPUs    = "cpus"
	LimitMemory  = "memory"
	LimitDisk    = "disk"
	LimitPIDs    = "pids"
	LimitTimeout = "timeout"
)

const (
	minMemory = 4 * MiB
	minDisk   = MiB
	minCPUs   = 0.01
	maxCPUs   = 1 << 16
	maxPIDs   = 1 << 22
)

// Check refuses a limit that is out of range.
func (l Limits) Check() error {
	switch {
	case math.IsNaN(l.CPUs) || l.CPUs != 0 && (l.CPUs < minCPUs || l.CPUs > maxCPUs):
		return Refuse(Invalid, "cpus must be from %v to %d, not %v", minCPUs, maxCPUs, l.CPUs)
	case l.Memory != 0 && l.Memory < minMemory:
		return Refuse(Invalid, "memory must be at least %s, not %s", minMemory, l.Memory)
	case l.Disk != 0 && l.Disk < minDisk:
		return Refuse(Invalid, "disk must be at least %s, not %s", minDisk, l.Disk)
	case l.PIDs < 0 || l.PIDs > maxPIDs:
		return Refuse(Invalid, "pids must be from 1 to %d, not %d", maxPIDs, l.PIDs)
	}
	return nil
}

// Words describes each limit that is set.
func (l Limits) Words() (words []string) {
	_, all := Limits{}.Under(Bound{Ceiling: Ceiling{Limits: l}})
	for _, r := range all {
		words = append(words, r.Limit+" "+r.Given)
	}
	return words
}

// Bound is a ceiling with the name of whoever set it.
type Bound struct {
	Ceiling
	Source string
}

// Reduction says that a ceiling lowered a limit.
type Reduction struct {
	Limit string `json:"limit"`
	// Asked is empty if the run set no limit.
	Asked  string `json:"asked,omitempty"`
	Given  string `json:"given"`
	Source string `json:"source"`
}

func (r Reduction) String() string {
	return fmt.Sprintf("%s is %s and not %s, by the ceiling of %s", r.Limit, r.Given, cmp.Or(r.Asked, "unlimited"), r.Source)
}

// Under returns the limits with each lowered to the lowest of the bounds, and says which did it.
func (l Limits) Under(bounds ...Bound) (Limits, []Reduction) {
	var cuts []Reduction
	lower(&l.CPUs, LimitCPUs, bounds, &cuts, func(b *Bound) float64 { return b.CPUs })
	lower(&l.Memory, LimitMemory, bounds, &cuts, func(b *Bound) Size { return b.Memory })
	lower(&l.Disk, LimitDisk, bounds, &cuts, func(b *Bound) Size { return b.Disk })
	lower(&l.PIDs, LimitPIDs, bounds, &cuts, func(b *Bound) int { return b.PIDs })
	lower(&l.Timeout, LimitTimeout, bounds, &cuts, func(b *Bound) Duration { return b.Timeout })
	return l, cuts
}

func lower[T ~int | ~int64 | ~float64](limit *T, name string, bounds []Bound, cuts *[]Reduction, of func(*Bound) T) {
	asked, source := *limit, ""
	for i := range bounds {
		if most := of(&bounds[i]); most > 0 && (*limit == 0 || most < *limit) {
			*limit, source = most, bounds[i].Source
		}
	}
	if *limit == asked {
		return
	}
	cut := Reduction{Limit: name, Given: fmt.Sprint(*limit), Source: source}
	if asked > 0 {
		cut.Asked = fmt.Sprint(asked)
	}
	*cuts = append(*cuts, cut)
}
