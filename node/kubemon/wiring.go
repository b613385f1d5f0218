package kubemon

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// Wiring returns a kubeconfig with a context for each grant of a cluster. The first is current.
func Wiring(door loan.Door, grants []policy.Grant) loan.Wiring {
	type entry = map[string]any
	var clusters, contexts []entry
	for _, g := range grants {
		if g.Secret == nil || g.Secret.Kind != policy.SecretKubeconfig {
			continue
		}
		context, namespaces := entry{"cluster": g.Name, "user": "cloopd"}, g.Secret.Cluster.Namespaces
		if i := slices.IndexFunc(namespaces, func(glob string) bool { return !strings.Contains(glob, "*") }); i >= 0 {
			context["namespace"] = namespaces[i]
		}
		clusters = append(clusters, entry{"name": g.Name, "cluster": entry{"server": door.URL + loan.KubePrefix + "/" + g.Name}})
		contexts = append(contexts, entry{"name": g.Name, "context": context})
	}
	if clusters == nil {
		return loan.Wiring{}
	}
	const name = ".kubeconfig"
	file, _ := json.MarshalIndent(entry{ // it holds only strings
		"apiVersion": "v1", "kind": "Config", "current-context": contexts[0]["name"],
		"clusters": clusters, "contexts": contexts, "users": []entry{{"name": "cloopd", "user": entry{}}},
	}, "", "  ")
	return loan.Wiring{Env: []string{"KUBECONFIG=" + path.Join(door.Dir, name)}, Files: map[string][]byte{name: append(file, '\n')}}
}
