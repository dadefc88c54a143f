package firewall

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

func zone() flow.Subfield { return flow.RegField(pipeline.RegNetwork).Bits(0, 15) }

func record(mark uint64, more ...flow.Action) flow.Action {
	exec := append(flow.Actions{flow.SetField{Field: flow.FieldCTMark, Value: flow.Uint(mark)}}, more...)
	return flow.CT{Commit: true, ZoneField: zone(), Exec: exec}
}

// trackFlows looks a packet up in conntrack, once even if both its ends are local, and then checks that
// a reply goes to the port that opened the connection and not to a later user of its address.
func trackFlows() []flow.Flow {
	const track, origin, state = pipeline.FirewallTrack, pipeline.FirewallOrigin, pipeline.FirewallState
	flows := []flow.Flow{
		entry(track, 40, match(when(tracked, 0)), to(origin)),
		entry(track, 20, match(when(stateless, 0)), to(state)),

		entry(origin, priorityOpener, match(labelled(labelSeveral)), raise(opener), to(state)),
		entry(origin, 20, match(labelled(labelNobody)), to(state)),
		entry(origin, 10, match(when(toGuest, stateless), flow.CTState(flow.StateReply, 0)), drop()),
		entry(origin, 0, nil, flow.SetReg(pipeline.RegSender, labelSeveral), to(state)),
	}
	lookUp := flow.CT{ZoneField: zone(), Table: origin}
	for _, ip := range match(flow.IPv4(), flow.IPv6()) {
		flows = append(flows,
			// Even a stateless port's fragments are reassembled, as nothing else shows their ports.
			entry(track, 30, match(ip, flow.IPFrag(flow.FragmentYes)), raise(tracked|fragmented), lookUp),
			entry(track, 10, match(ip), raise(tracked), lookUp))
	}
	return flows
}

// stateFlows picks the rules that a packet must meet. A reply must meet those that its connection's first
// packet met, so a connection ends in both directions with the last rule that allows it.
func stateFlows() []flow.Flow {
	const table = pipeline.FirewallState
	const reply, valid = flow.StateReply, flow.StateTracked
	try := func(priority uint16, rules flags, m ...flow.Condition) flow.Flow {
		return entry(table, priority, m, assign(ingressRules, rules), to(pipeline.FirewallGroups), to(pipeline.FirewallVerdict))
	}
	related := flow.CTState(flow.StateRelated, flow.StateNew|flow.StateEstablished|flow.StateInvalid)
	flows := []flow.Flow{
		try(80, ingressRules, when(stateless|toGuest, 0)),
		try(80, 0, when(stateless, toGuest)),
		entry(table, 61, match(related, flow.CTMark(markLive)), to(pipeline.FirewallPass)),
		entry(table, 60, match(related), drop()),
		try(50, ingressRules, when(toGuest, 0), flow.CTState(valid, reply|flow.StateInvalid)),
		try(50, 0, when(0, toGuest), flow.CTState(valid, reply|flow.StateInvalid)),
		try(50, 0, when(toGuest, 0), flow.CTState(valid|reply, flow.StateInvalid)),
		try(50, ingressRules, when(0, toGuest), flow.CTState(valid|reply, flow.StateInvalid)),
		entry(table, 0, nil, drop()),
	}
	// The userspace datapath hands a reassembled packet back in pieces, and only the first has the
	// connection's ports. The verdict on that one decides, as the rest are of no use without it.
	for _, ip := range match(flow.IPv4(), flow.IPv6()) {
		later := match(ip, flow.IPFrag(flow.FragmentLater), flow.CTState(valid, flow.StateInvalid))
		flows = append(flows, entry(table, 55, later, raise(allowed), to(pipeline.FirewallVerdict)))
	}
	// A DHCP server's answer in fragments got past FirewallEgress. The kernel's datapath has made it whole
	// by now; the userspace one shows its ports only as those of the connection.
	sent := when(fragmented, toGuest)
	for _, d := range dhcpVersions {
		udp := match(sent, family(d.ipv6), flow.CTProto(protoUDP))
		flows = append(flows,
			entry(table, 100, with(d.answer(), sent), drop()),
			entry(table, 100, with(udp, flow.CTState(valid, reply|flow.StateInvalid), flow.CTSrcPort(d.server), flow.CTDstPort(d.client)), drop()),
			entry(table, 100, with(udp, flow.CTState(valid|reply, flow.StateInvalid), flow.CTSrcPort(d.client), flow.CTDstPort(d.server)), drop()),
			entry(table, 100, match(sent, family(d.ipv6), flow.UDP(), flow.CTState(flow.StateInvalid, 0)), drop()))
	}
	// So did neighbour discovery, router advertisements among it, which a stateless port's rules may allow.
	// It is never sent in fragments (RFC 6980), has this hop limit, and belongs to no connection.
	discovery := match(sent, flow.IPv6(), flow.ICMPv6(), flow.TTL(255), flow.CTState(flow.StateInvalid, 0))
	return append(flows, entry(table, 100, discovery, drop()))
}

// verdictFlows acts on what the rules said. The mark follows the last verdict on a connection: it stops
// related packets, and tells the Python agent after a hand-back that the connection has ended.
func verdictFlows() []flow.Flow {
	const table, pass = pipeline.FirewallVerdict, pipeline.FirewallPass
	observe := to(pipeline.FirewallAccepted)
	isNew := flow.CTState(flow.StateNew, 0)
	unlabelled := when(allowed, toGuest|opener)
	flows := []flow.Flow{
		// Once one group has allowed a packet, looking further would only narrow its datapath flow.
		entry(pipeline.FirewallRules, priorityDecided, match(when(allowed, 0))),
		entry(pipeline.FirewallRemoteRules, priorityDecided, match(when(allowed, 0))),

		entry(table, 70, match(when(allowed|stateless, 0)), observe, to(pass)),
		entry(table, 61, match(unlabelled, isNew), raise(label), observe, to(pass)),
		entry(table, 60, match(unlabelled, flow.CTState(0, flow.StateReply)), raise(label), to(pass)),
		entry(table, 50, match(when(allowed, 0), isNew), raise(commit), observe, to(pass)),
		entry(table, 40, match(when(allowed, 0), flow.CTMark(markEnded)), raise(commit), to(pass)),
		entry(table, 30, match(when(allowed, 0)), to(pass)),
		entry(table, 0, nil, drop()),

		entry(pass, 10, match(when(toGuest, 0)), deliver()...),
		entry(pass, 10, match(when(0, toGuest)), forward()),
	}
	sender := flow.Move{Src: flow.RegField(pipeline.RegSender).All(), Dst: flow.FieldCTLabel.Bits(0, 31)}
	for _, ip := range match(flow.IPv4(), flow.IPv6()) {
		// A refused fragment must not enter conntrack again, where an accepted one could take it along.
		live := match(ip, when(0, stateless|fragmented), flow.CTState(flow.StateEstablished, 0), flow.CTMark(markLive))
		flows = append(flows,
			entry(table, 10, live, drop(), record(markEnded)),
			entry(pipeline.FirewallCommit, 20, match(ip, when(label, 0)), record(markLive, sender)),
			entry(pipeline.FirewallCommit, 10, match(ip, when(commit, 0)), record(markLive)))
	}
	return flows
}
