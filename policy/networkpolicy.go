package policy

import "go4.org/netipx"

// NetworkPolicy returns the spec of one that lets nothing into the Pods with a label, and out of them what f allows.
// Its rules are a union of allowances, as the filter's two sets are. The cluster's DNS takes the place of the node's resolver.
func (f *Filter) NetworkPolicy(label, value string) map[string]any {
	type object = map[string]any
	ports := func(ranges ...PortRange) (all []object) {
		for _, r := range ranges {
			all = append(all, object{"protocol": "TCP", "port": r.From, "endPort": r.To}, object{"protocol": "UDP", "port": r.From, "endPort": r.To})
		}
		return all
	}
	selector := func(key, value string) object { return object{"matchLabels": map[string]string{key: value}} }
	rules := []object{}
	allow := func(set *netipx.IPSet, on []PortRange) {
		var peers []object
		for _, prefix := range set.Prefixes() {
			peers = append(peers, object{"ipBlock": object{"cidr": prefix}})
		}
		if peers != nil { // a rule without peers would allow all
			rules = append(rules, object{"to": peers, "ports": ports(on...)})
		}
	}
	allow(f.Public, nil)
	allow(f.Granted, f.Ports)
	if f.Resolver.IsValid() {
		dns := object{"namespaceSelector": selector("kubernetes.io/metadata.name", "kube-system"), "podSelector": selector("k8s-app", "kube-dns")}
		rules = append(rules, object{"to": []object{dns}, "ports": ports(PortRange{53, 53})})
	}
	return object{"podSelector": selector(label, value), "policyTypes": []string{"Ingress", "Egress"}, "egress": rules}
}
