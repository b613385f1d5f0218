package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func TestReach(t *testing.T) {
	ranges := func(list ...string) (all []netip.Prefix) {
		for _, r := range list {
			all = append(all, netip.MustParsePrefix(r))
		}
		return all
	}
	around := Surroundings{Node: []netip.Addr{netip.MustParseAddr("44.0.0.1")}, Boxes: []netip.Addr{netip.MustParseAddr("198.19.0.2")}}
	public, asked := Reach{Public: true}, Reach{Hosts: []string{"Example.com", "*.example.org", "git.example.com:22", "44.1.1.2"}}
	named := Reach{Grant: &Egress{Hosts: []string{"db.corp:5432", "*.lab.corp", "wiki.corp"}}}
	lab := Reach{Hosts: []string{"db.corp:5432"}, Grant: &Egress{Ranges: ranges("10.1.0.0/16", "127.0.0.1/32"), Ports: []PortRange{{5432, 5432}}}}
	// Without an address, the host must be denied before a lookup. Fix is empty where it is allowed.
	for _, c := range []struct {
		reach     Reach
		host      string
		port      uint16
		addr, fix string
	}{
		{Reach{}, "example.com", 443, "", "--allow-host example.com"},
		{Reach{}, "pypi.org", 443, "", "--network registries"},
		{Reach{Registries: true}, "PyPI.org.", 443, "44.1.1.1", ""},
		{Reach{Registries: true}, "pypi.org", 22, "", "--allow-host pypi.org:22"},
		{Reach{Registries: true}, "pypi.org.example.com", 443, "", "--allow-host pypi.org.example.com"},
		{asked, "example.com", 80, "44.1.1.1", ""},
		{asked, "a.b.example.org", 443, "2a00:1::1", ""},
		{asked, "git.example.com", 22, "44.1.1.1", ""},
		{asked, "44.1.1.2", 443, "44.1.1.2", ""},
		{asked, "44.1.1.1", 443, "", "--allow-host 44.1.1.1"},
		{asked, "example.org", 443, "", "--allow-host example.org"},
		{asked, "badexample.org", 443, "", "--allow-host badexample.org"},
		{asked, "git.example.com", 443, "", "--allow-host git.example.com"},
		{asked, "example.com", 443, "::ffff:10.0.0.1", "--host example.com"},
		{public, "example.com", 22, "44.1.1.1", ""},
		{public, "example.com", 443, "44.0.0.1", "--host example.com"},
		{public, "example.com", 443, "127.0.0.1", "--host example.com"},
		{public, "example.com", 443, "64:ff9b::a00:1", "--host example.com"},
		{public, "198.19.255.53", 53, "", "--to 198.19.255.53 --port 53"},
		{public, "::ffff:127.0.0.1", 80, "", "--to 127.0.0.1 --port 80"},
		{named, "db.corp", 5432, "10.0.0.1", ""},
		{named, "wiki.corp", 443, "127.0.0.1", ""},
		{named, "wiki.corp", 22, "", "--host wiki.corp:22"},
		{named, "wiki.corp", 80, "169.254.169.254", "--to 169.254.169.254 --port 80"},
		{named, "wiki.corp", 80, "169.254.170.2", "--to 169.254.170.2 --port 80"},
		{named, "wiki.corp", 80, "64:ff9b::a9fe:a9fe", "--to 64:ff9b::a9fe:a9fe --port 80"},
		{named, "wiki.corp", 80, "198.19.0.2", "none"},
		{named, "wiki.corp", 80, "0.0.0.0", "none"},
		{named, "a.lab.corp", 443, "10.0.0.1", "--host a.lab.corp"},
		{lab, "db.corp", 5432, "10.1.2.3", ""},
		{lab, "127.0.0.1", 5432, "127.0.0.1", ""},
		{lab, "127.0.0.1", 22, "", "--to 127.0.0.1 --port 22"},
		{lab, "10.1.2.3", 22, "", "--to 10.1.2.3 --port 22"},
		{lab, "other.example.com", 5432, "", "--allow-host other.example.com:5432"},
		{Reach{Grant: &Egress{Ranges: ranges("0.0.0.0/0")}}, "127.0.0.1", 80, "", "--to 127.0.0.1 --port 80"},
	} {
		to, err := c.reach.Admit(c.host, c.port)
		if err == nil && c.addr != "" {
			err = to.Judge(netip.MustParseAddr(c.addr), around)
		} else if c.addr != "" {
			t.Errorf("%s was not looked up: %v", c.host, err)
		}
		if (err == nil) != (c.fix == "") || err != nil && (!Refused(err, Forbidden) || !strings.HasSuffix("none"+AsRefusal(err).Try, c.fix)) {
			t.Errorf("%s:%d at %s: %#v, want the fix %q", c.host, c.port, c.addr, err, c.fix)
		}
	}
}

func TestHostsAreVetted(t *testing.T) {
	if err := CheckHosts([]string{"a", "*.a.b:8443", "a_b.c.", "44.1.1.1:22", "[2a00:1::1]:443", "2a00:1::1"}); err != nil {
		t.Error(err)
	}
	for _, host := range []string{"", "*", "*.", "a.*.b", "https://a.b", "a.b/c", "a.b:0", "a.b:65536", "a.b:", "a..b", "127.1", "0x7f000001", "2130706433",
		"\u212a.com", "a b", "*.44.1.1.1", "fe80::1%eth0", "10.0.0.1", "[::1]:80", "[a.b]"} {
		if CheckHosts([]string{host}) == nil {
			t.Errorf("%q passed", host)
		}
	}
}

func TestTheFirewallGetsOnlyWhatItCanEnforce(t *testing.T) {
	lab, loop := netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("127.0.0.1/32")
	for _, c := range []struct {
		grant Egress
		want  string
	}{
		{Egress{Ranges: []netip.Prefix{lab, loop}, Hosts: []string{"a.b"}}, "10.1.0.0/16"},
		{Egress{Hosts: []string{"a.b"}, Ports: []PortRange{{1, 1}}, Public: true}, "the public Internet"},
		{Egress{Ranges: []netip.Prefix{loop}, Hosts: []string{"a.b"}}, ""},
		{Egress{Ranges: []netip.Prefix{lab}, Quota: MiB}, ""},
		{Egress{Public: true, Quota: MiB}, ""},
	} {
		if part := c.grant.Packets(); c.grant.Check() != nil || (part == nil) != (c.want == "") || part != nil && part.Words() != c.want {
			t.Errorf("%s: %v, %+v", c.grant.Words(), c.grant.Check(), part)
		}
	}
}

func FuzzHosts(f *testing.F) {
	f.Add("*.example.com:443", "a.example.com", uint16(443))
	f.Add("[2a00::1]", "2a00::1", uint16(80))
	f.Fuzz(func(t *testing.T, pattern, host string, port uint16) {
		to, err := Reach{Hosts: []string{pattern}}.Admit(host, port)
		if err == nil && (Printable(to.Host) != to.Host || strings.ContainsAny(to.Host, " /@%") || CheckHosts([]string{to.String()}) != nil) {
			t.Fatalf("%q allows %q", pattern, to)
		}
	})
}
