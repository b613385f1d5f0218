//go:build linux

package access

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
	"github.com/cloopd/cloopd/transport"
)

// routeRules has the ID of every operation of the API, under the least access that it takes.
var routeRules = map[policy.Access]string{
	policy.Anyone: "health ready openAPI",
	policy.Viewer: "listRuns showRun waitRun receipt logs logIndex diff file source status showNode executors settings projects project whoami listLeases listPools plan listFeatures rollout metrics",
	policy.Runner: "submit explain stopRun retryRun sendInput attach attachWebSocket resize haves upload removeProject members revokeLease " +
		"editPlan startPlan stopPlan operateOnTask newFeature removeFeature",
	policy.Operator: "gc diagnosis",
	policy.Admin: "releaseRun operate invite editExecutor set audit backup recover setProject grant revoke listTokens createToken revokeToken listPeople link " +
		"listSecrets putSecret removeSecret rotateKeys editPool uploadBuild startRollout",
}

// peerRules has every call and stream between nodes, under who may open it.
var peerRules = map[string]string{
	"anybody admitted": "ping",
	"member": "keep submit explain watch stop release retry receipt project status confirm redeem held missing finish renew saved register projects executors " +
		"denounce attached find list manage-project entitled borrow return leases revoke-lease pools control plan edit-plan features resize " +
		"proxies egress stdin attach file source offline-offer offline-await offline-halt build rollout",
	"trusted": "progress operate invite set expire sync enlist edit-project edit-executor tokens edit-token link authenticate secrets edit-secret rotate-keys record " +
		"offer-keys ask-keys edit-pool upgrade start-rollout examine",
}

func ruleOf[K comparable](rules map[K]string, name string) (rule K, ok bool) {
	for rule, names := range rules {
		if slices.Contains(strings.Fields(names), name) {
			return rule, true
		}
	}
	return rule, false
}

const plainUser = 1234

func TestEveryRouteAsEveryCaller(t *testing.T) {
	t.Parallel()
	need.Root(t)
	m := rig.Start(t, 1, 1, "--group", fmt.Sprint(plainUser))
	a, b := m.Node("a"), m.Node("b")
	token := func(role string) string { return a.CLI("token", "create", role, "--role", role).OK() }
	revoked, expired := a.CLI("token", "create", "revoked", "--role", "admin").OK(), a.CLI("token", "create", "expired", "--role", "admin", "--ttl", "1ms").OK()
	a.CLI("token", "revoke", "revoked").OK()
	admin := token("admin")
	curl := func(n *rig.Node, args ...string) *rig.Command {
		return rig.Exec(t, m.Dir, "curl", append([]string{"-sS", "--max-time", "30", "--unix-socket", filepath.Join(n.Dir, datadir.SocketFile)}, args...)...)
	}
	var document struct {
		Paths map[string]map[string]struct {
			ID string `yaml:"operationId"`
		}
	}
	rig.Check(t, yaml.Unmarshal([]byte(curl(a, "http://cloopd/openapi.yaml").OK()), &document))
	for name, caller := range map[string]struct {
		node   *rig.Node
		token  string
		uid    uint32
		access policy.Access
	}{
		"a made-up token": {a, "cloopd_guess", 0, policy.Anyone}, "a revoked token": {a, revoked, 0, policy.Anyone}, "an expired token": {a, expired, 0, policy.Anyone},
		"an admin's token on a worker": {b, admin, 0, policy.Anyone},
		"a viewer's token":             {a, token("viewer"), 0, policy.Viewer}, "a runner's token": {a, token("runner"), 0, policy.Runner}, "an admin's token": {a, admin, 0, policy.Admin},
		"a user of a voter": {a, "", plainUser, policy.Runner}, "a user of a worker": {b, "", plainUser, policy.Runner},
		"root on a worker": {b, "", 0, policy.Operator}, "root on a voter": {a, "", 0, policy.Admin},
	} {
		// One curl makes all of a caller's requests. None names anything that exists, or has a body that is taken.
		var args, ids []string
		for path, methods := range document.Paths {
			for method, op := range methods {
				ids = append(ids, op.ID)
				args = append(args, "--next", "-sS", "--unix-socket", filepath.Join(caller.node.Dir, datadir.SocketFile), "-X", strings.ToUpper(method), "-d", `{"no_such_field": 1}`,
					"-w", "\n=%{http_code}=\n", "http://cloopd"+regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "zzz"))
				if caller.token != "" {
					args = append(args, "-H", "Authorization: Bearer "+caller.token)
				}
			}
		}
		replies := regexp.MustCompile(`(?s)(.*?)\n=(\d{3})=`).FindAllStringSubmatch(rig.Exec(t, m.Dir, "curl", args[1:]...).As(caller.uid, caller.uid).OK(), -1)
		rig.Equal(t, "replies", len(replies), len(ids))
		for i, reply := range replies {
			needs, ruled := ruleOf(routeRules, ids[i])
			refused := reply[2] == fmt.Sprint(http.StatusUnauthorized) || reply[2] == fmt.Sprint(http.StatusForbidden) && strings.Contains(reply[1], " may not ")
			if !ruled {
				t.Errorf("%s has no rule in this test", ids[i])
			} else if refused == caller.access.Covers(needs) {
				t.Errorf("%s as %s: %s %.200s", ids[i], name, reply[2], reply[1])
			}
		}
	}
}

// impostor is an endpoint with a key and an admission, and no daemon behind it.
func impostor(t *testing.T, id *datadir.Identity, leader api.Node) *transport.Endpoint {
	e, err := transport.Listen(transport.Config{Key: id.Key, Mesh: id.Mesh, Admission: id.Admission, Listen: "127.0.0.1:0", Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler)})
	rig.Check(t, err)
	t.Cleanup(func() { e.Close() })
	e.SetMembers([]transport.Member{{ID: transport.ID(leader.ID), Addrs: leader.Addrs, Anchor: true}}, nil)
	rig.Check(t, e.Start())
	return e
}

func TestEveryPeerCallAsEveryPeer(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 2, 1)
	leader := m.Member(m.Leader().Name)
	var standby string
	for _, n := range m.Status().Nodes {
		if n.Role == policy.Standby {
			standby = n.Name
		}
	}
	peers := map[string]*transport.Endpoint{}
	for kind, n := range map[string]*rig.Node{"member": m.Node("c"), "trusted": m.Node(standby)} {
		n.Stop()
		peers[kind] = impostor(t, rig.JSON[*datadir.Identity](rig.Exec(t, n.Dir, "cat", datadir.IdentityFile)), leader)
	}
	// Whoever has once held the mesh's first key can admit a node that is not on the roster.
	keys, key := rig.JSON[*datadir.Keys](rig.Exec(t, m.Node(standby).Dir, "cat", datadir.KeysFile)), datadir.NewKey()
	peers["anybody admitted"] = impostor(t, &datadir.Identity{Key: key, Mesh: datadir.Public(keys.Mesh), Admission: transport.Admit(keys.Mesh, transport.IDOf(datadir.Public(key)))}, leader)

	declared := regexp.MustCompile(`\b(Method|Service)\[.*\] += "([\w-]+)"`).FindAllStringSubmatch(rig.Sh(t, "../../node", "grep -rhE '(Method|Service)\\[' --include=*.go ."), -1)
	levels := []string{"anybody admitted", "member", "trusted"}
	var calls sync.WaitGroup
	for _, d := range declared {
		needs, ruled := ruleOf(peerRules, d[2])
		if !ruled {
			t.Errorf("%s has no rule in this test", d[2])
		}
		for _, kind := range slices.Sorted(maps.Keys(peers)) {
			calls.Go(func() {
				err := knock(t.Context(), peers[kind], transport.ID(leader.ID), d[2], d[1] == "Service")
				refused := err != nil && (strings.Contains(err.Error(), "may not call") || kind == levels[0] && !mesh.Answered(err))
				if ruled && refused != (slices.Index(levels, kind) < slices.Index(levels, needs)) {
					t.Errorf("%s as %s: %v", d[2], kind, err)
				}
			})
		}
	}
	calls.Wait()

	// A worker speaks for its own users only, whatever it claims.
	forged := policy.Caller{User: "root", Node: leader.ID, NodeName: leader.Name, Operator: true, Admin: true, Login: &policy.Login{Kind: policy.PrincipalToken, Role: policy.Admin}}
	m.Leader().CLI("project", "add-member", "site", "person:ana").OK()
	_, err := transport.Call[mesh.SubmitRequest, api.Run](t.Context(), peers["member"], transport.ID(leader.ID), string(mesh.Submit),
		mesh.SubmitRequest{Caller: forged, RunRequest: api.RunRequest{Spec: policy.Spec{Argv: []string{"true"}}, ProjectRef: api.ProjectRef{Project: "site"}}})
	rig.Equal(t, fmt.Sprint("a forged caller is refused: ", err), policy.Refused(mesh.FromWire(err), policy.Forbidden), true)
}

// knock makes an empty request.
func knock(ctx context.Context, e *transport.Endpoint, to transport.ID, name string, stream bool) error {
	patience := rig.Patience
	if name == "stdin" || name == "attach" || name == "resize" {
		patience = 2 * time.Second // once let in, these wait for their attempt
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if !stream {
		_, err := transport.Call[any, json.RawMessage](ctx, e, to, name, nil)
		return mesh.FromWire(err)
	}
	s, err := e.Open(ctx, to, name, transport.Bulk)
	if err != nil {
		return err
	}
	defer s.Abort()
	defer context.AfterFunc(ctx, s.Abort)()
	var verdict struct{ Error *transport.RemoteError }
	if err = transport.WriteMessage(s, nil); err == nil {
		err = transport.ReadMessage(s, &verdict)
	}
	if verdict.Error != nil {
		return mesh.FromWire(verdict.Error)
	}
	return err
}
