package firewall

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

func zone() flow.Subfield { return flow.RegField(pipeline.RegNetwork).Bits(0, 15) }

func commitWith(mark uint64, more ...flow.Action) flow.Action {
	exec := append(flow.Actions{flow.SetField{Field: flow.FieldCTMark, Value: flow.Uint(mark)}}, more...)
	return flow.CT{Commit: true, ZoneField: zone(), Exec: exec}
}

// recordConnection leaves the connection's state to the flows that follow. By itself it makes no copy in the datapath.
func recordConnection() flow.Action { return onCopy(to(pipeline.FirewallCommit)) }

func labelSlot(n uint8) flow.Subfield { return flow.FieldCTLabel.Bits(n*labelBits, (n+1)*labelBits-1) }

// trackFlows looks a packet up in conntrack, once even if both its ends are local, and then finds out
// whether the port has opened the connection, and whether it has answered it.
func trackFlows() []flow.Flow {
	const track, origin, state = pipeline.FirewallTrack, pipeline.FirewallOrigin, pipeline.FirewallState
	try := func(slot uint8) flow.Actions {
		return flow.Actions{flow.Move{Src: labelSlot(slot), Dst: scratch().All()}, to(pipeline.FirewallOpener)}
	}
	search := slices.Concat(flow.Actions{setFlag(notOpener)}, try(answerSlot),
		flow.Actions{flow.Move{Src: notOpener.bit(), Dst: unanswered.bit()}, assign(opener|notOpener, notOpener)})
	for slot := range uint8(senderSlots) {
		search = append(search, try(slot)...)
	}
	flows := []flow.Flow{
		entry(track, 40, match(when(tracked, 0)), to(origin)),
		entry(track, 20, match(when(stateless, 0)), to(state)),

		entry(origin, 20, match(labelled(labelNobody)), to(state)),
		entry(origin, 0, nil, append(search, to(state))...),
		openerFlow(labelSeveral),
	}
	for _, ip := range match(flow.IPv4(), flow.IPv6()) {
		lookUp := flow.Actions{setFlag(tracked), flow.CT{ZoneField: zone(), Table: origin}}
		// Even a stateless port's copy goes through conntrack, for the budget of lookups that it gets there.
		flows = append(flows, entry(track, 25, match(ip, when(copied, 0)), onCopy(lookUp...)), entry(track, 10, match(ip), lookUp...))
	}
	return flows
}

func openerFlow(label uint32, port ...flow.Condition) flow.Flow {
	return entry(pipeline.FirewallOpener, 10, with(port, flow.Is(scratch(), flow.Uint(uint64(label)))), assign(opener|notOpener, opener))
}

// tryRules puts a packet to the port's rules of one direction, and goes on to the verdict.
func tryRules(priority uint16, rules flags, m ...flow.Condition) flow.Flow {
	return entry(pipeline.FirewallState, priority, m, assign(ingressRules, rules), to(pipeline.FirewallGroups), to(pipeline.FirewallVerdict))
}

// stateFlows picks the rules that a packet must meet. A reply must meet those that its connection's first
// packet met, so a connection ends in both directions with the last rule that allows it.
func stateFlows() []flow.Flow {
	const table = pipeline.FirewallState
	const reply, valid = flow.StateReply, flow.StateTracked
	related := flow.CTState(flow.StateRelated, flow.StateNew|flow.StateEstablished|flow.StateInvalid)
	flows := []flow.Flow{
		refuse(table, 90, match(when(toGuest|notOpener, stateless), flow.CTState(reply, 0))),
		tryRules(80, ingressRules, when(stateless|toGuest, 0)),
		tryRules(80, 0, when(stateless, toGuest)),
		// An error in this direction is about a reply.
		refuse(table, 62, match(when(toGuest|unanswered, 0), flow.CTState(flow.StateRelated, reply))),
		entry(table, 61, match(related, flow.CTMark(markLive)), to(pipeline.FirewallPass)),
		refuse(table, 60, match(related)),
		tryRules(50, ingressRules, when(toGuest, 0), flow.CTState(valid, reply|flow.StateInvalid)),
		tryRules(50, 0, when(0, toGuest), flow.CTState(valid, reply|flow.StateInvalid)),
		tryRules(50, 0, when(toGuest, 0), flow.CTState(valid|reply, flow.StateInvalid)),
		tryRules(50, ingressRules, when(0, toGuest), flow.CTState(valid|reply, flow.StateInvalid)),
		refuse(table, 0, nil),
	}
	for _, ipv6 := range []bool{false, true} {
		icmpReply := with(icmpOf(ipv6), flow.CTState(valid|reply, flow.StateInvalid))
		for _, f := range []flow.Flow{tryRules(51, 0, with(icmpReply, when(toGuest, 0))...), tryRules(51, ingressRules, with(icmpReply, when(0, toGuest))...)} {
			f.Actions = slices.Insert(f.Actions, 0, to(pipeline.FirewallTuple))
			flows = append(flows, f)
		}
	}
	// A DHCP server's answer in fragments got past FirewallEgress. The kernel's datapath has made it whole
	// by now; the userspace one shows its ports only as those of the connection.
	sent := when(fragmented, toGuest)
	flows = append(flows, refuse(table, 100, match(when(fragmented|dhcpAnswer, toGuest))))
	for _, d := range dhcpVersions {
		flows = append(flows,
			refuse(table, 100, with(d.answer(), sent)),
			refuse(table, 100, match(sent, family(d.ipv6), flow.UDP(), flow.CTState(flow.StateInvalid, 0))))
	}
	// So did neighbour discovery, router advertisements among it, which a stateless port's rules may allow.
	// It is never sent in fragments (RFC 6980), has this hop limit, and belongs to no connection.
	discovery := match(sent, flow.IPv6(), flow.TTL(255), flow.CTState(flow.StateInvalid, 0))
	return append(flows,
		refuse(table, 100, with(discovery, flow.ICMPv6())),
		refuse(table, 100, with(discovery, flow.IPFrag(flow.FragmentLater))))
}

// verdictFlows acts on what the rules said. The mark follows the last verdict on a connection: it stops
// related packets, and tells the Python agent after a hand-back that the connection has ended.
func verdictFlows(kernel bool) []flow.Flow {
	const table, pass = pipeline.FirewallVerdict, pipeline.FirewallPass
	observe := to(pipeline.FirewallAccepted)
	isNew := flow.CTState(flow.StateNew, 0)
	unlabelled := when(allowed, toGuest|opener)
	flows := []flow.Flow{
		// Once one group has allowed a packet, looking further would only narrow its datapath flow.
		entry(pipeline.FirewallRules, priorityDecided, match(when(allowed, 0))),
		entry(pipeline.FirewallRemoteRules, priorityDecided, match(when(allowed, 0))),

		entry(table, 70, match(when(allowed|stateless, 0)), observe, to(pass)),
		entry(table, 61, match(unlabelled, isNew), setFlag(label), observe, to(pass)),
		entry(table, 60, match(unlabelled, flow.CTState(0, flow.StateReply)), setFlag(label), to(pass)),
		entry(table, 60, match(when(allowed|unanswered, toGuest), flow.CTState(flow.StateReply, 0)), setFlag(answer), to(pass)),
		entry(table, 50, match(when(allowed, 0), isNew), setFlag(commit), observe, to(pass)),
		entry(table, 40, match(when(allowed, 0), flow.CTMark(markEnded)), setFlag(commit), to(pass)),
		entry(table, 30, match(when(allowed, 0)), to(pass)),
		refuse(table, 0, nil),

		entry(pass, 10, match(when(toGuest, 0)), deliver()...),
		entry(pass, 10, match(when(0, toGuest)), forward()),
	}
	record := commitWith
	if !kernel {
		record = func(mark uint64, more ...flow.Action) flow.Action { return onCopy(commitWith(mark, more...)) }
	}
	const allButOne = (senderSlots - 1) * labelBits
	makeRoom := flow.Move{Src: flow.FieldCTLabel.Bits(0, allButOne-1), Dst: flow.FieldCTLabel.Bits(labelBits, labelBits+allButOne-1)}
	sender := flow.Move{Src: flow.RegField(pipeline.RegSender).All(), Dst: labelSlot(0)}
	answerer := flow.Move{Src: sender.Src, Dst: labelSlot(answerSlot)}
	elsewhere := flow.Load(labelElsewhere, labelSlot(0))
	for _, ip := range match(flow.IPv4(), flow.IPv6()) {
		// A refused fragment must not enter conntrack again, where an accepted one could take it along.
		// A refused copy says nothing about the connection, which may be another port's.
		live := match(ip, when(0, stateless|fragmented|copied), flow.CTState(flow.StateEstablished, 0), flow.CTMark(markLive))
		flows = append(flows,
			refuse(table, 10, live, onCopy(commitWith(markEnded))),
			entry(pipeline.FirewallCommit, 20, match(ip, when(label, 0)), record(markLive, makeRoom, sender)),
			entry(pipeline.FirewallCommit, 18, match(ip, when(answer, 0)), record(markLive, answerer)),
			// The sender has no filter that tracks connections, or is on another host.
			entry(pipeline.FirewallCommit, 15, match(ip, when(commit|fromLocal, 0), isNew, labelled(labelNobody)), record(markLive, sender)),
			entry(pipeline.FirewallCommit, 15, match(ip, when(commit, fromLocal), isNew, labelled(labelNobody)), record(markLive, elsewhere)),
			entry(pipeline.FirewallCommit, 10, match(ip, when(commit, 0)), record(markLive)))
	}
	return flows
}
