package pipeline

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/l2agent/l2agent/bridge/flow"
)

// The tables that the firewall has in common with the Python agent, besides Transient.
const (
	// These four hold the Python agent's filters. Ours are there only to cover its gaps in a hand-back.
	NeutronEgress       flow.Table = 71
	NeutronEgressRules  flow.Table = 72
	NeutronIngress      flow.Table = 81
	NeutronIngressRules flow.Table = 82
	// LocalDelivery picks the filtered port, if any, that a local port's packet is for. Both agents'
	// egress pipelines pass through it, which keeps ports filtered while the two are installed together.
	LocalDelivery flow.Table = 73
	// Anchors holds one inert flow for each cookie that has no other in a table that the Python agent
	// sweeps. No packet of ours comes here.
	Anchors flow.Table = 93
)

// The firewall's own tables on the integration bridge, roughly in the order that a packet meets them.
// The Python agent uses none of them.
const (
	FirewallSource flow.Table = 100 + iota
	FirewallUnaddressed
	FirewallEgress
	FirewallClaims
	FirewallOpener
	FirewallReassembled
	FirewallIngress
	FirewallTrack
	FirewallOrigin
	FirewallState
	FirewallGroups
	FirewallRules
	FirewallRemoteRules
	FirewallVerdict
	FirewallPass
	FirewallCommit
	FirewallOutput
	// FirewallAccepted and FirewallDropped are for observers. The first is shown each packet that a rule
	// lets open a connection or pass a stateless port, the second each packet that the firewall drops.
	FirewallAccepted
	FirewallDropped
	// DropWatch is empty unless someone watches the dropped packets.
	DropWatch
)

// FirewallTuple is the firewall's too. It reads a connection's ports for the packets that do not show them.
const FirewallTuple flow.Table = 95

// The firewall's registers. The first two mean what they do in Neutron.
const (
	// RegPort is the OpenFlow number of the port whose filter the packet is in.
	RegPort = 5
	// RegNetwork is the local VLAN, and so the conntrack zone.
	RegNetwork = 6
	// RegAllowedBy is the low half of RegGroup as it was when a rule allowed the packet.
	RegAllowedBy = 7
	// RegGroup and the register after it name the security group whose rules are being tried.
	RegGroup = 8
	// RegFirewallFlags is private to the firewall, but for the bits below.
	RegFirewallFlags = 10
	// RegSender names the local port that sent the packet, for the label of its connection.
	RegSender = 11
)

// The bits of RegFirewallFlags that observers rely on.
const (
	FirewallToGuest    = 1 << 0
	FirewallStateless  = 1 << 1
	FirewallAllowedBit = 3
	// FirewallDroppedInShift is that of the byte that holds, in FirewallDropped, the table that has dropped the packet.
	FirewallDroppedInShift = 24
)

// GroupName returns what stands for a security group in RegGroup, on a stateless port or a stateful one.
func GroupName(id string, stateless bool) uint64 {
	kind := "group"
	if stateless {
		kind = "stateless group"
	}
	sum := sha256.Sum256([]byte(kind + "\x00" + id))
	return binary.BigEndian.Uint64(sum[:])
}
