package policy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Reach is where an attempt may connect through the door.
type Reach struct {
	Public     bool `json:"public,omitempty"`
	Registries bool `json:"registries,omitempty"`
	// Hosts are the run's own wish, so they reach only what is public or granted.
	Hosts []string `json:"hosts,omitempty"`
	Grant *Egress  `json:"grant,omitempty"`
}

// Reach returns the reach of a run. Grant is nil if it has no egress grant, or has lost it.
func (s *Spec) Reach(grant *Egress) Reach {
	return Reach{Public: s.Network == NetworkPublic, Registries: s.Network == NetworkRegistries, Hosts: s.AllowHosts, Grant: grant}
}

// Empty reports whether r allows nothing.
func (r Reach) Empty() bool { return !r.Public && !r.Registries && len(r.Hosts) == 0 && r.Grant == nil }

// Quota returns the most bytes that the attempt may move, or zero.
func (r Reach) Quota() Size {
	if r.Grant == nil {
		return 0
	}
	return r.Grant.Quota
}

// Blocked is a host that an attempt was kept from.
type Blocked struct {
	Host  string `json:"host"`
	Count int    `json:"count"`
	// Fix is the flag or the command that allows it.
	Fix string `json:"fix,omitempty"`
	// Unreachable is true if the host is allowed, and the node could not connect to it. Fix then says why.
	Unreachable bool `json:"unreachable,omitempty"`
}

// MaxBlocked is the most hosts that are listed for an attempt.
const MaxBlocked = 32

const grantEgress = "cloopd egress grant NAME --project PROJECT"

// Destination is a host whose name a Reach allows. It may be looked up, and its addresses are still to be judged.
type Destination struct {
	// Host has one spelling. Addr is valid if it is an address.
	Host string
	Addr netip.Addr
	Port uint16
	// Registry is true of the built-in names, which neither a run nor its owner controls.
	Registry bool
	// vouched is true if an admin wrote this very name.
	vouched bool
	egress  Egress
}

// HostWords writes a host as --allow-host takes it.
func HostWords(host string, port uint16) string {
	if port == 80 || port == 443 {
		return host
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(int(port))
}

// Admit judges a host by its name alone. A denial is Forbidden, and its hint is the fix.
func (r Reach) Admit(host string, port uint16) (*Destination, error) {
	name, addr, ok := spellHost(host)
	if !ok || port == 0 {
		return nil, Refuse(Invalid, "%.80q and %d are not a host and a port", host, port)
	}
	d := &Destination{Host: name, Addr: addr, Port: port}
	web, granted := port == 80 || port == 443, false
	if r.Grant != nil {
		d.egress = *r.Grant
		granted, d.vouched = matchHost(r.Grant.Hosts, name, port, (&Filter{Ports: r.Grant.Ports}).onPort(port) && (web || len(r.Grant.Ports) > 0))
	}
	asked, _ := matchHost(r.Hosts, name, port, web)
	d.Registry = web && slices.Contains(registryHosts[:], name)
	d.egress.Public = d.egress.Public || r.Public || granted || asked || d.Registry && r.Registries
	var err error
	switch {
	case addr.IsValid():
		err = d.Judge(addr, Surroundings{})
	case d.egress.Public:
	case d.Registry:
		err = Refuse(Forbidden, "%s is a package registry, and this run has not asked for those", name).Hint("--network registries")
		if r.Grant != nil { // --network is taken
			err = AsRefusal(err).Hint("--allow-host %s", name)
		}
	case d.internal():
		err = d.deny("is a name of the local network, and no grant has it")
	default:
		err = Refuse(Forbidden, "%s is not among the hosts that this run may reach", d).Hint("--allow-host %s", d)
	}
	return d, err
}

func (d *Destination) String() string { return HostWords(d.Host, d.Port) }

// Judge refuses an address that the host may not be reached at.
func (d *Destination) Judge(addr netip.Addr, around Surroundings) error {
	addr = addr.Unmap().WithZone("")
	near := d.egress
	near.Ranges = slices.DeleteFunc(slices.Clone(near.Ranges), func(r netip.Prefix) bool { return !r.Contains(addr) })
	if kind := blockOf(addr).kind; d.vouched && !strings.HasSuffix(kind, "cloud metadata") && !strings.HasSuffix(kind, "link-local") {
		near.Ranges, near.Ports = []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}, nil
	}
	filter := near.Compile()
	filter.Resolver = netip.AddrPort{} // it is for packets
	verdict := filter.Evaluate(netip.AddrPortFrom(addr, d.Port), around)
	switch {
	case verdict.Allowed || filter.grantsLoopback(addr, d.Port):
		return nil
	case addr.IsLoopback():
		verdict.Reason = addr.String() + " is loopback, and not granted"
	case blockOf(addr).stays || slices.Contains(around.Boxes, addr):
		return Refuse(Forbidden, "%s is blocked: %s", d, verdict.Reason)
	case !near.Public && publicInternet().Contains(addr):
		return Refuse(Forbidden, "%s is blocked: %s", d, verdict.Reason).Hint("--allow-host %s", d)
	}
	denial := d.deny("is blocked: " + verdict.Reason)
	if d.Addr.IsValid() || d.vouched {
		denial = denial.Hint("%s --to %s --port %d", grantEgress, addr, d.Port)
	}
	return denial
}

// JudgeUnresolved refuses a name that the node could not look up, and that an upstream proxy would find on its own network.
func (d *Destination) JudgeUnresolved() error {
	if d.internal() && !d.vouched {
		return d.deny("is a name of the local network, and no grant has it")
	}
	return nil
}

func (d *Destination) internal() bool {
	at := strings.LastIndexByte(d.Host, '.')
	return at < 0 || slices.Contains([]string{"localhost", "local", "localdomain", "internal", "intranet", "lan", "home", "corp", "arpa", "svc"}, d.Host[at+1:])
}

func (d *Destination) deny(why string) *Refusal {
	return Refuse(Forbidden, "%s %s", d, why).Hint("%s --host %s", grantEgress, d)
}
