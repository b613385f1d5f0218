package policy

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// rendered is a NetworkPolicy's spec, read as a network plugin would.
type rendered struct {
	PodSelector struct{ MatchLabels map[string]string }
	PolicyTypes []string
	Ingress     []any
	Egress      []struct {
		To    []struct{ IPBlock struct{ CIDR netip.Prefix } }
		Ports []struct {
			Protocol      string
			Port, EndPort uint16
		}
	}
}

func (r *rendered) allows(protocol string, to netip.AddrPort) bool {
	for _, rule := range r.Egress {
		peer, port := len(rule.To) == 0, len(rule.Ports) == 0
		for _, p := range rule.To {
			peer = peer || p.IPBlock.CIDR.Contains(to.Addr())
		}
		for _, p := range rule.Ports {
			port = port || p.Protocol == protocol && p.Port <= to.Port() && to.Port() <= p.EndPort
		}
		if peer && port {
			return true
		}
	}
	return false
}

func TestNetworkPolicyAllowsWhatTheFilterDoes(t *testing.T) {
	address := rapid.Custom(func(t *rapid.T) netip.Addr {
		size := oneOf(t, "size", 4, 16)
		a, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bytes"))
		return a.Unmap()
	})
	rapid.Check(t, func(t *rapid.T) {
		e := Egress{Public: rapid.Bool().Draw(t, "public")}
		targets, ports := rapid.SliceOfN(address, 8, 8).Draw(t, "targets"), []uint16{1, 53, 65535}
		for _, a := range rapid.SliceOfN(address, 0, 4).Draw(t, "ranges") {
			e.Ranges = append(e.Ranges, netip.PrefixFrom(a, rapid.IntRange(0, a.BitLen()).Draw(t, "bits")).Masked())
		}
		for _, from := range rapid.SliceOfN(rapid.Uint16Range(2, 65000), 0, 2).Draw(t, "ports") {
			e.Ports = append(e.Ports, PortRange{from, from + rapid.Uint16Range(0, 9).Draw(t, "span")})
			ports = append(ports, from-1, from, e.Ports[len(e.Ports)-1].To, e.Ports[len(e.Ports)-1].To+1)
		}
		f := e.Compile()
		var r rendered
		data, _ := json.Marshal(f.NetworkPolicy("box", "one"))
		if err := json.Unmarshal(data, &r); err != nil || r.PodSelector.MatchLabels["box"] != "one" || len(r.PolicyTypes) != 2 || r.Ingress != nil {
			t.Fatalf("%v: %s", err, data)
		}
		edges := slices.Concat(f.Granted.Ranges(), f.Public.Ranges())
		for i := 0; i < 8 && len(edges) > 0; i++ {
			edge := oneOf(t, "edge", edges...)
			targets = append(targets, edge.From(), edge.From().Prev(), edge.To(), edge.To().Next())
		}
		for _, a := range slices.DeleteFunc(targets, func(a netip.Addr) bool { return !a.IsValid() || a.Is4In6() || a == f.Resolver.Addr() }) {
			for protocol, ports := range map[string][]uint16{"TCP": ports, "UDP": ports[:2], "ICMP": {0}} {
				for _, port := range ports {
					to := netip.AddrPortFrom(a, port)
					if got, want := r.allows(protocol, to), f.Evaluate(to, Surroundings{}); got != want.Allowed {
						t.Fatalf("%s to %v: the policy says %v, and the filter %+v", protocol, to, got, want)
					}
				}
			}
		}
	})
}

func TestStandings(t *testing.T) {
	now := time.Unix(1e9, 0)
	old, fresh := now.Add(-ProbeLife-time.Second), now.Add(-ProbeLife)
	for probe, byWord := range map[NetworkProbe][3]Standing{
		{}:                                       {Unproven, Asserted, Denied},
		{At: fresh, Enforced: true}:              {Proven, Proven, Denied},
		{At: fresh}:                              {Refuted, Refuted, Denied},
		{At: old, Enforced: true}:                {Unproven, Asserted, Denied},
		{At: old}:                                {Unproven, Asserted, Denied},
		{At: now.Add(time.Hour), Enforced: true}: {Unproven, Asserted, Denied},
	} {
		for i, word := range []Standing{"", Asserted, Denied} {
			if got := (&Kubernetes{NetworkPolicy: word}).Standing(probe, now); got != byWord[i] {
				t.Errorf("%+v and the word %q: got %s, want %s", probe, word, got, byWord[i])
			}
		}
	}
}

func FuzzParseToleration(f *testing.F) {
	f.Add("dedicated=ci:NoSchedule")
	f.Add("nvidia.com/gpu")
	f.Add(":NoExecute")
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := ParseToleration(text); err == nil && (got.Key == "" || got.Operator == "Exists" && got.Value != "") {
			t.Errorf("%q gave %+v, which tolerates everything or is invalid", text, got)
		}
	})
}

func TestScaling(t *testing.T) {
	for want, s := range map[string]Scaling{
		`["" "" ""] [] 0`:    {Most: 3, Waiting: map[string]int{"p": 5}},
		`[""] [] 0`:          {Most: 9, Spare: 1, Waiting: map[string]int{"p": 1}, Free: []FreeRunner{{"a", ""}}, Taken: 2},
		`["p" "q" "p"] [] 0`: {Most: 3, Spare: 1, PerProject: true, Waiting: map[string]int{"p": 5, "q": 1}},
		`[] ["b"] 0`:         {Most: 3, Spare: 1, Free: []FreeRunner{{"a", ""}, {"b", ""}}},
		`[] ["a" "b"] 1`:     {Most: 2, PerProject: true, Waiting: map[string]int{"q": 1}, Free: []FreeRunner{{"a", "p"}, {"b", "p"}}},
		`[] ["a"] 1`:         {Most: 1, Spare: 1, Waiting: map[string]int{"p": 2}, Free: []FreeRunner{{"a", ""}}, Taken: 3},
	} {
		if start, surplus, urgent := s.Decide(); fmt.Sprintf("%q %q %d", start, surplus, urgent) != want {
			t.Errorf("%+v: got %q %q %d, want %s", s, start, surplus, urgent, want)
		}
	}
}
