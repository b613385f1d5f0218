// Package kubemon stands between an attempt and a Kubernetes API server. It lets through what a grant allows, with the real credential.
package kubemon

import (
	"crypto/sha256"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// keepFor is how long a parsed kubeconfig and its connections are reused.
const keepFor = 2 * time.Minute

type monitor struct {
	mu       sync.Mutex
	clusters map[[sha256.Size]byte]*cluster
}

// New returns the handler of /NAME/..., where NAME is a kubeconfig secret of the request's Loan.
func New() http.Handler { return &monitor{clusters: map[[sha256.Size]byte]*cluster{}} }

func (m *monitor) clusterOf(s loan.Secret) (*cluster, error) {
	id := sha256.Sum256(append([]byte(s.Name+"/"), s.Value...))
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.clusters[id]; c != nil {
		return c, nil
	}
	c, err := parseCluster(s.Name, s.Value)
	if err != nil {
		return nil, err
	}
	m.clusters[id] = c
	time.AfterFunc(keepFor, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.clusters, id)
		c.transport.CloseIdleConnections()
	})
	return c, nil
}

func (m *monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l := loan.From(r.Context())
	secret, path, err := loan.Named(r, policy.SecretKubeconfig)
	decision := policy.Decision{Action: "kube.request", Grant: secret.Name, Target: policy.Note(r.Method + " " + path)}
	var asked policy.ClusterRequest
	var c *cluster
	query, malformed := url.ParseQuery(r.URL.RawQuery)
	if err == nil {
		asked, err = policy.ParseClusterRequest(r.Method, path, query["watch"])
	}
	if err == nil {
		decision.Target, err = policy.Note(asked.String()), secret.Secret.Cluster.Permit(asked)
	}
	switch {
	case err != nil:
	case malformed != nil:
		err = policy.Refuse(policy.Invalid, "the request's query is malformed")
	case len(loan.Pick(r.Header, "Impersonate-")) > 0:
		err = policy.Refuse(policy.Forbidden, "a run cannot impersonate anyone")
	default:
		c, err = m.clusterOf(secret)
	}
	if err == nil && asked.Writes() {
		err = l.Commit(r.Context(), decision)
	} else if err == nil {
		l.Record(decision)
	}
	if err != nil {
		decision.Refused = policy.Note(err.Error())
		l.Record(decision)()
		refuse(w, err)
		return
	}
	r, done := secret.While(w, r)
	defer done()
	c.forward(w, r, asked, query)
}

// forward sends the path and the query as they were judged, not as they were spelled.
func (c *cluster) forward(w http.ResponseWriter, r *http.Request, asked policy.ClusterRequest, query url.Values) {
	(&httputil.ReverseProxy{
		Transport: c.signedIn, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.Host, pr.Out.Trailer = "", nil
			pr.Out.URL = &url.URL{Scheme: "https", Host: c.server.Host, Path: strings.TrimSuffix(c.server.Path, "/") + asked.Path, RawQuery: query.Encode()}
			names := []string{"Accept", "Accept-Encoding", "Content-Type", "User-Agent", "If-None-Match", "Kubectl-"}
			if asked.Session() {
				names = append(names, "Connection", "Upgrade", "Sec-Websocket-", "X-Stream-Protocol-Version")
			}
			pr.Out.Header = loan.Pick(pr.Out.Header, names...)
		},
		ModifyResponse: c.vetReply,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refuse(w, policy.Refuse(policy.Unavailable, "the API server gave no usable answer: %s", c.secrets.Redact(err.Error())))
		},
	}).ServeHTTP(w, r)
}

// vetReply keeps a redirect, a cookie and an echo of the credential from the workload.
func (c *cluster) vetReply(reply *http.Response) error {
	reply.Header.Del("Set-Cookie")
	if reply.StatusCode/100 == 3 && reply.StatusCode != http.StatusNotModified {
		return policy.Refuse(policy.Unavailable, "it redirects, and the monitor does not follow")
	} else if reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, int64(policy.MiB)))
	reply.Body.Close()
	reply.Header.Del("Content-Length")
	reply.Body, reply.ContentLength = io.NopCloser(strings.NewReader(c.secrets.Redact(string(body)))), -1
	return err
}

// refuse answers with a Status, whose message kubectl prints.
func refuse(w http.ResponseWriter, err error) {
	status, text := loan.Refusal(err)
	reason := map[int]string{http.StatusForbidden: "Forbidden", http.StatusBadRequest: "BadRequest"}[status]
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{
		"kind": "Status", "apiVersion": "v1", "metadata": struct{}{}, "status": "Failure", "reason": reason, "code": status, "message": text,
	})
}
