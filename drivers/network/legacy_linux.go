//go:build !arm

package network

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// legacy is one IP version of the iptables that predates nftables, and that nftables cannot see.
type legacy struct {
	program, names string
	family, level  int
	// addresses is the size of the addresses and masks that an entry begins with, and selector that of all its fixed matches.
	addresses, selector int
}

var legacies = [...]legacy{
	{"iptables-legacy", "ip_tables_names", unix.AF_INET, unix.SOL_IP, 16, 84},
	{"ip6tables-legacy", "ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 64, 136},
}

// extensionHeader is the size of the length, name and revision that a match or a target begins with.
const extensionHeader = 32

func legacyNeighbours(ipv6 bool) (neighbours []neighbour) {
	for _, l := range legacies {
		if l.family == unix.AF_INET6 && !ipv6 {
			continue
		}
		hooks, entries := l.read()
		for hook, chain := range []string{unix.NF_INET_LOCAL_IN: "INPUT", unix.NF_INET_FORWARD: "FORWARD"} {
			if forward := hook == unix.NF_INET_FORWARD; entries != nil && chain != "" && (forward || l.family == unix.AF_INET) {
				neighbours = append(neighbours, neighbour{
					name: l.program + " " + chain, start: strconv.Itoa(int(hooks[hook])), forward: forward, allow: iptablesFix(l.program, chain),
					steps: func(offset string) []step { at, _ := strconv.Atoi(offset); return l.steps(entries, at) },
				})
			}
		}
	}
	return neighbours
}

// read returns the filter table and where each hook enters it, or nil. Asking for a table that is not in use would make it.
func (l legacy) read() (hooks [unix.NF_INET_NUMHOOKS]uint32, entries []byte) {
	const getInfo, getEntries, filter = 64, 65, "filter"
	if names, _ := os.ReadFile("/proc/thread-self/net/" + l.names); !slices.Contains(strings.Fields(string(names)), filter) {
		return hooks, nil
	}
	fd, err := unix.Socket(l.family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return hooks, nil
	}
	defer unix.Close(fd)
	get := func(option uintptr, into unsafe.Pointer, size uint32) bool {
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(l.level), option, uintptr(into), uintptr(unsafe.Pointer(&size)), 0)
		return errno == 0
	}
	var info struct {
		name            [32]byte
		_               uint32
		hooks, policies [unix.NF_INET_NUMHOOKS]uint32
		_, size         uint32
	}
	copy(info.name[:], filter)
	if !get(getInfo, unsafe.Pointer(&info), uint32(unsafe.Sizeof(info))) {
		return hooks, nil
	}
	const header = 40 // the name, the size and padding
	buffer := make([]byte, header+info.size)
	binary.NativeEndian.PutUint32(buffer[copy(buffer, info.name[:]):], info.size)
	if !get(getEntries, unsafe.Pointer(&buffer[0]), uint32(len(buffer))) {
		return hooks, nil
	}
	return info.hooks, buffer[header:]
}

// steps reads the chain at an offset, up to its policy or its return. A chain's name is its offset.
func (l legacy) steps(entries []byte, at int) (steps []step) {
	matches := (l.selector+12+7)&^7 + 16 // past the offsets and the counters
	for at >= 0 && at <= len(entries)-matches {
		entry := entries[at:]
		target, size := int(binary.NativeEndian.Uint16(entry[l.selector+4:])), int(binary.NativeEndian.Uint16(entry[l.selector+6:]))
		if target < matches || size < target+extensionHeader+4 || size > len(entry) {
			break
		}
		s := legacyStep(l.selects(entry), entry[matches:target], entry[target:size])
		if steps, at = append(steps, s), at+size; s.holds == outward|reply && s.Kind != expr.VerdictJump && s.Kind != expr.VerdictContinue {
			break
		}
	}
	return steps
}

// selects returns the packets that an entry's fixed matches are sure to hold for.
func (l legacy) selects(entry []byte) direction {
	const names = 4 * unix.IFNAMSIZ // in, out, and the mask of each
	isZero := func(b []byte) bool { return len(bytes.Trim(b, "\x00")) == 0 }
	if !isZero(entry[:l.addresses]) || !isZero(entry[l.addresses+names:l.selector]) {
		return 0
	}
	holds := outward | reply
	for i, packet := range []direction{outward, reply} {
		name := entry[l.addresses+i*unix.IFNAMSIZ:]
		if compared := len(bytes.TrimRight(name[2*unix.IFNAMSIZ:3*unix.IFNAMSIZ], "\x00")); compared > 0 {
			if holds &= packet; !coversBoxes(name[:compared]) {
				return 0
			}
		}
	}
	return holds
}

func legacyStep(holds direction, matches, target []byte) step {
	s, stateful := step{holds: holds, Verdict: expr.Verdict{Kind: expr.VerdictContinue}}, false
	nameOf := func(extension []byte) string { return unix.ByteSliceToString(extension[2 : extensionHeader-1]) }
	for len(matches) >= extensionHeader {
		s.holds, stateful = s.holds&extensionHolds(nameOf(matches)), stateful || nameOf(matches) != "comment"
		matches = matches[min(max(int(binary.NativeEndian.Uint16(matches)), extensionHeader), len(matches)):]
	}
	const drops, accepts, returns = -1, -2, -5
	verdict := int32(binary.NativeEndian.Uint32(target[extensionHeader:]))
	switch name := nameOf(target); {
	case name == "REJECT", name == "" && verdict == drops:
		s.Kind = expr.VerdictDrop
	case name != "":
	case verdict == accepts:
		s.Kind = expr.VerdictAccept
	case verdict == returns:
		s.Kind = expr.VerdictReturn
	case verdict >= 0:
		s.Verdict = expr.Verdict{Kind: expr.VerdictJump, Chain: strconv.Itoa(int(verdict))}
	}
	return s.given(stateful)
}
