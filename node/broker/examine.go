package broker

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/kubemon"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// Examine reports whether this node can reach the host behind each proxied secret. It sends none of them a token.
func (b *Broker) Examine(ctx context.Context) (findings []policy.Finding) {
	state := b.State()
	if state == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var probes errgroup.Group
	var mu sync.Mutex
	var seen []string
	probes.SetLimit(16)
	report := func(what string, err error) {
		mu.Lock()
		defer mu.Unlock()
		findings = append(findings, policy.Judge("proxy", err != nil, policy.LevelFault, "give this node a route to it, or its daemon HTTPS_PROXY or SSL_CERT_FILE",
			"%s%s", what, map[bool]string{true: " answers", false: fmt.Sprint(": ", err)}[err == nil]))
	}
	err := state.Secrets(func(s *consensus.Secret) (bool, error) {
		const most = 64
		switch {
		case s.Kind == policy.SecretKubeconfig:
			value, err := b.Mesh.Keys().UnsealSecret(s.Name, s.Sealed)
			if err != nil {
				return false, err
			}
			seen = append(seen, "")
			probes.Go(func() error { report("the cluster of "+s.Name, kubemon.Reach(ctx, value)); return nil })
		case !s.Kind.Delivered() && !slices.Contains(seen, s.Host):
			seen = append(seen, s.Host)
			probes.Go(func() error { report(s.Host, loan.Knock(ctx, loan.Upstream(), "https://"+s.Host+"/")); return nil })
		}
		return len(seen) < most, nil
	})
	if _ = probes.Wait(); err != nil {
		findings = append(findings, policy.Judge("proxy", true, policy.LevelFault, "restart this node, so that the leader sends it the keys again", "cannot read the secrets: %v", err))
	}
	return findings
}

// ExamineUpstream reports whether the proxy that this node's environment names for egress, if any, takes connections.
func ExamineUpstream(ctx context.Context) []policy.Finding {
	request, _ := http.NewRequest(http.MethodGet, "https://example.com/", nil) // it is never sent
	upstream, err := http.ProxyFromEnvironment(request)
	if upstream == nil {
		return []policy.Finding{policy.Judge("proxy", err != nil, policy.LevelFault, "correct HTTPS_PROXY in the daemon's environment", "egress has no upstream proxy")}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err = loan.Knock(ctx, &http.Transport{}, upstream.Scheme+"://"+upstream.Host+"/")
	return []policy.Finding{policy.Judge("proxy", err != nil, policy.LevelFault, "start it, or correct HTTPS_PROXY in the daemon's environment",
		"the upstream proxy %s %s", upstream.Host, map[bool]string{true: "answers", false: "does not answer"}[err == nil])}
}
