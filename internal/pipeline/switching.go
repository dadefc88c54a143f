package pipeline

import "github.com/l2agent/l2agent/bridge/flow"

// The tables in which the integration bridge finds a frame's receivers. The Python agent uses none of them.
const (
	// Snoop hands multicast to the switch's own IGMP snooping.
	Snoop flow.Table = 96
	// Members floods to a network's ports.
	Members flow.Table = 97
	// LearnSource notes where a frame has come from, in Learned.
	LearnSource flow.Table = 98
	// Learned puts in RegPort where a MAC address was last seen.
	Learned flow.Table = 99
	// Arrival finds a frame's network, and removes its tag.
	Arrival flow.Table = 123
	// Switch sorts frames by their destination.
	Switch flow.Table = 124
	// Pairs lets a frame on to the port in RegPort if it is for one of that port's allowed address pairs.
	Pairs flow.Table = 125
	// Located forwards unicast that is for no port's fixed place, by what Learned has said.
	Located flow.Table = 126
	// OperatorPorts lists the operator's own ports.
	OperatorPorts flow.Table = 127
	// Uplink leads to the network's tunnel bridge or physical bridge.
	Uplink flow.Table = 128
	// Receive outputs a frame to the port in RegPort. The firewall takes those that have yet to meet its rules.
	Receive flow.Table = 129
)

// ArrivedTagged is the bit of RegStages that marks a frame from another bridge, or from a trunk of the operator's.
const ArrivedTagged = 1 << 7

// MayBeRemote reports whether a port's MAC address may be live on another host while the port is wired here: that of a
// router which stands by, or of a guest which is being migrated.
func (p Port) MayBeRemote() bool {
	switch p.DeviceOwner {
	case "network:router_gateway", "network:router_ha_interface", "network:ha_router_replicated_interface", "network:router_centralized_snat":
		return true
	}
	return p.Migrating
}

// HasUnknownMACs reports whether other MAC addresses than its own may live behind a port.
func (p Port) HasUnknownMACs() bool {
	switch p.DeviceOwner {
	case "network:dhcp", "network:floatingip_agent_gateway", "network:router_interface", DistributedRouter:
		return false
	}
	return !Filtered(p.Port) && (p.Migrating || !p.MayBeRemote())
}
