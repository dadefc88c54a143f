package firewall

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// Hardware cannot match a connection's original ports, and a datapath flow has every field that a lookup on the way has
// looked at. So rules match the header, and only FirewallTuple reads those ports. It is for the packets whose header does not
// name their service: fragments, and ICMP replies.

// tuple returns some of the 16 bits that hold the destination port, or the ICMP code and below it the type.
func tuple(offset, width uint8) flow.Subfield {
	return flow.Subfield{Field: flow.RegField(pipeline.RegStages), Offset: pipeline.TupleShift + offset, Width: width}
}

func tupleHas(value, mask uint16) flow.Condition {
	return flow.Reg(pipeline.RegStages, uint32(value)<<pipeline.TupleShift).Masked(uint64(mask) << pipeline.TupleShift)
}

func tupleType(kind uint8) flow.Condition { return tupleHas(uint16(kind), 0xff) }
func tupleCode(code uint8) flow.Condition { return tupleHas(uint16(code)<<8, 0xff00) }

func icmpOf(ipv6 bool) flow.Match {
	if ipv6 {
		return match(flow.IPv6(), flow.ICMPv6())
	}
	return match(flow.IPv4(), flow.IPProto(protoICMP))
}

func tupleFlows() []flow.Flow {
	const table = pipeline.FirewallTuple
	const reply, valid = flow.StateReply, flow.StateTracked
	known := flow.CTState(valid, flow.StateInvalid)
	port := flow.Actions{flow.Move{Src: flow.FieldCTDstPort.All(), Dst: tuple(0, 16)}, setFlag(byTuple)}
	flows := []flow.Flow{entry(table, 0, nil)}
	for _, d := range dhcpVersions {
		udp := match(family(d.ipv6), flow.CTProto(protoUDP))
		isAnswer := append(flow.Actions{setFlag(dhcpAnswer)}, port...)
		flows = append(flows,
			entry(table, 10, match(family(d.ipv6), known), port...),
			entry(table, 20, with(icmpOf(d.ipv6), known), setFlag(byTuple),
				flow.Move{Src: flow.FieldCTSrcPort.Bits(0, 7), Dst: tuple(0, 8)},
				flow.Move{Src: flow.FieldCTDstPort.Bits(0, 7), Dst: tuple(8, 8)}),
			entry(table, 30, with(udp, flow.CTState(valid, reply|flow.StateInvalid), flow.CTSrcPort(d.server), flow.CTDstPort(d.client)), isAnswer...),
			entry(table, 30, with(udp, flow.CTState(valid|reply, flow.StateInvalid), flow.CTSrcPort(d.client), flow.CTDstPort(d.server)), isAnswer...))
	}
	return flows
}
