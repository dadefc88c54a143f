package localip

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	priorityRule      = 10
	priorityException = 20
	// priorityRequest is above the flows for replies, as one port's request may come from another that has a local IP.
	priorityRequest = 30

	arpRequest, arpReply   = 1, 2
	echoRequest, echoReply = 8, 0
	etherTypeIPv4          = 0x0800

	// firstZone is above the conntrack zones of the firewall, which are local VLANs.
	firstZone = 4096
	// maxLearned bounds a port's connections under static NAT.
	maxLearned = 65536
)

// pipeline is the extension's place on the integration bridge.
type pipeline struct {
	egress, ingress extensions.Hook
	// register holds, between the two stages, the local address that a request was for.
	register int
	static   bool
	// table holds static NAT's replies, or else the check of what comes back from conntrack.
	table flow.Table
}

func at(h extensions.Hook, priority uint16, m flow.Match, actions ...flow.Action) flow.Flow {
	return flow.Flow{Table: h.Table, Priority: priority, Match: m, Actions: actions}
}

func with(m flow.Match, more ...flow.Condition) flow.Match { return slices.Concat(m, more) }

func number(addr netip.Addr) uint32 { return binary.BigEndian.Uint32(addr.AsSlice()) }

// flows returns all that one association needs. Those of one port may have flows in common.
func (l pipeline) flows(p extensions.Port, ip resource.LocalIP) []flow.Flow {
	toLocal := flow.Match{p.InNetwork(), flow.IPv4(), flow.IPDst(ip.Addr)}
	flows := append(l.arpFlows(p, ip),
		// Whatever MAC address the sender has cached, so that no ARP packet can divert it.
		at(l.egress, priorityRule, toLocal,
			flow.SetReg(l.register, number(ip.Addr)), flow.SetEthDst(p.MAC), flow.SetIPDst(ip.FixedIP), l.egress.Next()),
		// The port itself reaches the address's own port, as a cache does its origin.
		at(l.egress, priorityException, with(toLocal, p.From()), l.egress.Next()))

	request := with(p.To(), flow.IPv4(), flow.Reg(l.register, number(ip.Addr)))
	reply := flow.Match{p.From(), flow.IPv4(), flow.IPSrc(ip.FixedIP)}
	if l.static {
		return append(flows, l.staticFlows(ip, request, reply)...)
	}
	// Conntrack has to see the request as it was sent, and then translates it once more.
	record := flow.CT{Commit: true, Zone: zone(p, ip), Table: l.table, Exec: flow.Actions{flow.NAT{Dst: true, Addr: ip.FixedIP}}}
	// The userspace datapath adds the fragments that it has held, of any network, to whatever comes out of conntrack.
	expect := flow.SetReg(l.register, uint32(zone(p, ip)))
	back := flow.Match{flow.Reg(l.register, uint32(zone(p, ip))), flow.CTState(flow.StateTracked, 0), flow.CTZone(zone(p, ip))}
	return append(flows,
		at(l.ingress, priorityRequest, request, flow.SetIPDst(ip.Addr), flow.CTClear{}, expect, record),
		at(l.ingress, priorityRule, reply, flow.CTClear{}, expect, flow.CT{Zone: zone(p, ip), Table: l.table, Exec: flow.Actions{flow.NAT{}}}),
		flow.Flow{Table: l.table, Priority: priorityRule, Match: back, Actions: flow.Actions{l.ingress.Next()}})
}

// zone depends on where an association leads, so that when it moves, no old entry holds a client to the old place.
func zone(p extensions.Port, ip resource.LocalIP) uint16 {
	return uint16(firstZone + crc32.ChecksumIEEE([]byte(p.ID+" "+ip.FixedIP.String()))%(math.MaxUint16-firstZone))
}

func (l pipeline) arpFlows(p extensions.Port, ip resource.LocalIP) []flow.Flow {
	move := func(src, dst flow.Field) flow.Action { return flow.Move{Src: src.All(), Dst: dst.All()} }
	question := flow.Match{p.InNetwork(), flow.ARP(), flow.ARPOp(arpRequest), flow.ARPTPA(ip.Addr)}
	// Only frames from other hosts have a tag.
	claim := flow.Match{flow.VLANID(p.LocalVLAN), flow.ARP(), flow.ARPSPA(ip.Addr)}
	return []flow.Flow{
		at(l.egress, priorityRule, question,
			move(flow.FieldEthSrc, flow.FieldEthDst), flow.SetEthSrc(p.MAC), flow.SetField{Field: flow.FieldARPOp, Value: flow.Uint(arpReply)},
			move(flow.FieldARPSHA, flow.FieldARPTHA), flow.SetField{Field: flow.FieldARPSHA, Value: flow.MACValue(p.MAC)},
			move(flow.FieldARPSPA, flow.FieldARPTPA), flow.SetField{Field: flow.FieldARPSPA, Value: flow.AddrValue(ip.Addr)},
			flow.Output{Port: flow.PortIn}),
		at(l.egress, priorityException, with(question, p.From()), l.egress.Next()),
		// If the address's own port is here, an answer to its probe or announcement would look like a duplicate.
		at(l.egress, priorityException, with(question, flow.ARPSPA(ip.Addr)), l.egress.Next()),
		at(l.egress, priorityException, with(question, flow.ARPSPA(netip.IPv4Unspecified())), l.egress.Next()),

		at(l.ingress, priorityRule, claim),
		// As unicast, since every guest that hears a request updates its cache.
		at(l.ingress, priorityException, with(claim, flow.ARPTPA(ip.FixedIP)), flow.SetEthDst(p.MAC), l.ingress.Next()),
	}
}

// staticFlows has each request teach the switch a flow that translates its replies.
func (l pipeline) staticFlows(ip resource.LocalIP, request, reply flow.Match) []flow.Flow {
	is := func(f flow.Field, n uint64) flow.LearnSpec { return flow.LearnSpec{Dst: f.All(), Value: flow.Uint(n)} }
	from := func(f, src flow.Field) flow.LearnSpec { return flow.LearnSpec{Dst: f.All(), Src: src.All()} }
	scratch := flow.RegField(l.register)

	var flows []flow.Flow
	for _, protocol := range []struct {
		number   uint8
		src, dst flow.Field
		// idle is in seconds, and longer than the datapath caches a flow.
		idle, afterFIN uint16
	}{
		{6, flow.FieldTCPSrc, flow.FieldTCPDst, 3600, 60},
		{17, flow.FieldUDPSrc, flow.FieldUDPDst, 120, 0},
		{number: 1, idle: 15},
	} {
		request, reply := with(request, flow.IPProto(protocol.number)), with(reply, flow.IPProto(protocol.number))
		specs := []flow.LearnSpec{
			is(flow.FieldEthType, etherTypeIPv4), is(flow.FieldIPProto, uint64(protocol.number)), from(flow.FieldEthSrc, flow.FieldEthDst),
			is(flow.FieldIPv4Src, uint64(number(ip.FixedIP))), from(flow.FieldIPv4Dst, flow.FieldIPv4Src),
			{Kind: flow.LearnLoad, Dst: flow.FieldIPv4Src.All(), Value: flow.AddrValue(ip.Addr)},
		}
		// Reading these fields makes each connection's datapath flow its own. A wider one, cached before the
		// request was learned from, would let the first replies out untranslated.
		read := flow.Actions{flow.Move{Src: flow.FieldIPv4Dst.All(), Dst: scratch.All()}}
		if protocol.src == 0 {
			request, reply = with(request, flow.ICMPType(echoRequest)), with(reply, flow.ICMPType(echoReply))
		} else {
			specs = append(specs, from(protocol.src, protocol.dst), from(protocol.dst, protocol.src))
			read = append(read, flow.Move{Src: protocol.src.All(), Dst: scratch.Bits(0, 15)}, flow.Move{Src: protocol.dst.All(), Dst: scratch.Bits(0, 15)})
		}
		learn := flow.Learn{
			Table: l.table, Priority: priorityRule, IdleTimeout: protocol.idle, FinIdleTimeout: protocol.afterFIN,
			DeleteLearned: true, Limit: maxLearned, Specs: specs,
		}
		flows = append(flows,
			at(l.ingress, priorityRequest, request, learn, l.ingress.Next()),
			at(l.ingress, priorityRule, reply, append(read, flow.Resubmit{Table: l.table}, l.ingress.Next())...))
	}
	return flows
}
