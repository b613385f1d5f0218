package policy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// MaxHosts bounds the hosts of a run, and those of a grant.
const MaxHosts = 256

// registryHosts are where the usual package managers download from. A host that anyone can serve
// from or upload to without an account, such as a storage bucket, is left out.
var registryHosts = [...]string{
	"proxy.golang.org", "sum.golang.org",
	"registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com", "jsr.io", "npm.jsr.io",
	"pypi.org", "files.pythonhosted.org", "conda.anaconda.org", "repo.anaconda.com",
	"crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org",
	"repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org",
	"rubygems.org", "index.rubygems.org", "api.nuget.org", "globalcdn.nuget.org", "repo.packagist.org",
	"repo.hex.pm", "builds.hex.pm", "pub.dev", "hackage.haskell.org", "cloud.r-project.org",
	"deb.debian.org", "security.debian.org", "archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com", "dl-cdn.alpinelinux.org",
}

// hostPattern is NAME, *.NAME or an address, with a port unless that is zero.
type hostPattern struct {
	// name is spelled in one way only, also where it is an address.
	name  string
	addr  netip.Addr
	below bool
	port  uint16
}

func parseHostPattern(text string) (p hostPattern, err error) {
	host := text
	if i := strings.LastIndexByte(text, ':'); i >= 0 && (strings.Count(text, ":") == 1 || strings.HasSuffix(text[:i], "]")) {
		port, bad := strconv.ParseUint(text[i+1:], 10, 16)
		if bad == nil && port > 0 {
			host, p.port = text[:i], uint16(port)
		}
	}
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") && strings.Contains(host, ":") {
		host = host[1 : len(host)-1]
	}
	host, p.below = strings.CutPrefix(host, "*.")
	var ok bool
	if p.name, p.addr, ok = spellHost(host); !ok || p.below && p.addr.IsValid() {
		return p, Refuse(Invalid, "%.80q is not a host such as example.com, *.example.com or example.com:8443", text)
	}
	return p, nil
}

// spellHost returns the one spelling of a name or an address. It refuses the likes of 127.1 and 0x7f000001,
// which some resolvers take for addresses.
func spellHost(host string) (name string, addr netip.Addr, ok bool) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().String(), addr.Unmap(), addr.Zone() == ""
	}
	host = strings.TrimSuffix(host, ".")
	if len(host) > MaxLabelLen || !spelledWith(host, ".-_") {
		return "", addr, false
	}
	labels := strings.Split(host, ".")
	malformed := slices.ContainsFunc(labels, func(label string) bool { return label == "" || len(label) > MaxNameLen })
	last := strings.ToLower(labels[len(labels)-1])
	return strings.ToLower(host), addr, !malformed && strings.Trim(last, "0123456789") != "" && !strings.HasPrefix(last, "0x")
}

// matches reports whether the pattern covers a host. Usual is whether the port is one that a pattern without a port takes.
func (p hostPattern) matches(name string, port uint16, usual bool) bool {
	named := !p.below && name == p.name || p.below && strings.HasSuffix(name, "."+p.name)
	return named && (p.port == port || p.port == 0 && usual)
}

// matchHost reports whether any pattern covers a host, and whether one does without a star.
func matchHost(patterns []string, name string, port uint16, usual bool) (matched, exactly bool) {
	for _, text := range patterns {
		if p, err := parseHostPattern(text); err == nil && p.matches(name, port, usual) {
			matched, exactly = true, exactly || !p.below
		}
	}
	return matched, exactly
}

func checkPatterns(hosts []string) error {
	if len(hosts) > MaxHosts {
		return Refuse(TooLarge, "%d hosts are more than the limit of %d", len(hosts), MaxHosts)
	}
	for _, host := range hosts {
		if _, err := parseHostPattern(host); err != nil {
			return err
		}
	}
	return nil
}

// CheckHosts vets the hosts that a run asks for.
func CheckHosts(hosts []string) error {
	if err := checkPatterns(hosts); err != nil {
		return err
	}
	for _, host := range hosts {
		if p, _ := parseHostPattern(host); p.addr.IsValid() && !publicInternet().Contains(p.addr) {
			return Refuse(Forbidden, "%s is not public (%s), so only a grant can allow it", p.addr, blockOf(p.addr).kind).Hint("%s --to %s", grantEgress, p.addr)
		}
	}
	return nil
}
