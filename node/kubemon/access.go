package kubemon

import (
	"encoding/base64"
	"strings"

	"github.com/cloopd/cloopd/drivers/kube"
)

// Access returns the current context of a kubeconfig that CheckValue passes, for a node's own use of the cluster.
func Access(value []byte) (kube.Access, error) {
	c, err := parseCluster("", value)
	if err != nil {
		return kube.Access{}, err
	}
	in, _ := current(value)
	access := kube.Access{Server: c.server.String(), ServerName: in.Cluster.ServerName, Proxy: in.Cluster.Proxy, Token: strings.TrimSpace(in.User.Token)}
	if access.As.UserName, access.As.Groups = in.User.As, in.User.Groups; access.Token == "" {
		access.Username, access.Password = in.User.Username, in.User.Password
	}
	for text, pem := range map[*string]*[]byte{&in.Cluster.CA: &access.CA, &in.User.Cert: &access.Cert, &in.User.Key: &access.Key} {
		*pem, _ = base64.StdEncoding.DecodeString(*text) // they have been vetted
	}
	return access, nil
}
