package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

const samplePlan = "goal: ship\ntasks:\n  - id: 1\n    title: first\n    command: make && make test\n  - title: second\n    after: 1\n    command: [go, vet]\n    gate: true\n"

func TestPlanFile(t *testing.T) {
	want := []policy.TaskSpec{{ID: "1", Title: "first", Command: []string{"sh", "-ec", "make && make test"}}, {Title: "second", After: []string{"1"}, Command: []string{"go", "vet"}, Gate: true}}
	for _, text := range []string{samplePlan, strings.ReplaceAll(samplePlan, "\n", "\r\n"), "---\n" + samplePlan + "---\n"} {
		if req, err := parsePlan(text); err != nil || *req.Goal != "ship" || !reflect.DeepEqual(req.Tasks, want) {
			t.Errorf("%q: got %+v, %v", text, req, err)
		}
	}
	for text, says := range map[string]string{
		"":                                    "no tasks",
		"tasks:\n  - titel: x\n":              "line 2: field titel is none of id, title",
		"tasks:\n  -\n":                       "is empty",
		"tasks:\n\t- title: x\n":              "line 2: found character that cannot start any token; look for a tab",
		"tasks:\n- command: ' '\n":            "line 2: the command is empty",
		"tasks:\n- command: [make a, make b]": `"make a" is no program`,
		"tasks:\n- title: Fix: it\n":          "line 2: a text with a colon in it needs quotes",
		"- title: x\n":                        "cannot make a list into a plan, which has its list below tasks:",
		"budget: 5,000\n":                     "cannot make `5,000` into a number of digits alone",
		"goal: a\ngoal: b\n":                  "already defined",
		samplePlan + "---\n" + samplePlan:     "more than one document",
	} {
		if _, err := parsePlan(text); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v, want %q", text, err, says)
		}
	}
}

func FuzzPlanFile(f *testing.F) {
	f.Add(samplePlan)
	f.Fuzz(func(t *testing.T, text string) {
		req, err := parsePlan(text)
		plan := new(policy.Plan).Edit()
		if err == nil {
			_, err = plan.Add(req.Tasks)
		}
		if (err == nil) != (len(plan.Tasks) == len(req.Tasks)) && len(req.Tasks) > 0 {
			t.Errorf("%d of %d tasks were added: %v", len(plan.Tasks), len(req.Tasks), err)
		}
	})
}
