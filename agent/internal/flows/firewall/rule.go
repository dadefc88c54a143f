package firewall

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	priorityDecided = 2000
	// priorityAnyPeer and priorityPrefix put broad rules first, for the sake of broad datapath flows.
	priorityAnyPeer = 300
	priorityPrefix  = 200
	// conjunctionPriorities spreads the remotes over priorities, so that no address or service gathers
	// more conjunctions than fit in a flow.
	conjunctionPriorities = 1024
)

// conjunction is the id that joins a remote's addresses to the services of all rules that name it. One id
// serves every group, since the service flows match the group too.
type conjunction uint32

const (
	addressClause = 1
	serviceClause = 2
)

func (c conjunction) priority() uint16 { return 1 + uint16(c%conjunctionPriorities) }

func (c conjunction) clause(n uint8, m flow.Match) flow.Flow {
	return entry(pipeline.FirewallRemoteRules, c.priority(), m, flow.Conjunction{ID: uint32(c), Clause: n, Clauses: 2})
}

func (c conjunction) flow() flow.Flow {
	return entry(pipeline.FirewallRemoteRules, c.priority(), match(flow.ConjID(uint32(c))), allow()...)
}

func allow() flow.Actions {
	return flow.Actions{setFlag(allowed), flow.Move{Src: flow.RegField(pipeline.RegGroup + 1).All(), Dst: flow.RegField(pipeline.RegAllowedBy).All()}}
}

// anchor returns a flow that lets the Python agent find, and so remove, the cookie of its scope.
func anchor(n name, c conjunction) flow.Flow {
	return entry(pipeline.Anchors, 0, with(n.match(), flow.Reg(pipeline.RegAllowedBy, uint32(c))))
}

// memberFlows matches one address of a remote as the peer, on the way to a guest and from it. A port that
// may use every address would open its groups to the world, so it is known by its MAC address.
func memberFlows(c conjunction, m resource.AddressPair) []flow.Flow {
	ip := family(m.Prefix.Addr().Is6())
	in, out := match(ip, when(toGuest, 0), flow.IPSrcNet(m.Prefix)), match(ip, when(0, toGuest), flow.IPDstNet(m.Prefix))
	if m.MAC != (resource.MAC{}) {
		in, out = with(in, flow.EthSrc(m.MAC)), with(out, flow.EthDst(m.MAC))
	}
	return []flow.Flow{c.clause(addressClause, in), c.clause(addressClause, out)}
}

// checkRule refuses a rule that no flows can express, since leaving a condition out would allow more.
func checkRule(r source.SecurityGroupRule) error {
	hasPorts := r.Protocol == protoTCP || r.Protocol == protoUDP || r.Protocol == protoSCTP
	isICMP := r.Protocol == protoICMP && !r.IPv6 || r.Protocol == protoICMPv6 && r.IPv6
	_, hasRemote := remoteOf(r)
	switch {
	case r.Direction != resource.Ingress && r.Direction != resource.Egress:
		return errors.New("its direction is neither ingress nor egress")
	case r.PortMin > r.PortMax:
		return errors.New("its port range ends before it starts")
	case r.PortMax != 0 && !hasPorts:
		return errors.New("a port range needs the protocol tcp, udp or sctp")
	case (r.ICMPType.Set || r.ICMPCode.Set) && !isICMP:
		return errors.New("an ICMP type or code needs the ICMP of the rule's ethertype")
	case r.RemotePrefix.IsValid() && r.RemotePrefix.Addr().Is6() != r.IPv6:
		return errors.New("its remote prefix is not of its ethertype")
	case r.RemotePrefix.IsValid() && hasRemote, r.RemoteGroupID != "" && r.RemoteAddressGroupID != "":
		return errors.New("it names more than one remote")
	}
	return nil
}

// ruleFlows returns the flows of a rule that has passed checkRule. c is that of its remote, if it has one.
//
// Addresses and ports are read from the header, where the switch's prefix tries keep datapath flows broad. So a
// rule that names either has flows for a connection's packets, and others for its replies.
func ruleFlows(g groupKey, r source.SecurityGroupRule, c conjunction) []flow.Flow {
	var direction, inbound flags
	if r.Direction == resource.Ingress {
		direction, inbound = ingressRules, toGuest
	}
	var flows []flow.Flow
	add := func(set, mask flags, peer flow.Match, services []flow.Match) {
		m := with(g.name().match(), family(r.IPv6), when(direction|set, ingressRules|mask))
		for _, service := range services {
			whole := slices.Concat(m, peer, service)
			if c != 0 {
				flows = append(flows, c.clause(serviceClause, whole))
			} else {
				flows = append(flows, entry(pipeline.FirewallRules, rulePriority(r), whole, allow()...))
			}
		}
	}

	namesService := r.PortMax != 0 || r.ICMPType.Set || r.ICMPCode.Set
	if g.stateless || !namesService && !r.RemotePrefix.IsValid() {
		add(0, 0, headerPeer(r, inbound), headerServices(r, false))
		return flows
	}
	outbound := inbound ^ toGuest
	add(inbound, toGuest, headerPeer(r, inbound), headerServices(r, false))
	add(outbound, toGuest, headerPeer(r, outbound), headerServices(r, true))
	// Not every datapath's conntrack knows the ports of SCTP.
	if namesService && r.Protocol != protoSCTP {
		add(byTuple, byTuple, tuplePeer(r), tupleServices(r))
	}
	return flows
}

// headerPeer matches a rule's prefix, if it has one, in a packet that is on its way to the guest or from it.
func headerPeer(r source.SecurityGroupRule, way flags) flow.Match {
	switch {
	case !r.RemotePrefix.IsValid():
		return nil
	case way == toGuest:
		return match(flow.IPSrcNet(r.RemotePrefix.Masked()))
	}
	return match(flow.IPDstNet(r.RemotePrefix.Masked()))
}

// tuplePeer matches it in the connection, and so both ways. The switch looks at addresses only once the registers have matched.
func tuplePeer(r source.SecurityGroupRule) flow.Match {
	valid := flow.CTState(flow.StateTracked, flow.StateInvalid)
	switch {
	case !r.RemotePrefix.IsValid():
		return nil
	case r.Direction == resource.Ingress:
		return match(valid, flow.CTSrcNet(r.RemotePrefix.Masked()))
	}
	return match(valid, flow.CTDstNet(r.RemotePrefix.Masked()))
}

func rulePriority(r source.SecurityGroupRule) uint16 {
	priority := uint16(priorityAnyPeer)
	if r.RemotePrefix.IsValid() {
		priority = priorityPrefix
	}
	if r.Protocol != 0 {
		priority--
	}
	if r.PortMax != 0 || r.ICMPType.Set {
		priority--
	}
	return priority
}

// headerServices returns the alternatives that make up a rule's protocol and ports, in a packet or in its reply.
func headerServices(r source.SecurityGroupRule, reply bool) []flow.Match {
	if r.Protocol == 0 {
		return []flow.Match{nil}
	}
	// In a fragment the ports read as zero, which a rule may allow.
	whole := match(flow.IPProto(r.Protocol), flow.IPFrag(flow.FragmentNo))
	switch {
	case r.PortMax != 0:
		port := headerPort(r.Protocol, reply)
		return portServices(r, whole, func(first, mask uint16) flow.Condition { return port(first).Masked(uint64(mask)) })
	case !r.ICMPType.Set && !r.ICMPCode.Set:
		return []flow.Match{match(flow.IPProto(r.Protocol))}
	case reply:
		return nil
	case r.IPv6:
		return icmpServices(r, whole, flow.ICMPv6Type, flow.ICMPv6Code)
	}
	return icmpServices(r, whole, flow.ICMPType, flow.ICMPCode)
}

// tupleServices is headerServices for what FirewallTuple has read.
func tupleServices(r source.SecurityGroupRule) []flow.Match {
	protocol := match(flow.IPProto(r.Protocol))
	if r.PortMax != 0 {
		return portServices(r, protocol, tupleHas)
	}
	return icmpServices(r, protocol, tupleType, tupleCode)
}

func portServices(r source.SecurityGroupRule, m flow.Match, ports func(first, mask uint16) flow.Condition) (all []flow.Match) {
	for _, b := range portBlocks(r.PortMin, r.PortMax) {
		all = append(all, with(m, ports(b.first, b.mask)))
	}
	return all
}

func icmpServices(r source.SecurityGroupRule, m flow.Match, kind, code func(uint8) flow.Condition) []flow.Match {
	if r.ICMPType.Set {
		m = with(m, kind(r.ICMPType.Value))
	}
	if r.ICMPCode.Set {
		m = with(m, code(r.ICMPCode.Value))
	}
	return []flow.Match{m}
}

func headerPort(protocol uint8, reply bool) func(uint16) flow.Condition {
	src, dst := flow.SCTPSrc, flow.SCTPDst
	switch protocol {
	case protoTCP:
		src, dst = flow.TCPSrc, flow.TCPDst
	case protoUDP:
		src, dst = flow.UDPSrc, flow.UDPDst
	}
	if reply {
		return src
	}
	return dst
}

type portBlock struct{ first, mask uint16 }

// portBlocks covers a range with the fewest aligned blocks, at most 30.
func portBlocks(first, last uint16) []portBlock {
	var blocks []portBlock
	for at, end := uint32(first), uint32(last)+1; at < end; {
		size := uint32(1) << min(bits.TrailingZeros32(at), bits.Len32(end-at)-1)
		blocks = append(blocks, portBlock{uint16(at), uint16(-size)})
		at += size
	}
	return blocks
}
