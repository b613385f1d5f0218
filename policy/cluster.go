package policy

// ClusterScope is what a grant allows in a Kubernetes cluster.
type ClusterScope struct {
	Verbs      []string `json:"verbs,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Resources  []string `json:"resources,omitempty"`
}

func (s *ClusterScope) complete() error { return Refuse(Invalid, "clusters are not served yet") }

// Words describes the scope for a table.
func (s ClusterScope) Words() string { return "" }
