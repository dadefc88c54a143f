package firewall

import (
	"math/bits"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// flags are the bits of pipeline.RegFirewallFlags. Like the tables, they are shared with the flows of
// the previous run during a restart, so a bit never changes its meaning.
type flags uint32

const (
	// toGuest is set in a port's ingress filter, where the peer is the packet's source.
	toGuest flags = pipeline.FirewallToGuest
	// stateless is set in the filter of a port whose groups are all stateless.
	stateless flags = pipeline.FirewallStateless
	// opener is set if the connection's label lets this port count as the one that opened it.
	opener flags = 1 << iota
	// allowed is set once a rule of this port has matched.
	allowed flags = 1 << pipeline.FirewallAllowedBit
	// ingressRules selects the rules to try. For a reply they are those of the other direction.
	ingressRules flags = 1 << iota
	// fromLocal marks what came through our egress pipeline and not the Python agent's.
	fromLocal
	// tracked says that the packet has been through conntrack in its network's zone. ct_state cannot
	// tell, as a packet may arrive with the state of another zone.
	tracked
	// fragmented says that the packet's ports were hidden before conntrack.
	fragmented
	// commit and label ask for the connection to be recorded, once every filter has passed the packet.
	commit
	label

	// notOpener is set if the connection's label names who opened it, and that is not this port.
	notOpener
	// copied is set in the filter of a port that is offered a frame which others may get too.
	copied
	// unanswered is set if the connection's label says that this port has not answered it.
	unanswered
	// answer asks for the connection to be recorded as answered by the sender.
	answer
	// byTuple says that tuple holds the service of the packet's connection.
	byTuple
	// dhcpAnswer is set for the fragments of what a DHCP server sends.
	dhcpAnswer

	// A fragment's step is kept above the flags.
	stepShift       = 16
	stepBits  flags = 3 << stepShift

	// perPort are the flags that start afresh in each port's filter.
	perPort = toGuest | stateless | opener | allowed | ingressRules | notOpener | copied | unanswered | byTuple | dhcpAnswer | stepBits
)

// Neutron's values of ct_mark.
const (
	markLive  = 0
	markEnded = 1
)

// A connection's label holds the last few local ports that have sent its packets, the latest in the lowest bits.
// There are several when a guest routes for another. The slot above them holds the last that has sent a reply.
const (
	labelBits   = 32
	senderSlots = 3
	answerSlot  = senderSlots
)

// These values of a slot name no port.
const (
	// labelNobody is the label of a connection that the Python agent's openvswitch driver has let in.
	labelNobody = 0
	// labelElsewhere says that the connection was opened from another host, or from a port of the operator's.
	labelElsewhere = 0xfffffffe
	// labelSeveral stands for every port. Only connections from the first release have it.
	labelSeveral = 0xffffffff
)

// scratch is free until a port's groups are tried.
func scratch() flow.Field { return flow.RegField(pipeline.RegGroup) }

const (
	protoICMP   = 1
	protoTCP    = 6
	protoUDP    = 17
	protoICMPv6 = 58
	protoSCTP   = 132
)

func when(set, unset flags) flow.Condition {
	return flow.Reg(pipeline.RegFirewallFlags, uint32(set)).Masked(uint64(set | unset))
}

// assign gives the flags in mask the values that they have in value.
func assign(mask, value flags) flow.Action {
	return flow.SetField{Field: flow.RegField(pipeline.RegFirewallFlags), Value: flow.Uint(uint64(value)), Mask: flow.Uint(uint64(mask))}
}

// bit returns the place of one flag.
func (f flags) bit() flow.Subfield {
	n := uint8(bits.TrailingZeros32(uint32(f)))
	return flow.RegField(pipeline.RegFirewallFlags).Bits(n, n)
}

func setFlag(f flags) flow.Action { return assign(f, f) }

func labelled(n uint32) flow.Condition { return flow.CTLabel(flow.Uint(uint64(n))).Masked(0xffffffff) }
