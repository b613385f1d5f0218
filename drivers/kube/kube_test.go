package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestAKubeconfigTakesTheProxyThatKubectlWould(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://usual.test:3128")
	t.Setenv("NO_PROXY", "near.test")
	for cluster, want := range map[string]string{
		`server: "https://far.test"`:                               "http://usual.test:3128",
		`server: "https://near.test"`:                              "",
		`server: "https://far.test", proxy-url: "http://own.test"`: "http://own.test",
	} {
		a, err := ParseKubeconfig(fmt.Appendf(nil, "contexts: [{name: x, context: {cluster: c, user: u}}]\nclusters: [{name: c, cluster: {%s}}]\nusers: [{name: u, user: {token: t}}]", cluster))
		if err != nil || a.Proxy != want {
			t.Errorf("%s: the proxy is %q, %v", cluster, a.Proxy, err)
		}
	}
}

func TestAwaitPodOutlastsAServerThatRestarts(t *testing.T) {
	answers := []int{http.StatusBadGateway, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusOK, http.StatusForbidden}
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(answers[asked.Add(1)-1])
		fmt.Fprint(w, `{"status": {"phase": "Succeeded"}}`)
	}))
	defer server.Close()
	c, err := New(Access{Server: server.URL}, "n", Role{{Pods, []string{"get"}}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if pod, err := c.AwaitPod(t.Context(), "p", (*Pod).Ended); err != nil || !pod.Ended() {
		t.Errorf("after passing failures: %v", err)
	}
	if _, err := c.AwaitPod(t.Context(), "p", (*Pod).Ended); !Is(err, http.StatusForbidden) {
		t.Errorf("after a refusal: %v", err)
	}
}
