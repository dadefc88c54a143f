package rpcloop

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/rpc/resource"
)

// remotes is a tunnel network's presence on other hosts.
type remotes struct {
	// known is what the flows should say, and written what they last did.
	known   *knownRemotes
	written *forwarding.Remotes
	// adopted is what the last run knew. It counts until the Source's table is complete.
	adopted *knownRemotes
	tunnels set[*tunnel]
}

// knownRemotes is forwarding.Remotes with endpoints in the place of ports, which come and go.
type knownRemotes struct {
	flood   set[netip.Addr]
	unicast map[resource.MAC]netip.Addr
	arp     map[netip.Addr]resource.MAC
}

func newKnownRemotes() *knownRemotes {
	return &knownRemotes{flood: set[netip.Addr]{}, unicast: map[resource.MAC]netip.Addr{}, arp: map[netip.Addr]resource.MAC{}}
}

func (n *network) remoteScope() cookie.Scope {
	s := n.scope()
	s.Part += ", other hosts"
	return s
}

func (n *network) remotesTask() string { return "remotes of network " + n.key.String() }

// recoverRemotes reads back from br-tun what the last run wrote. The server sends l2population entries
// late, and learned entries have to follow whatever changed in between.
func (l *Loop) recoverRemotes() {
	if l.brTun == nil {
		return
	}
	l.tunnels.installed = forwarding.RecoverRemotes(l.brTun.Installed(forwarding.RemoteTables...))
	l.tunnels.inbound = set[string]{}
	for _, f := range l.brTun.Installed(forwarding.InboundTables...) {
		f.Actions = slices.DeleteFunc(f.Actions, isLearn)
		l.tunnels.inbound.add(f.String())
	}
	if !l.Config.Agent.L2Population {
		return
	}
	endpoints := map[flow.OFPort]netip.Addr{}
	for _, t := range l.tunnels.byName {
		endpoints[t.port] = t.key.remote
	}
	l.tunnels.recovered = map[flow.VLAN]*knownRemotes{}
	for vlan, r := range l.tunnels.installed {
		known := newKnownRemotes()
		for _, port := range r.Flood {
			known.flood.add(endpoints[port])
		}
		for mac, port := range r.Unicast {
			known.unicast[mac] = endpoints[port]
		}
		known.arp, l.tunnels.recovered[vlan] = r.ARP, known
	}
}

// readRemotes asks the Source about a network, and claims the tunnels that its answer needs.
func (l *Loop) readRemotes(n *network) {
	agent := l.Config.Agent
	known := newKnownRemotes()
	n.known = known
	if n.bridge != l.brTun || !agent.L2Population && !agent.ARPResponder {
		return
	}
	told := l.Source.Remotes(n.key.id)
	if told.Complete {
		n.adopted = nil
	} else if n.adopted != nil {
		maps.Copy(known.flood, n.adopted.flood)
		maps.Copy(known.unicast, n.adopted.unicast)
		maps.Copy(known.arp, n.adopted.arp)
	}
	known.flood.add(told.Flood...)
	for _, s := range told.FDB {
		known.unicast[s.MAC] = s.Endpoint
		if s.IP.Is4() {
			known.arp[s.IP] = s.MAC
		}
	}
	if !agent.ARPResponder {
		clear(known.arp)
	}
	if !agent.L2Population {
		known.flood, known.unicast = nil, nil
		return
	}

	needed := set[*tunnel]{}
	for _, endpoint := range slices.AppendSeq(slices.Collect(maps.Keys(known.flood)), maps.Values(known.unicast)) {
		if l.reachable(endpoint) {
			needed.add(l.tunnels.get(tunnelKey{n.key.segment.Type, endpoint}))
		}
	}
	l.useTunnels(n, needed, told.Complete)
}

// useTunnels replaces the set of tunnels that a network names.
func (l *Loop) useTunnels(n *network, needed set[*tunnel], complete bool) {
	ts := &l.tunnels
	for t := range n.tunnels {
		if !needed.has(t) {
			delete(t.users, n)
			if len(t.users) == 0 {
				ts.dirty.add(t)
			}
		}
	}
	for t := range needed {
		if len(t.users) == 0 {
			ts.dirty.add(t)
		}
		t.users.add(n)
	}
	n.tunnels = needed
	delete(ts.incomplete, n)
	if !complete {
		ts.incomplete.add(n)
	}
}

// writeRemotes makes the flows to other hosts again, for the networks that may have changed.
func (l *Loop) writeRemotes(w *work) {
	if l.tunnels.meshChanged {
		l.tunnels.meshChanged = false
		l.dirtyRemotes.add(slices.Collect(maps.Values(l.networksByKey))...)
	}
	meshes := map[resource.NetworkType][]flow.OFPort{}
	for n := range take(&l.dirtyRemotes) {
		if n.bridge == nil || n.bridge != l.brTun {
			continue
		}
		kind := n.key.segment.Type
		r := l.resolve(kind, n.known)
		if !l.Config.Agent.L2Population {
			if meshes[kind] == nil {
				meshes[kind] = l.meshPorts(kind)
			}
			r.Flood = meshes[kind]
		}
		w.write(l.brTun, func(c *flowmgr.Change) error {
			if err := c.Set(l.forwardingOwner, n.remoteScope(), forwarding.ToTunnels(n.model(), r)); err != nil {
				return err
			}
			err := l.unlearn(c, n, r)
			n.written = r
			return err
		}, func(err error) {
			l.flowOutcome(n.remotesTask(), err, func() { l.markNetworks(func(other *network) bool { return other == n }) })
		})
	}
}

// resolve turns endpoints into port numbers, and leaves out those that have none yet.
func (l *Loop) resolve(kind resource.NetworkType, known *knownRemotes) *forwarding.Remotes {
	r := forwarding.NewRemotes()
	r.ARP = known.arp
	port := func(endpoint netip.Addr) flow.OFPort {
		if t := l.tunnels.byKey[tunnelKey{kind, endpoint}]; t != nil && !t.doomed {
			return t.port
		}
		return 0
	}
	for endpoint := range known.flood {
		if p := port(endpoint); p != 0 {
			r.Flood = append(r.Flood, p)
		}
	}
	slices.Sort(r.Flood)
	for mac, endpoint := range known.unicast {
		if p := port(endpoint); p != 0 {
			r.Unicast[mac] = p
		}
	}
	return r
}

func (l *Loop) meshPorts(kind resource.NetworkType) []flow.OFPort {
	var ports []flow.OFPort
	for _, t := range l.tunnels.byName {
		if t.key.kind == kind && t.port != 0 && !t.doomed {
			ports = append(ports, t.port)
		}
	}
	slices.Sort(ports)
	return ports
}
