package extensions

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Declarer is an extension that needs more than a cookie, or that new ports need not wait for.
type Declarer interface {
	// Needs is called once, after the options are set. The agent does not start if it cannot be met.
	Needs() Needs
}

// Needs is what an extension asks to be given. Tables and registers
// are recorded on the switch, and are the same after a restart.
type Needs struct {
	// Stages lists those in which it has a [Hook].
	Stages []Stage
	// Tables and Registers count the further ones that it wants for itself. The tables are the integration bridge's.
	// The registers are its own on every bridge, and are cleared when a packet crosses to another.
	Tables, Registers int
	// TunnelTables counts the further tables that it wants on the tunnel bridge.
	TunnelTables int
	// Bridges names those that it wants for itself; see [API.RequestOwnBr]. The agent makes one that is missing.
	Bridges []string
	// VLANs counts those that it wants; see [API.VLANs]. Zones asks for conntrack zones; see [API.Zone].
	VLANs int
	Zones bool
	// GeneveOptions lists those that it sets or matches; see [API.GeneveFields].
	GeneveOptions []GeneveOption
	// Peers says which other hosts it sends to and receives from; see [Peer].
	Peers Reach
	// Resources lists what it wants to find in [Port.Related].
	Resources []resource.Kind
	// PacketRate is how many packets a second each port may send it through [API.Punt], and PacketBurst
	// how many at once. Each is 100 if it is zero.
	PacketRate, PacketBurst int
	// ServiceOnly says that the extension only adds a service, so that a port is safe without it. A new port
	// then opens if HandlePort fails or misses its deadline. Otherwise it stays closed until HandlePort succeeds.
	ServiceOnly bool
	// BypassesFilters declares that its flows can lead a port's traffic round the firewall or port security. Without
	// it, flows of the integration bridge can drop, mark, meter, punt, answer the sender and pass on. They cannot output
	// elsewhere, jump into the agent's tables, write to its registers, or rewrite a packet after the filters.
	// "agentctl extensions" shows the declaration to the operator.
	BypassesFilters bool
}

// Stage is a point of the pipeline at which extensions act on packets, one after another in their configured
// order. It is on the integration bridge, unless it says otherwise.
type Stage string

const (
	// Egress has what a wired port sends, before its security groups do; its source may be forged.
	// Match it with [Port.From]. If the stage rewrites a packet, the filters judge the result.
	Egress Stage = "egress"
	// Ingress has each packet that has passed the filters on this host, just before it is switched or
	// output. It may be from anywhere, and has its local VLAN's tag or not. Match it with [Port.To] or [Port.InNetwork].
	// A packet that leaves the host is recorded in conntrack after this stage, so do not rewrite its addresses here.
	// Any change but a mark needs [Needs.BypassesFilters].
	Ingress Stage = "ingress"
	// Accepted has a copy of each packet that security groups let open a connection or pass a stateless
	// port. Match it with [Port.Filter]. Under the noop firewall it sees nothing.
	Accepted Stage = "accepted"
	// Dropped is like Accepted, for each packet that the firewall drops.
	Dropped Stage = "dropped"

	// ToTunnels is on the tunnel bridge. It has what the integration bridge sends there, tagged with its local VLAN,
	// before the agent picks the hosts that get it. Match it with [Network.Leaving].
	ToTunnels Stage = "to-tunnels"
	// FromTunnels is on the tunnel bridge. It has what other hosts send, before the agent looks for the network of its
	// key. Match it with [Network.Arriving], [Peer.From] or [OverTunnel].
	FromTunnels Stage = "from-tunnels"
)

// Hook is an extension's place in a stage.
type Hook struct {
	// Table is where its flows go, at priorities above 0. A packet that none matches is passed on.
	Table flow.Table
	// NextTable is where to go on after a ct action. The userspace datapath adds other networks' held fragments to
	// what comes out of one, so clear the state before it, and pass on only tracked packets of your own zone.
	NextTable flow.Table
}

// Next passes the packet on, to the next extension or else the rest of the pipeline. A flow that does not
// end with it takes the packet for itself; to output it, see [Needs.BypassesFilters].
func (h Hook) Next() flow.Action { return flow.Resubmit{Table: h.NextTable} }

// From matches the packets that p has sent.
func (p Port) From() flow.Condition { return flow.InPort(p.OFPort) }

// InNetwork matches, in any stage of the integration bridge, the packets of p's network segment.
func (p Port) InNetwork() flow.Condition { return flow.Reg(pipeline.RegNetwork, uint32(p.LocalVLAN)) }

// To matches, in any such stage, the packets for p's own MAC address.
func (p Port) To() flow.Match { return flow.Match{p.InNetwork(), flow.EthDst(p.MAC)} }

// Filter matches, in Accepted and Dropped, the packets that p's filter has judged.
func (p Port) Filter() flow.Condition { return flow.Reg(pipeline.RegPort, uint32(p.OFPort)) }
