package policy

import (
	"strings"
	"testing"
)

func TestClusterScopes(t *testing.T) {
	const in = "/api/v1/namespaces/team-a"
	for _, c := range []struct {
		scope           ClusterScope
		allowed, denied []string
	}{
		{ClusterScope{},
			[]string{"GET /version", "GET /apis/apps/v1", "GET /api/v1/nodes", "GET /api/v1/watch/pods", "GET " + in + "/pods/p/log", "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews"},
			[]string{"GET /metrics", "GET /logs/", "GET /debug/pprof/heap", "POST /api", "GET /api/v1/secrets", "GET /api/v1/watch/namespaces/a/secrets", "GET " + in + "/Secrets",
				"GET " + in + "/pods/../secrets", "GET " + in + "//secrets", "GET " + in + "/%73ecrets", "GET " + in + "/pods/p/exec", "GET /api/v1/nodes/n/proxy/pods",
				"GET /api/v1/proxy/nodes/n", "GET " + in + "/pods/p/log/x", "PATCH " + in + "/pods/p", "CONNECT " + in + "/pods"}},
		{ClusterScope{Verbs: []string{"*"}, Namespaces: []string{"team-*"}},
			[]string{"GET " + in, "DELETE " + in + "/pods", "PUT /apis/apps/v1/namespaces/team-b/deployments/d/scale"},
			[]string{"GET /api/v1/pods", "GET /api/v1/namespaces", "GET /api/v1/namespaces/other/pods", "PATCH " + in, "PUT " + in + "/finalize", "POST " + in + "/serviceaccounts/s/token",
				"POST " + in + "/pods/p/portforward", "PATCH " + in + "/pods/p/ephemeralcontainers", "POST /apis/rbac.authorization.k8s.io/v1/namespaces/team-a/rolebindings"}},
		{ClusterScope{Verbs: []string{"get", "list"}, Resources: []string{"secrets", "deployments.apps", "pods/exec"}},
			[]string{"GET " + in + "/secrets?false", "GET /apis/apps/v1/deployments"},
			[]string{"GET " + in + "/secrets?", "GET " + in + "/secrets?no", "GET /apis/other.io/v1/deployments", "GET " + in + "/pods/p", "GET " + in + "/pods/p/exec"}},
		{ClusterScope{Verbs: []string{"create", "delete"}, Resources: []string{"*", "pods/exec"}},
			[]string{"GET " + in + "/pods/p/exec", "DELETE " + in + "/pods/p"}, []string{"GET " + in + "/pods/p/attach", "DELETE " + in + "/pods", "POST " + in + "/secrets"}},
	} {
		if err := c.scope.complete(); err != nil {
			t.Fatal(err)
		}
		for i, request := range append(c.allowed, c.denied...) {
			words := strings.Split(strings.Replace(request, " ", "?", 1), "?") // the method, the path, and the value of watch
			asked, err := ParseClusterRequest(words[0], words[1], words[2:])
			if err == nil {
				err = c.scope.Permit(asked)
			}
			if (err == nil) != (i < len(c.allowed)) {
				t.Errorf("%s: %s: %v", c.scope.Words(), request, err)
			}
		}
	}
	for _, bad := range []ClusterScope{{Verbs: []string{"impersonate"}}, {Namespaces: []string{"Team"}}, {Resources: []string{"pods/*"}}, {Resources: []string{""}}} {
		if bad.complete() == nil {
			t.Errorf("%+v passed", bad)
		}
	}
}

func FuzzClusterRequest(f *testing.F) {
	f.Add("GET", "/api/v1/watch/namespaces/a/pods/p/log")
	f.Fuzz(func(t *testing.T, method, path string) {
		asked, err := ParseClusterRequest(method, path, nil)
		if err == nil && (ClusterScope{Verbs: []string{"get", "list", "watch"}}).Permit(asked) == nil && (asked.Writes() || asked.Session() || asked.Resource == "secrets") {
			t.Fatalf("%s %s is allowed by default", method, path)
		}
	})
}
