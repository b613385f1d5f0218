package server

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/manual"
)

func TestManualHasEachRoute(t *testing.T) {
	doc := readDocument[struct {
		Paths map[string]map[string]struct{ Summary string }
	}](t)
	routes, table := new(Server).routes(), manual.Head("Route", "Least role", "Does")
	for _, path := range slices.Sorted(maps.Keys(doc.Paths)) {
		for _, method := range slices.Sorted(maps.Keys(doc.Paths[path])) {
			pattern, summary := strings.ToUpper(method)+" "+path, doc.Paths[path][method].Summary
			if summary == "" {
				t.Errorf("%s has no summary", pattern)
			}
			table += manual.Row("`"+pattern+"`", string(routes[pattern].needs), strings.TrimSuffix(summary, " Admins only."))
		}
	}
	manual.Part(t, "api.md", "routes", table)
}
