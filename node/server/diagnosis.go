package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// diagnose judges the mesh, and every node for an admin or else this one.
func (s *Server) diagnose(c *call) error {
	status := s.survey(c.Context(), mesh.StatusRequest{})
	findings := []policy.Finding{
		policy.Judge("quorum", !status.Quorum, policy.LevelFault, mesh.QuorumAdvice, "%s", cmp.Or(map[bool]string{true: status.Leader + " leads"}[status.Quorum], "there is no leader")),
		policy.Judge("quorum", len(status.Missing) > 0, policy.LevelWarning, "start them, or cloopd node remove NAME --force", "voters that do not answer: %s", cmp.Or(strings.Join(status.Missing, ", "), "none")),
	}
	if status.Quorum {
		findings = append(findings, policy.Judge("quorum", status.Tolerates == 0, policy.LevelWarning, status.Advice, "the mesh can lose %d more of its voters", status.Tolerates))
	}
	if status.Problem != "" {
		findings = append(findings, policy.Finding{Check: "quorum", Node: s.Mesh.Name, Level: policy.LevelFault, Detail: status.Problem, Fix: "do as it says"})
	}
	latest := int64(0)
	for _, n := range status.Nodes {
		latest = max(latest, n.Build)
	}
	own := make([][]policy.Finding, len(status.Nodes))
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, n := range status.Nodes {
		if c.caller.Admin || n.ID == s.Mesh.Self {
			asking.Go(func() error { own[i] = s.examine(c.Context(), n, latest, status.Quorum); return nil })
		}
	}
	if _ = asking.Wait(); c.caller.Admin && status.Quorum {
		secrets, _ := mesh.Ask(c.Context(), s.Mesh, mesh.Secrets, c.caller) // a lost quorum shows in the next diagnosis
		for _, secret := range slices.DeleteFunc(secrets, func(s api.Secret) bool { return s.Exposed == "" }) {
			findings = append(findings, policy.Judge("secrets", true, policy.LevelWarning, "change it at its source, then cloopd secret add "+secret.Name+" --replace",
				"%s could read %s, and is no longer trusted", secret.Exposed, secret.Name))
		}
	}
	return c.reply(append(findings, slices.Concat(own...)...), nil)
}

func (s *Server) examine(ctx context.Context, n api.Node, latest int64, quorum bool) (findings []policy.Finding) {
	defer func() {
		for i, f := range findings {
			findings[i] = policy.Finding{Check: policy.Note(f.Check), Node: n.Name, Level: f.Level, Detail: policy.Note(f.Detail), Fix: policy.Note(f.Fix)}
		}
	}()
	alive, cancel := s.Mesh.WhileAlive(ctx, n.ID)
	defer cancel()
	own, err := mesh.Call(alive, s.Mesh, n.ID, mesh.Examine, struct{}{})
	if err != nil {
		return []policy.Finding{policy.Judge("path", true, map[bool]policy.Level{false: policy.LevelFault, true: policy.LevelWarning}[n.Roaming],
			fmt.Sprintf("start it, and let it reach a voter's port; if it is gone, cloopd node remove %s --force", n.Name), "it does not answer %s", s.Mesh.Name)}
	}
	if peer := s.Mesh.Peer(n.ID); n.ID != s.Mesh.Self {
		findings = append(findings, policy.Judge("path", peer.Path != "direct", policy.LevelWarning, "let UDP through between the two, or give one of them --advertise; this way works, but is slower",
			"%s from %s, %s", peer.Path, s.Mesh.Name, peer.RTT.Round(100*time.Microsecond)))
	}
	if quorum {
		findings = append(findings, policy.ClockFinding(time.Duration(n.SkewSeconds)*time.Second),
			policy.Judge("build", n.Build < latest, policy.LevelWarning, "cloopd node upgrade --from DIR", "%s, build %d; the mesh's latest is %d", n.Version, n.Build, latest))
	}
	return append(findings, own...)
}
