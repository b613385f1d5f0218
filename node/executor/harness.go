package executor

import (
	"context"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/policy"
)

// findHarness sees that this node has the run's harness. It returns the program's path if the node installed it.
func (a *attempt) findHarness(ctx context.Context) (program, folder string, err error) {
	if h := policy.HarnessNamed(a.spec.HostHarness()); h != nil {
		return a.offers.Harnesses.Provide(ctx, h)
	}
	return "", "", nil
}

// launchHarness gives a job that has all its variables the command line and the settings of its harness, if it has one.
func (a *attempt) launchHarness(job *drivers.Job, program, folder string) {
	h, r := a.spec.Agent(), a.record.Run
	if h == nil {
		return
	}
	site := policy.HarnessSite{Program: program, Env: job.Env, Notes: gitproxy.Prompt(r.Leased())}
	if !a.isolated() {
		site.Scratch = job.Dir
	} else if folder != "" {
		job.ReadOnly = append([]string{folder}, job.ReadOnly...)
	}
	argv, env := h.Launch(r, site)
	job.Argv, job.Env = argv, append(env, job.Env...)
}
