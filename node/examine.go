package node

import (
	"context"

	"github.com/cloopd/cloopd/node/broker"
	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// serveExams answers for doctor what only this node can tell.
func (d *daemon) serveExams(m *mesh.Mesh, proxies *broker.Broker) {
	mesh.Serve(m, mesh.Examine, mesh.AnyMember, func(ctx context.Context, from *policy.Node, _ struct{}) ([]policy.Finding, error) {
		if !from.Trusted() && from.ID != m.Self {
			return nil, m.Refuse(ctx, from.ID, "call "+string(mesh.Examine))
		}
		facts := m.Facts()
		findings := machine.Vitals(d.dir.Path(), facts.Addrs).Findings()
		if facts.DiskFull {
			findings[0].Level, findings[0].Detail = policy.LevelFault, findings[0].Detail+", so it takes no work"
		}
		if facts.NoGit {
			findings = append(findings, policy.Judge("driver", true, policy.LevelFault, "install git, and restart cloopd", "there is no git, so it takes no checkout"))
		}
		for i := range facts.Executors {
			findings = append(findings, policy.ExecutorFindings(m.Name, &facts.Executors[i])...)
		}
		if !d.config.EgressViaVoter {
			findings = append(findings, broker.ExamineUpstream(ctx)...)
		}
		return append(findings, proxies.Examine(ctx)...), nil
	})
}
