package sfc

import "github.com/l2agent/l2agent/bridge/flow"

const etherTypeIPv4, etherTypeMPLS = 0x0800, 0x8847

// label is a place in a chain as MPLS has it.
func (r rule) label(index uint8) uint32 { return r.Path<<8 | uint32(index) }

// bears matches the packets at a place in the rule's chain.
func (r rule) bears(index uint8) flow.Match {
	if r.Header == mpls {
		return flow.Match{flow.MPLS(), flow.MPLSLabel(r.label(index))}
	}
	return flow.Match{flow.NSH(), flow.NSHMDType(1), flow.NSHSPI(r.Path), flow.NSHSI(index)}
}

// wrap gives an IPv4 packet the header with which it leaves the rule's node. NSH takes the whole frame into a new one, without addresses.
func (r rule) wrap() flow.Actions {
	if r.Header == mpls {
		return flow.Actions{flow.PushMPLS{EtherType: etherTypeMPLS}, flow.SetMPLSLabel(r.label(r.Index)), flow.SetMPLSTTL(r.Index)}
	}
	return flow.Actions{flow.Encap{Header: flow.HeaderNSH, MDType: 1}, flow.SetNSHSPI(r.Path), flow.SetNSHSI(r.Index), flow.Encap{Header: flow.HeaderEthernet}}
}

func (r rule) unwrap() flow.Actions {
	if r.Header == mpls {
		return flow.Actions{flow.PopMPLS{EtherType: etherTypeIPv4}}
	}
	return flow.Actions{flow.Decap{}, flow.Decap{}}
}
