package transport

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
)

func TestAnUnverifiedProxyIsNotToldItsPassword(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	proxy := &url.URL{Scheme: "https", Host: server.Listener.Addr().String(), User: url.UserPassword("ana", "password")}
	if _, err := dialWebSocketThrough(t.Context(), proxy, "127.0.0.1:1"); err == nil || !strings.Contains(err.Error(), "certificate") || asked.Load() != 0 {
		t.Errorf("with a password: %v, after %d requests", err, asked.Load())
	}
	proxy.User = nil
	if _, err := dialWebSocketThrough(t.Context(), proxy, "127.0.0.1:1"); asked.Load() != 1 {
		t.Errorf("without: %v, after %d requests", err, asked.Load())
	}
}
