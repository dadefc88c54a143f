// Package pipeline names the tables of the three kinds of bridge, and holds the values that the core's
// flow-making parts share. The numbers are Neutron's, so that a host can change agents under traffic and
// operators' knowledge still holds.
package pipeline

import (
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
)

// Role is the part that a bridge plays.
type Role string

// RoleKey is the key in a Bridge row's external_ids that records its role, for agentctl.
const RoleKey = "l2agent-role"

// The roles.
const (
	Integration Role = "integration"
	Tunnel      Role = "tunnel"
	Physical    Role = "physical"
	// Extension is a bridge of an extension's own.
	Extension Role = "extension"
)

// Entry is where a packet starts, on every bridge.
const Entry flow.Table = 0

// The tables of the integration bridge.
const (
	Canary    flow.Table = 23
	ARPSpoof  flow.Table = 24
	MACSpoof  flow.Table = 25
	Transient flow.Table = 60
)

// The tables of the tunnel bridge.
const (
	FromIntegration flow.Table = 2
	FromGRE         flow.Table = 3
	FromVXLAN       flow.Table = 4
	FromGeneve      flow.Table = 6
	Learn           flow.Table = 10
	Unicast         flow.Table = 20
	ARPResponder    flow.Table = 21
	Flood           flow.Table = 22
)

var tableNames = map[Role]map[flow.Table]string{
	Integration: {
		Entry: "entry", Canary: "canary", ARPSpoof: "arp-spoof", MACSpoof: "mac-spoof", Transient: "transient",
		RoutedFromTunnel: "routed-from-tunnel", RoutedFromPhysical: "routed-from-physical",
		NeutronEgress: "hand-back-egress", NeutronEgressRules: "hand-back-egress-rules",
		NeutronIngress: "hand-back-ingress", NeutronIngressRules: "hand-back-ingress-rules",
		LocalDelivery: "local-delivery", Anchors: "anchors",
		FirewallSource: "fw-source", FirewallUnaddressed: "fw-unaddressed", FirewallEgress: "fw-egress",
		FirewallClaims: "fw-claims", FirewallOpener: "fw-opener", FirewallReassembled: "fw-reassembled", FirewallTuple: "fw-tuple",
		FirewallIngress: "fw-ingress", FirewallTrack: "fw-track", FirewallOrigin: "fw-origin",
		FirewallState: "fw-state", FirewallGroups: "fw-groups", FirewallRules: "fw-rules",
		FirewallRemoteRules: "fw-remote-rules", FirewallVerdict: "fw-verdict", FirewallPass: "fw-pass",
		FirewallCommit: "fw-commit", FirewallOutput: "fw-output", FirewallAccepted: "fw-accepted",
		FirewallDropped: "fw-dropped", DropWatch: "drop-watch", Delivery: "delivery", StageEntry: "stage-entry", StageReturn: "stage-return",
		Snoop: "snoop", Members: "members", LearnSource: "learn", Learned: "learned", Arrival: "arrival", Switch: "switch",
		Pairs: "pairs", Located: "located", OperatorPorts: "operator-ports", Uplink: "way-out", Receive: "receive",
	},
	Tunnel: {
		Entry: "entry", FromIntegration: "from-br-int", FromGRE: "from-gre", FromVXLAN: "from-vxlan",
		FromGeneve: "from-geneve", Learn: "learn", Unicast: "unicast", ARPResponder: "arp-responder", Flood: "flood",
		DVRProcess: "router-guard", ToPeer: "to-peer", ToAllPeers: "to-all-peers", StageReturn: "stage-return",
		KnownPeers: "known-peers", HeardBy: "heard-by", FloodMore: "flood-more",
	},
	Physical: {Entry: "entry", DVRProcess: "router-guard", ToProvider: "to-provider", FromProvider: "from-provider"},
}

// TableName returns the name of a table that the agent uses, and is empty for any other.
func TableName(role Role, t flow.Table) string { return tableNames[role][t] }

// neutronTables lists where the Python agent looks for cookies to clean up when it starts.
var neutronTables = map[Role][]flow.Table{
	Integration: {0, 1, 2, 23, 24, 25, 30, 31, 58, 59, 60, 61, 62, 71, 72, 73, 77, 78, 81, 82, 91, 92, 93},
	Tunnel:      {0, 1, 2, 3, 4, 6, 9, 10, 20, 21, 22},
	Physical:    {0, 1, 2, 3},
}

// SweptByNeutron reports whether the Python agent, on starting, removes every cookie that it finds in t.
// Its extensions clear their own bridges.
func SweptByNeutron(role Role, t flow.Table) bool {
	return role == Extension || slices.Contains(neutronTables[role], t)
}
