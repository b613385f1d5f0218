package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// commandLine is a list of arguments, or one line of shell.
type commandLine []string

func (c *commandLine) UnmarshalYAML(node *yaml.Node) error {
	var err error
	line := node.Kind == yaml.ScalarNode
	if *c = (commandLine{"sh", "-ec", node.Value}); !line {
		err = node.Decode((*[]string)(c))
	}
	switch {
	case err != nil:
		return err
	case len(*c) == 0 || line && strings.TrimSpace(node.Value) == "":
		return fmt.Errorf("line %d: the command is empty", node.Line)
	case strings.Contains((*c)[0], " ") && !strings.Contains((*c)[0], "/"):
		return fmt.Errorf("line %d: a list is one program and its arguments, and %.40q is no program; write lines of shell below command: |", node.Line, (*c)[0])
	}
	return nil
}

type fileTask struct {
	ID, Title, Description, Harness, Check string

	After   datadir.List
	Command commandLine
	Gate    bool
}

type planFile struct {
	Goal, Instructions, Harness *string

	Parallel *int
	Budget   *int64
	Tasks    []*fileTask
}

// parsePlan reads the text of a plan file. The mesh vets its tasks.
func parsePlan(text string) (req api.PlanRequest, err error) {
	var file planFile
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		if many, ok := errors.AsType[*yaml.TypeError](err); ok {
			many.Errors = many.Errors[:min(len(many.Errors), 5)]
		}
		words := strings.NewReplacer("yaml: ", "", "unmarshal errors:\n", "", " not found in type main.fileTask", " is none of id, title, description, after, command, harness, check and gate",
			" not found in type main.planFile", " is none of goal, instructions, harness, parallel, budget and tasks", "main.fileTask", "a task, such as {title: TEXT}", "main.planFile", "a plan, which has its list below tasks:",
			"cannot unmarshal", "cannot make", "!!seq", "a list", "!!map", "a mapping", "!!str ", "", "into int64", "into a number of digits alone", "into int", "into a number of digits alone", "into string", "into one text",
			"cannot start any token", "cannot start any token; look for a tab, a non-breaking space, or a text that needs quotes",
			"mapping values are not allowed in this context", "a text with a colon in it needs quotes, or the indentation is off")
		return req, errors.New(strings.Join(strings.Fields(words.Replace(err.Error())), " "))
	}
	var more any
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return req, errors.New("it holds more than one document")
	}
	req.PlanSettings = policy.PlanSettings{Goal: file.Goal, Instructions: file.Instructions, Harness: file.Harness, Parallel: file.Parallel, Budget: file.Budget}
	for _, t := range file.Tasks[:min(len(file.Tasks), policy.MaxTasks+1)] {
		if t == nil {
			return req, errors.New("one of its tasks is empty")
		}
		req.Tasks = append(req.Tasks, policy.TaskSpec{ID: t.ID, Title: t.Title, Description: t.Description, After: t.After, Command: t.Command, Harness: t.Harness, Check: t.Check, Gate: t.Gate})
	}
	if len(req.Tasks) == 0 && req.PlanSettings == (policy.PlanSettings{}) {
		return req, errors.New("it has no tasks")
	}
	return req, policy.CheckPlanSize(nil, req.Tasks)
}
