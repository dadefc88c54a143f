package rpcloop

import (
	"net"

	"github.com/l2agent/l2agent/agent/internal/conntrack"
	"github.com/l2agent/l2agent/internal/control"
)

func (l *Loop) newFlusher() *conntrack.Flusher {
	return conntrack.NewFlusher(l.conntrackTable(), func(err error) {
		const task = "removing old connections"
		if l.view.setProblem(task, err) {
			l.Log.WithField("task", task).WithError(err).Error("task failed; retrying")
		}
		l.inbox.bell.Ring()
	})
}

func (l *Loop) conntrackTable() conntrack.Table {
	viaSwitch := conntrack.Switch{WithConnection: l.brInt.WithConnection}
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

// connections picks those of the port's fixed addresses.
func (at *attachment) connections() (targets []conntrack.Target) {
	for _, ip := range at.FixedIPs {
		if ip.Addr.IsValid() && !ip.Addr.Unmap().IsUnspecified() {
			targets = append(targets, conntrack.Target{Zone: uint16(at.LocalVLAN), Addr: ip.Addr})
		}
	}
	return targets
}

func (l *Loop) flushConnections(at *attachment) {
	if l.firewall.Stateful() {
		l.flusher.Flush(at.connections()...)
	}
}

// awaitFlush reports whether a new port has to wait, because it would inherit connections.
func (l *Loop) awaitFlush(p *port) bool {
	at := p.at
	if !at.network.departing && !l.flusher.Pending(append(at.connections(), at.network.zone())...) {
		return false
	}
	l.flushing.add(p.id)
	l.setState(p, control.PortBuild, "waiting for old connections to be removed")
	return true
}
