package policy

import (
	"maps"
	"slices"
)

// Scaling is what decides how many runners a pool's controller keeps.
type Scaling struct {
	// Spare runners are kept for any project, besides those for the runs that wait. Most bounds all together.
	Spare, Most int
	// PerProject gives each waiting run a runner that takes only its project's.
	PerProject bool
	// Waiting counts runs by project.
	Waiting map[string]int
	// Free lists the runners that have no run yet, the most useful first. Taken counts the others.
	Free  []FreeRunner
	Taken int
}

// FreeRunner takes a run of any project if its own is empty.
type FreeRunner struct{ Name, Project string }

// Decide returns the project of each runner to start, and the names of the free ones that nothing needs.
// The first urgent of those stand in the way of others, or are beyond the bound. Projects take turns for the room.
func (s Scaling) Decide() (start, surplus []string, urgent int) {
	wanted := map[string]int{"": s.Spare}
	for project, n := range s.Waiting {
		if !s.PerProject {
			project = ""
		}
		wanted[project] += n
	}
	kept := s.Taken
	for _, r := range s.Free {
		if wanted[r.Project] > 0 && kept < s.Most {
			wanted[r.Project]--
			kept++
		} else {
			surplus = append(surplus, r.Name)
		}
	}
	projects := slices.Sorted(maps.Keys(wanted))
	for _, turns := range [][]string{projects[1:], projects[:1]} { // runs that wait go before spares
		for before := -1; before < len(start); {
			before = len(start)
			for _, project := range turns {
				if wanted[project] > 0 && kept+len(start) < s.Most {
					wanted[project]--
					start = append(start, project)
				}
			}
		}
	}
	room := s.Most - kept - len(surplus)
	return start[:min(len(start), max(room, 0))], surplus, min(max(len(start)-room, 0), len(surplus))
}
