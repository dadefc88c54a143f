package network

import (
	"errors"
	"net"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/rpc/resource"
)

// ConntrackTable returns the quickest way to the connections of a switch that has made its bridges.
func ConntrackTable(cfg *config.Config, brInt *flowmgr.Bridge, log *logrus.Entry) conntrack.Table {
	viaSwitch := conntrack.Switch{WithConnection: brInt.WithConnection, RunDir: cfg.OVS.RunDir, DatapathType: cfg.OVS.DatapathType}
	// The kernel's datapath shows as this device, and tracks connections, in the network namespace of its switch.
	_, err := net.InterfaceByName("ovs-system")
	if err != nil || cfg.OVS.DatapathType != "system" || cfg.DryRun {
		return viaSwitch
	}
	var kernel conntrack.Kernel
	if err := kernel.Check(); err != nil {
		log.WithError(err).Warn("the kernel's connections are out of reach, so ovs-vswitchd removes them, slowly; give the agent CAP_NET_ADMIN")
		return viaSwitch
	}
	return kernel
}

// zone picks all connections of the network.
func (n *Network) zone() conntrack.Target { return conntrack.Target{Zone: uint16(n.VLAN)} }

// extensionZones picks all connections that extensions have for a local VLAN.
func extensionZones(firstZones []uint16, vlan flow.VLAN) (targets []conntrack.Target) {
	for _, first := range firstZones {
		targets = append(targets, conntrack.Target{Zone: first + uint16(vlan)})
	}
	return targets
}

// connections picks those of some fixed addresses on the network.
func (n *Network) connections(ips []resource.FixedIP) (targets []conntrack.Target) {
	for _, ip := range ips {
		if ip.Addr.IsValid() && !ip.Addr.Unmap().IsUnspecified() {
			targets = append(targets, conntrack.Target{Zone: uint16(n.VLAN), Addr: ip.Addr})
		}
	}
	return targets
}

// hasAddress reports whether a port that is attached to the network has this fixed address.
func (n *Network) hasAddress(ip resource.FixedIP) bool {
	for _, ips := range n.ports {
		if includes(ips, ip) {
			return true
		}
	}
	return false
}

func includes(ips []resource.FixedIP, ip resource.FixedIP) bool {
	return slices.ContainsFunc(ips, func(other resource.FixedIP) bool { return other.Addr == ip.Addr })
}

func without(ips, others []resource.FixedIP) []resource.FixedIP {
	return slices.DeleteFunc(slices.Clone(ips), func(ip resource.FixedIP) bool { return includes(others, ip) })
}

// ClaimAddresses has the connections removed that a port would inherit with these addresses.
func (m *Manager) ClaimAddresses(n *Network, ips []resource.FixedIP) {
	if m.opts.Stateful {
		m.opts.Flusher.Claim(n.connections(ips)...)
	}
}

// releaseAddresses is for addresses that a port no longer has. Its successor may have claimed them already.
func (m *Manager) releaseAddresses(n *Network, ips []resource.FixedIP) {
	if !m.opts.Stateful {
		return
	}
	m.opts.Flusher.Release(n.connections(ips)...)
	taken := slices.DeleteFunc(slices.Clone(ips), func(ip resource.FixedIP) bool { return !n.hasAddress(ip) })
	m.ClaimAddresses(n, taken)
}

// UpdateAddresses follows a port that stays on its network, and may have other fixed addresses now.
func (m *Manager) UpdateAddresses(n *Network, p resource.Port) {
	before := n.ports[p.ID]
	n.ports[p.ID] = p.FixedIPs
	m.releaseAddresses(n, without(before, p.FixedIPs))
	m.ClaimAddresses(n, without(p.FixedIPs, before))
}

// OldConnections reports whether a new port would inherit connections, and why they cannot be removed, if they cannot.
func (m *Manager) OldConnections(n *Network, portID string) (bool, error) {
	targets := append(n.connections(n.ports[portID]), n.zone())
	targets = append(targets, extensionZones(m.opts.FirstZones, n.VLAN)...)
	if !n.portLeaving && !m.opts.Flusher.Pending(targets...) {
		return false, nil
	}
	err := m.opts.Flusher.Err(targets...)
	if errors.Is(err, flowmgr.ErrDisconnected) {
		return true, nil
	}
	return true, err
}
