package executor

import (
	"context"

	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// routeFetch has a git workspace fetched through the git proxy, if the run has a grant for it.
func (a *attempt) routeFetch(context.Context, *workspace.Request) (done func(), err error) {
	return func() {}, nil
}

// pushChanges sends the collected changes to the forge, if the run asks for that.
func (a *attempt) pushChanges(*policy.Outcome) error { return nil }
