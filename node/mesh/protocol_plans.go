package mesh

import (
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// What the leader answers about plans and features.
const (
	Plan     Method[PlanRequest, *api.Plan]     = "plan"
	EditPlan Method[EditPlanRequest, *api.Plan] = "edit-plan"
	Features Method[PlanRequest, []api.Feature] = "features"
)

// PlanRequest names a project.
type PlanRequest struct {
	Caller policy.Caller `json:"caller"`
	api.ProjectRef
	// Wait is how long to hold the answer back while the plan is running.
	Wait time.Duration `json:"wait,omitempty"`
}

// EditPlanRequest is a change to a plan or its features, with fields as in consensus.EditPlan.
type EditPlanRequest struct {
	PlanRequest
	Key     string          `json:"key"`
	Edit    api.PlanRequest `json:"edit"`
	Seed    *SubmitRequest  `json:"seed,omitempty"`
	Feature string          `json:"feature,omitempty"`
	Stop    bool            `json:"stop,omitempty"`
	Task    string          `json:"task,omitempty"`
	Op      policy.TaskOp   `json:"op,omitempty"`
	api.TaskRequest
}
