package rpcloop

import (
	"errors"
	"net"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/conntrack"
	"github.com/l2agent/l2agent/rpc/resource"
)

func (l *Loop) newFlusher() *conntrack.Flusher {
	return conntrack.NewFlusher(l.conntrackTable(), l.Log, func(err error) {
		const task = "removing old connections"
		if l.view.setProblem(task, err) {
			l.Log.WithField("task", task).WithError(err).Error("task failed; retrying")
		}
		l.inbox.bell.Ring()
	})
}

func (l *Loop) conntrackTable() conntrack.Table {
	viaSwitch := conntrack.Switch{WithConnection: l.brInt.WithConnection, RunDir: l.Config.OVS.RunDir, DatapathType: l.Config.OVS.DatapathType}
	// The kernel's datapath shows as this device, and tracks connections, in the network namespace of its switch.
	_, err := net.InterfaceByName("ovs-system")
	if err != nil || l.Config.OVS.DatapathType != "system" || l.Config.DryRun {
		return viaSwitch
	}
	var kernel conntrack.Kernel
	if err := kernel.Check(); err != nil {
		l.Log.WithError(err).Warn("the kernel's connections are out of reach, so ovs-vswitchd removes them, slowly; give the agent CAP_NET_ADMIN")
		return viaSwitch
	}
	return kernel
}

// zone picks all connections of the network.
func (n *network) zone() conntrack.Target { return conntrack.Target{Zone: uint16(n.vlan)} }

// connections picks those of some fixed addresses on the network.
func (n *network) connections(ips []resource.FixedIP) (targets []conntrack.Target) {
	for _, ip := range ips {
		if ip.Addr.IsValid() && !ip.Addr.Unmap().IsUnspecified() {
			targets = append(targets, conntrack.Target{Zone: uint16(n.vlan), Addr: ip.Addr})
		}
	}
	return targets
}

// hasAddress reports whether a port that is attached to the network has this fixed address.
func (n *network) hasAddress(ip resource.FixedIP) bool {
	for p := range n.ports {
		if p.at != nil && includes(p.at.FixedIPs, ip) {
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

// claimAddresses has the connections removed that a port would inherit with these addresses.
func (l *Loop) claimAddresses(n *network, ips []resource.FixedIP) {
	if l.firewall.Stateful() {
		l.flusher.Claim(n.connections(ips)...)
	}
}

// releaseAddresses is for addresses that a port no longer has. Its successor may have claimed them already.
func (l *Loop) releaseAddresses(n *network, ips []resource.FixedIP) {
	if !l.firewall.Stateful() {
		return
	}
	l.flusher.Release(n.connections(ips)...)
	taken := slices.DeleteFunc(slices.Clone(ips), func(ip resource.FixedIP) bool { return !n.hasAddress(ip) })
	l.claimAddresses(n, taken)
}

// changeAddresses follows a port that stays attached, and had other fixed addresses before.
func (l *Loop) changeAddresses(at *attachment, before []resource.FixedIP) {
	l.releaseAddresses(at.network, without(before, at.FixedIPs))
	l.claimAddresses(at.network, without(at.FixedIPs, before))
}

// listInheritedConnections spares new ports a flush in the zones that the last run left.
func (l *Loop) listInheritedConnections() {
	if l.firewall.Stateful() && !l.Config.DryRun {
		l.flusher.ListInherited()
	}
}

// awaitFlush reports whether a new port has to wait, because it would inherit connections.
func (l *Loop) awaitFlush(p *port) bool {
	n := p.at.network
	targets := append(n.connections(p.at.FixedIPs), n.zone())
	if !n.departing && !l.flusher.Pending(targets...) {
		return false
	}
	l.flushing.add(p.id)
	err := l.flusher.Err(targets...)
	if err == nil || errors.Is(err, flowmgr.ErrDisconnected) {
		l.setState(p, control.PortBuild, "waiting for old connections to be removed")
	} else {
		l.setState(p, control.PortError, "old connections cannot be removed, so the port stays shut: "+err.Error())
	}
	return true
}
