// Package dashboard holds the files of the dashboard: a page that uses the public API and nothing else.
package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed static
var files embed.FS

// Prefix is the path of every file but the page itself, which is at the root.
const Prefix = "/ui/"

const (
	everyPolicy = "default-src 'none'; script-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'; "
	pagePolicy  = everyPolicy + "style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; frame-ancestors 'none'"
	// xterm.js writes its own styles, so it has a frame to itself, which can load no image and make no request.
	terminalPolicy = everyPolicy + "style-src 'self' 'unsafe-inline'; frame-ancestors 'self'"
)

// Serve answers a request for the root, or for a path under Prefix.
func Serve(w http.ResponseWriter, r *http.Request) {
	name, policy := strings.TrimPrefix(r.URL.Path, Prefix), pagePolicy
	switch name {
	case "/":
		name = "index.html"
	case "terminal.html":
		policy = terminalPolicy
	}
	data, err := files.ReadFile("static/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// The system's own table of types is often wrong about scripts.
	kind := map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".txt": "text/plain"}[path.Ext(name)]
	w.Header().Set("Content-Type", kind+"; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
}
