//go:build !arm

package network

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

func table(name string) *nftables.Table {
	return &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
}

// add queues the whole table on c.
func (r *Ruleset) add(c *nftables.Conn) error {
	t := c.CreateTable(table(r.Table))
	for _, s := range r.sets {
		encoded := &nftables.Set{Table: t, Name: s.name, KeyType: keyType(s.key), Interval: s.spans != nil}
		if s.key == keyLink {
			encoded.KeyByteOrder = binaryutil.NativeEndian // or nft lists the names as empty
		}
		if err := c.AddSet(encoded, s.elements()); err != nil {
			return err
		}
	}
	hooks := map[string]*nftables.ChainHook{
		"prerouting": nftables.ChainHookPrerouting, "input": nftables.ChainHookInput, "forward": nftables.ChainHookForward,
		"output": nftables.ChainHookOutput, "postrouting": nftables.ChainHookPostrouting,
	}
	for _, ch := range r.chains {
		encoded := &nftables.Chain{Table: t, Name: ch.name}
		if ch.hook != "" {
			encoded.Type, encoded.Hooknum, encoded.Priority = nftables.ChainType(ch.kind), hooks[ch.hook], new(nftables.ChainPriority(ch.priority))
		}
		c.AddChain(encoded)
		for _, rule := range ch.rules {
			var exprs []expr.Any
			for _, term := range rule {
				exprs = append(exprs, term.encode()...)
			}
			c.AddRule(&nftables.Rule{Table: t, Chain: encoded, Exprs: exprs})
		}
	}
	return nil
}

func keyType(key string) nftables.SetDatatype {
	switch key {
	case keyLink:
		return nftables.TypeIFName
	case keyIPv4:
		return nftables.TypeIPAddr
	case keyIPv6:
		return nftables.TypeIP6Addr
	case keyPort:
		return nftables.TypeInetService
	case keySource4:
		return nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeIPAddr)
	case keySource6:
		return nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeIP6Addr)
	}
	panic("no encoding for the key " + key)
}

// elements returns the kernel's half-open intervals. One that reaches the greatest key has no end.
func (s *set) elements() (elements []nftables.SetElement) {
	for _, each := range s.spans {
		elements = append(elements, nftables.SetElement{Key: each.from})
		past := bytes.Clone(each.to)
		for i := range slices.Backward(past) {
			if past[i]++; past[i] != 0 {
				elements = append(elements, nftables.SetElement{Key: past, IntervalEnd: true})
				break
			}
		}
	}
	return elements
}

// encode returns what nft would make of the term.
func (t term) encode() []expr.Any {
	const first, second = 1, 2 // registers, each as long as an interface's name
	name, _ := t.operand.(string)
	port, _ := t.operand.(uint16)
	meta := func(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: first} }
	equals := func(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: first, Data: data} }
	differs := func(n uint32) expr.Any {
		return &expr.Cmp{Op: expr.CmpOpNeq, Register: first, Data: binary.NativeEndian.AppendUint32(nil, n)}
	}
	ip := func(register, offset, length uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: length}
	}
	transport := func(offset, length uint32) expr.Any {
		return &expr.Payload{DestRegister: first, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
	}
	flag := func(key expr.CtKey, bit uint32) []expr.Any {
		mask := &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, bit), Xor: make([]byte, 4)}
		return []expr.Any{&expr.Ct{Key: key, Register: first}, mask, differs(0)}
	}
	version, inSet := meta(expr.MetaKeyNFPROTO), &expr.Lookup{SourceRegister: first, SetName: name, Invert: t.phrase == notFromSet}

	switch t.phrase {
	case fromSet, notFromSet:
		return []expr.Any{meta(expr.MetaKeyIIFNAME), inSet}
	case toSet:
		return []expr.Any{meta(expr.MetaKeyOIFNAME), inSet}
	case toPrefix:
		return []expr.Any{meta(expr.MetaKeyOIFNAME), equals([]byte(name)...)}
	case source4InSet:
		return []expr.Any{version, equals(unix.NFPROTO_IPV4), meta(expr.MetaKeyIIFNAME), ip(second, 12, 4), inSet}
	case source6InSet:
		return []expr.Any{version, equals(unix.NFPROTO_IPV6), meta(expr.MetaKeyIIFNAME), ip(second, 8, 16), inSet}
	case address4InSet:
		return []expr.Any{version, equals(unix.NFPROTO_IPV4), ip(first, 16, 4), inSet}
	case address6InSet:
		return []expr.Any{version, equals(unix.NFPROTO_IPV6), ip(first, 24, 16), inSet}
	case address4Is:
		return []expr.Any{version, equals(unix.NFPROTO_IPV4), ip(first, 16, 4), equals(t.operand.(netip.Addr).AsSlice()...)}
	case protocolIs:
		return []expr.Any{meta(expr.MetaKeyL4PROTO), equals(map[string]byte{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP}[name])}
	case portInSet:
		return []expr.Any{transport(2, 2), inSet}
	case portIs:
		return []expr.Any{transport(2, 2), equals(portBytes(port)...)}
	case icmp6TypeIs:
		return []expr.Any{version, equals(unix.NFPROTO_IPV6), meta(expr.MetaKeyL4PROTO), equals(unix.IPPROTO_ICMPV6), transport(0, 1), equals(t.operand.(uint8))}
	case isReply:
		return []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: first}, equals(1)}
	case isInvalid:
		return flag(expr.CtKeySTATE, expr.CtStateBitINVALID)
	case isRedirected:
		const destinationNAT = 1 << 5
		return flag(expr.CtKeySTATUS, destinationNAT)
	case isNotLocal:
		return []expr.Any{&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true}, differs(unix.RTN_LOCAL)}
	case accept:
		return []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	case drop:
		return []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
	case goTo:
		return []expr.Any{&expr.Verdict{Kind: expr.VerdictGoto, Chain: name}}
	case rejectTCP:
		return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	case rejectOthers:
		return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}}
	case masquerade:
		return []expr.Any{&expr.Masq{}}
	case redirectTo:
		return []expr.Any{&expr.Immediate{Register: first, Data: portBytes(port)}, &expr.Redir{RegisterProtoMin: first, Flags: unix.NF_NAT_RANGE_PROTO_SPECIFIED}}
	}
	panic("no encoding for the phrase " + t.phrase)
}
