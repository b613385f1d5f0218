package egress

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/node/loan"
)

// Wiring returns the variables that point the usual tools at the proxy.
func Wiring(door loan.Door) (w loan.Wiring) {
	at, err := url.Parse(door.URL)
	if err != nil {
		return w
	}
	near := []string{"localhost", "127.0.0.1", "::1"}
	if !slices.Contains(near, at.Hostname()) {
		near = append(near, at.Hostname())
	}
	for _, pair := range [][2]string{{"HTTP_PROXY", door.URL}, {"HTTPS_PROXY", door.URL}, {"NO_PROXY", strings.Join(near, ",")}} {
		w.Env = append(w.Env, pair[0]+"="+pair[1], strings.ToLower(pair[0])+"="+pair[1])
	}
	// Java reads no proxy variable. JAVA_TOOL_OPTIONS would reach every program, but each would say so on stderr.
	java := fmt.Sprintf("-Dhttp.proxyHost=%[1]s -Dhttp.proxyPort=%[2]s -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]s", at.Hostname(), at.Port())
	w.Env = append(w.Env, "MAVEN_OPTS="+java+" -Daether.connector.http.useSystemProperties=true", "GRADLE_OPTS="+java, "JAVA_OPTS="+java,
		"NODE_USE_ENV_PROXY=1", "YARN_HTTP_PROXY="+door.URL, "YARN_HTTPS_PROXY="+door.URL)
	return w
}
