package policy

import (
	"cmp"
	"slices"
	"strings"
)

// ClusterScope is what a grant allows in a Kubernetes cluster.
type ClusterScope struct {
	// Verbs are those of RBAC. They default to get, list and watch.
	Verbs []string `json:"verbs,omitempty"`
	// Namespaces are globs. Without any, all are allowed, and so is what belongs to none.
	Namespaces []string `json:"namespaces,omitempty"`
	// Resources are PLURAL[.GROUP][/SUBRESOURCE], or a star for all that are not guarded, which is the default.
	Resources []string `json:"resources,omitempty"`
}

var (
	clusterVerbs = [...]string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
	// plainSubresources come with their resource. Any other, such as exec, proxy or token, must be named.
	plainSubresources = [...]string{"", "status", "scale", "log"}
	// guardedResources hold credentials or hand them out, and guardedGroups let a writer widen its own access.
	guardedResources = [...]string{"secrets", "tokenreviews", "certificatesigningrequests", "podcertificaterequests"}
	guardedGroups    = [...]string{"rbac.authorization.k8s.io", "admissionregistration.k8s.io", "apiregistration.k8s.io"}
	// sessions are the subresources that act, even when they are asked for with GET.
	sessions = [...]string{"exec", "attach", "portforward", "proxy"}
)

func (s *ClusterScope) complete() error {
	if max(len(s.Verbs), len(s.Namespaces), len(s.Resources)) > maxScopeItems {
		return Refuse(TooLarge, "a grant can name %d verbs, namespaces or resources at most", maxScopeItems)
	}
	if len(s.Verbs) == 0 {
		s.Verbs = slices.Clone(clusterVerbs[:3])
	}
	for _, verb := range s.Verbs {
		if verb != "*" && !slices.Contains(clusterVerbs[:], verb) {
			return Refuse(Invalid, "there is no verb %.40q: the verbs are %s, and * for all", verb, strings.Join(clusterVerbs[:], ", "))
		}
	}
	for _, glob := range s.Namespaces {
		if !isClusterWord(strings.ReplaceAll(glob, "*", "x"), "-") {
			return Refuse(Invalid, "%.80q is not a namespace, or a pattern such as team-*", glob)
		}
	}
	for _, item := range s.Resources {
		if resource, sub, nested := strings.Cut(item, "/"); item != "*" && (!isClusterWord(resource, ".-") || nested && !isClusterWord(sub, "-")) {
			return Refuse(Invalid, "%.80q is not a resource such as pods, deployments.apps, pods/exec or *", item)
		}
	}
	return nil
}

func isClusterWord(s, extra string) bool {
	return len(s) <= MaxLabelLen && spelledWith(s, extra) && s == strings.ToLower(s)
}

// Words describes the scope for a table.
func (s ClusterScope) Words() string {
	return strings.Join(s.Verbs, ",") + " of " + cmp.Or(strings.Join(s.Resources, ","), "all but secrets") + " in " + cmp.Or(strings.Join(s.Namespaces, ","), "any namespace")
}

// ClusterRequest is a request to an API server, as its authoriser would see it.
type ClusterRequest struct {
	// Verb is create for a session, whatever the method.
	Verb string
	// Resource is empty for a path that is no resource.
	Group, Resource, Subresource, Namespace, Name string
	Path                                          string
}

// ParseClusterRequest reads a method, a decoded path and the values of the query's watch.
// It refuses whatever an API server might read in another way.
func ParseClusterRequest(method, path string, watch []string) (r ClusterRequest, err error) {
	r.Path = path
	parts := strings.Split(strings.TrimSuffix(strings.TrimPrefix(path, "/"), "/"), "/")
	if len(path) > 4096 || !strings.HasPrefix(path, "/") || Printable(path) != path || strings.ContainsAny(path, `%\`) ||
		slices.ContainsFunc(parts, func(part string) bool { return part == "" || part == "." || part == ".." }) {
		return r, Refuse(Invalid, "%.120q is not a plain path", path)
	}
	r.Verb = map[string]string{"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}[method]
	switch {
	case r.Verb == "":
		return r, Refuse(Invalid, "the method %.20q is not served", method)
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		r.Group, parts = parts[1], parts[3:]
	default:
		return r, nil
	}
	watching := parts[0] == "watch" && len(parts) > 1 && r.Verb == "get"
	if watching {
		parts = parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 1 {
		if r.Namespace = parts[1]; len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
			parts = parts[2:]
		}
	}
	parts = append(parts, "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]
	switch {
	case r.Resource == "watch" || r.Resource == "proxy" || !isClusterWord(r.Resource, "-") || !isClusterWord(cmp.Or(r.Group, "core"), ".-") ||
		!isClusterWord(cmp.Or(r.Subresource, "none"), "-") || len(parts) > 5 && r.Subresource != "proxy":
		return r, Refuse(Invalid, "%.120q is not the path of a resource", path)
	case slices.Contains(sessions[:], r.Subresource):
		r.Verb = "create"
	case watching || r.Verb == "get" && r.Name == "" && len(watch) > 0 && watch[0] != "0" && !strings.EqualFold(watch[0], "false"):
		r.Verb = "watch"
	case r.Verb == "get" && r.Name == "":
		r.Verb = "list"
	case r.Verb == "delete" && r.Name == "":
		r.Verb = "deletecollection"
	}
	return r, nil
}

// Writes reports whether the request could change anything.
func (r ClusterRequest) Writes() bool {
	return !slices.Contains(clusterVerbs[:3], r.Verb) && !r.asksAboutItself()
}

// Session reports whether the request may turn its connection into a stream.
func (r ClusterRequest) Session() bool { return slices.Contains(sessions[:], r.Subresource) }

// asksAboutItself is true of kubectl auth can-i and whoami.
func (r ClusterRequest) asksAboutItself() bool {
	return r.Verb == "create" && r.Name == "" && slices.Contains([]string{
		"selfsubjectaccessreviews.authorization.k8s.io", "selfsubjectrulesreviews.authorization.k8s.io", "selfsubjectreviews.authentication.k8s.io",
	}, r.kind())
}

// kind is the resource as a grant names it in full.
func (r ClusterRequest) kind() string {
	return strings.TrimSuffix(strings.TrimSuffix(r.Resource+"."+r.Group, ".")+"/"+r.Subresource, "/")
}

func (r ClusterRequest) String() string {
	if r.Resource == "" {
		return r.Verb + " " + r.Path
	}
	words := strings.TrimSpace(r.Verb + " " + r.kind() + " " + r.Name)
	if r.Namespace != "" && r.Resource != "namespaces" {
		words += " in " + r.Namespace
	}
	return words
}

// Permit refuses a request that is outside the scope. Its hint is the flag that a grant would need.
func (s ClusterScope) Permit(r ClusterRequest) error {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.Path, "/"), "/")
	switch {
	case r.asksAboutItself():
	case r.Resource == "":
		if r.Verb != "get" || !slices.Contains([]string{"api", "apis", "version", "openapi", "healthz", "livez", "readyz"}, first) {
			return Refuse(Forbidden, "only resources, discovery and health are served, and not %s", r)
		}
	case !s.hasResource(r):
		return Refuse(Forbidden, "the grant does not cover the resource %s", r.kind()).Hint("--resources %s", r.kind())
	case !slices.Contains(s.Verbs, r.Verb) && !slices.Contains(s.Verbs, "*"):
		return Refuse(Forbidden, "the grant allows %s, and not %s", strings.Join(s.Verbs, ", "), r.Verb).Hint("--verbs %s", r.Verb)
	case len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, "*"):
	case r.Namespace == "":
		return Refuse(Forbidden, "the grant is for the namespaces %s, and not for the whole cluster", strings.Join(s.Namespaces, ", "))
	case !anyStarMatch(s.Namespaces, r.Namespace):
		return Refuse(Forbidden, "the grant is for the namespaces %s, and not %.80s", strings.Join(s.Namespaces, ", "), r.Namespace).Hint("--namespaces %.80s", r.Namespace)
	}
	return nil
}

func (s ClusterScope) hasResource(r ClusterRequest) bool {
	plain := slices.Contains(plainSubresources[:], r.Subresource)
	// A namespace's labels decide what its pods may do.
	guarded := slices.Contains(guardedResources[:], r.Resource) || r.Writes() && (slices.Contains(guardedGroups[:], r.Group) || r.Resource == "namespaces" && r.Verb != "create")
	if plain && !guarded && (len(s.Resources) == 0 || slices.Contains(s.Resources, "*")) {
		return true
	}
	return slices.ContainsFunc(s.Resources, func(item string) bool {
		name, sub, _ := strings.Cut(item, "/")
		return (name == r.Resource || name == r.Resource+"."+r.Group) && (sub == r.Subresource || sub == "" && plain)
	})
}
