package pipeline

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The names of the core's owners, as recorded in OVSDB.
const (
	ForwardingOwner = "forwarding"
	FirewallOwner   = "firewall"
)

// Where os-vif and Neutron keep a port's id (in the Interface's external_ids) and its network's (in the
// Port's other_config).
const (
	PortIDKey    = "iface-id"
	NetworkIDKey = "net_uuid"
)

// DeadVLAN is the local VLAN of ports that are to pass nothing.
const DeadVLAN flow.VLAN = 4095

// PriorityPortEntry is that of the one flow in Entry that lets a port of the integration bridge send.
// Without it, the port's packets meet the table's default, which drops.
const PriorityPortEntry = 9

// PriorityEntryTop is the highest that the core uses in Entry on any bridge, but for the dead VLAN's 65535.
const PriorityEntryTop = PriorityPortEntry + 1

// Port is a port that is attached to the integration bridge.
type Port struct {
	resource.Port
	OFPort    flow.OFPort
	LocalVLAN flow.VLAN
	// Migrating is true on both hosts of a live migration.
	Migrating bool
	// TakenMACs holds those of its allowed address pairs that another port of the network is in use with.
	TakenMACs []resource.MAC
}

// Filtered reports whether what a port sends is checked, under either firewall driver. Routers and DHCP
// servers are trusted, as they speak for addresses that are not their own.
func Filtered(p resource.Port) bool {
	return p.PortSecurity && !strings.HasPrefix(p.DeviceOwner, "network:")
}

// Update is all the flows that a scope should now have.
type Update struct {
	Scope cookie.Scope
	Flows []flow.Flow
}

// PortScope returns the scope of a port's own flows.
func PortScope(id string) cookie.Scope { return cookie.Scope{Kind: cookie.Port, ID: id} }

// Admit returns a port's entry flow, which sends its packets on to the given table.
func Admit(port flow.OFPort, next flow.Table) flow.Flow {
	return flow.Flow{Table: Entry, Priority: PriorityPortEntry, Match: flow.Match{flow.InPort(port)}, Actions: Enter(next)}
}

// AdmitLink returns the entry flow of a patch port, or of an interface of the operator's own.
func AdmitLink(port flow.OFPort) flow.Flow {
	return flow.Flow{Table: Entry, Priority: 1, Match: flow.Match{flow.InPort(port)}, Actions: Enter(Transient)}
}

// Enter lets a frame into the integration bridge, which may learn its source.
func Enter(next flow.Table) flow.Actions {
	return flow.Actions{flow.Resubmit{Table: LearnSource}, flow.Goto(next)}
}

// DescribeSegment names a segment, as in "vlan physnet1 100".
func DescribeSegment(s resource.Segment) string {
	text := strings.TrimSpace(string(s.Type) + " " + s.PhysicalNetwork)
	if s.ID != 0 {
		text += fmt.Sprint(" ", s.ID)
	}
	return text
}

// LinkLocal returns the IPv6 link-local address that a guest derives from its MAC (RFC 4291, appendix A).
func LinkLocal(m resource.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}
