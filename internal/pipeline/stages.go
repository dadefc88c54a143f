package pipeline

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// The tables of the integration bridge that lead into and out of the extensions' stages.
const (
	// Delivery outputs a packet to the port in RegPort, once every filter has passed it.
	Delivery flow.Table = 120
	// StageEntry finds the network of a packet that is about to meet its first stage.
	StageEntry flow.Table = 121
	// StageReturn takes a packet back to where it left the pipeline for the ingress stage or, on the tunnel bridge,
	// for the stage of what comes from tunnels.
	StageReturn flow.Table = 122
)

// RegStages records which stages a packet has been through, and ArrivedTagged.
const RegStages = 12

// TupleShift is that of the upper half of RegStages, which is for what FirewallTuple has read.
const TupleShift = 16

// ReturnBits are those of RegStages that hold the table to which StageReturn leads.
const ReturnBits = 0xff00

// ReturnValue is RegStages for a packet that is to return to t.
func ReturnValue(t flow.Table) uint32 { return uint32(t) << 8 }

// ReturnsTo matches such a packet.
func ReturnsTo(t flow.Table) flow.Condition {
	return flow.Reg(RegStages, ReturnValue(t)).Masked(ReturnBits)
}

// The stages, by the names under which their tables are recorded.
const (
	StageEgress   = "egress"
	StageIngress  = "ingress"
	StageAccepted = "accepted"
	StageDropped  = "dropped"

	StageToTunnels   = "to-tunnels"
	StageFromTunnels = "from-tunnels"
)

// StageRole returns the bridge that a stage is on.
func StageRole(stage string) Role {
	if stage == StageToTunnels || stage == StageFromTunnels {
		return Tunnel
	}
	return Integration
}

// Hook is an extension's place in a stage. It has its flows in Table, and passes packets on to Next.
// Next holds only a jump, so that the extension's flows do not depend on who follows it.
type Hook struct{ Table, Next flow.Table }

// FirstOperatorTable is where the tables begin that the agent leaves to operators, on every bridge.
const FirstOperatorTable flow.Table = 200

// What extensions can be allocated. A table's number is used on the integration bridge or on the tunnel bridge, never both.
var (
	ExtensionTables    = cookie.Pool{Kind: "table", Numbers: numbers(130, int(FirstOperatorTable)-1)}
	ExtensionRegisters = cookie.Pool{Kind: "register", Numbers: []int{13, 14, 15, 0, 1, 2, 3, 4}}
	ExtensionVLANs     = cookie.Pool{Kind: "vlan", Numbers: numbers(4030, 4093)}
	// ExtensionOptions has the numbers of tun_metadata. An operator is likelier to use the low ones.
	ExtensionOptions = cookie.Pool{Kind: "option", Numbers: []int{15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}}
	// ExtensionZones has the first number of each block. The firewall's zones are the local VLANs.
	ExtensionZones = cookie.Pool{Kind: "zone", Numbers: []int{0x8000, 0x9000, 0xa000, 0xb000, 0xc000, 0xd000, 0xe000, 0xf000}}
)

// ZonesPerExtension is one for each local VLAN, and one for the host.
const ZonesPerExtension = 0x1000

func numbers(first, last int) []int {
	var all []int
	for n := first; n <= last; n++ {
		all = append(all, n)
	}
	return all
}
