package rpcloop

import (
	"errors"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

var errNotLinked = errors.New("is not linked to the integration bridge")

// networkKey names a segment of a network. Each has a local VLAN of its own.
type networkKey struct {
	id      string
	segment resource.Segment
}

func keyOf(p resource.Port) networkKey { return networkKey{p.NetworkID, p.Segment} }

func (k networkKey) String() string { return k.id + " (" + pipeline.DescribeSegment(k.segment) + ")" }

// network is a segment with ports on this host.
type network struct {
	key  networkKey
	vlan flow.VLAN
	// bridge is the way out of the host, and nil for a local network.
	bridge *bridge
	ports  set[*port]
	// err says why the network's flows are not in place.
	err error
	// departing is true in the pass that removes a port's flows, after which its connections can be flushed.
	departing bool
	// vetted is true once the flows that it may have learned in an earlier life have been dealt with.
	vetted bool
	remotes
}

func (n *network) scope() cookie.Scope {
	return cookie.Scope{Kind: cookie.Network, ID: n.key.id, Part: pipeline.DescribeSegment(n.key.segment)}
}

func (n *network) model() forwarding.Network {
	return forwarding.Network{Segment: n.key.segment, LocalVLAN: n.vlan}
}

type networks struct {
	networksByKey map[networkKey]*network
	networksByID  map[string][]*network
	// bySegment guards against two networks on one segment, which would hear each other.
	bySegment                   map[resource.Segment]*network
	dirtyNetworks, dirtyRemotes set[*network]
	vlans                       vlans
}

func newNetworks() networks {
	return networks{
		networksByKey: map[networkKey]*network{}, networksByID: map[string][]*network{}, bySegment: map[resource.Segment]*network{},
		dirtyNetworks: set[*network]{}, dirtyRemotes: set[*network]{},
	}
}

func (l *Loop) markNetworks(which func(*network) bool) {
	for _, n := range l.networksByKey {
		if which(n) {
			l.dirtyNetworks.add(n)
		}
	}
}

// join returns the network of a bound port, setting it up if the port is its first.
func (l *Loop) join(p *port) (*network, error) {
	key := keyOf(p.binding.Port)
	n := l.networksByKey[key]
	if other := l.bySegment[key.segment]; other != nil && other != n && len(other.ports) > 0 {
		return nil, fmt.Errorf("its segment is in use by network %s; give each network a segment of its own", other.key)
	}
	if n == nil {
		n = &network{key: key, ports: set[*port]{}}
		var err error
		n.bridge, err = l.uplink(key.segment)
		if err != nil {
			return nil, err
		}
		err = l.assignVLAN(n)
		if err != nil {
			return nil, err
		}
		l.networksByKey[key], l.networksByID[key.id] = n, append(l.networksByID[key.id], n)
		l.dirtyNetworks.add(n)
	}
	if len(n.ports) == switching.MaxPorts {
		return nil, fmt.Errorf("network %s has %d ports on this host, which is the most; move some to other hosts", n.key, switching.MaxPorts)
	}
	if n.bridge != nil {
		l.bySegment[key.segment] = n
	}
	n.ports.add(p)
	return n, nil
}

// uplink returns the bridge by which a segment leaves the host.
func (l *Loop) uplink(s resource.Segment) (*bridge, error) {
	switch {
	case s.Type == resource.Local:
		return nil, nil
	case s.Type.Tunneled() && !slices.Contains(l.Config.Agent.TunnelTypes, s.Type):
		return nil, fmt.Errorf("this host has no %s tunnels; add %[1]s to [agent] tunnel_types", s.Type)
	case s.Type.Tunneled():
		return l.brTun, nil
	case s.Type != resource.Flat && s.Type != resource.VLAN:
		return nil, fmt.Errorf("network type %q is not supported", s.Type)
	case l.physical[s.PhysicalNetwork] == nil:
		return nil, fmt.Errorf("physical network %q has no bridge; add it to [ovs] bridge_mappings", s.PhysicalNetwork)
	default:
		return l.physical[s.PhysicalNetwork], nil
	}
}

// uplinkPort returns br-int's patch port towards a segment, or 0 if there is none.
func (l *Loop) uplinkPort(s resource.Segment) flow.OFPort {
	if br, err := l.uplink(s); err == nil && br != nil {
		return br.far.port
	}
	return 0
}

func (l *Loop) assignVLAN(n *network) error {
	if vlan := l.vlans.recovered[n.key]; vlan != 0 {
		delete(l.vlans.recovered, n.key)
		l.flusher.Inherit(uint16(vlan))
		n.vlan, n.adopted, n.written = vlan, l.tunnels.recovered[vlan], l.tunnels.installed[vlan]
		return nil
	}
	vlan, err := l.vlans.allocate()
	if err != nil {
		return err
	}
	n.vlan = vlan
	// The VLAN is also the conntrack zone, and whoever had it last may have been stopped at any point.
	l.flusher.Flush(n.zone())
	return nil
}

// leave takes a port off its network, which goes at the end of the pass if it is empty by then.
func (l *Loop) leave(n *network, p *port) {
	delete(n.ports, p)
	if len(n.ports) == 0 {
		l.dirtyNetworks.add(n)
	}
}

func (l *Loop) processNetworks(w *work) {
	for n := range take(&l.dirtyNetworks) {
		if len(n.ports) == 0 {
			l.removeNetwork(w, n)
		} else if n.bridge != nil {
			l.writeNetwork(w, n)
		}
	}
}

func (l *Loop) writeNetwork(w *work, n *network) {
	br := n.bridge
	var outer, inner []flow.Flow
	switch {
	case !br.linked():
	case br == l.brTun:
		outer = forwarding.FromTunnels(n.model(), br.near.port, uint32(l.Config.OVS.BridgeMACTableSize))
	default:
		outer = []flow.Flow{forwarding.ToPhysical(n.model(), br.near.port, l.routers.providerTable())}
		inner = []flow.Flow{forwarding.FromPhysical(n.model(), br.far.port)}
	}
	if br == l.brTun {
		l.dirtyRemotes.add(n)
	}

	var outerErr error
	failedBefore := n.err != nil
	w.write(br, func(c *flowmgr.Change) error {
		err := c.Set(l.forwardingOwner, n.scope(), outer)
		if br == l.brTun && !n.vetted && !l.learnedHolds(n, outer) {
			err = errors.Join(err, c.Unlearn(l.forwardingOwner, n.scope(), pipeline.Unicast, nil))
		}
		return err
	}, func(err error) { outerErr, n.vetted = err, n.vetted || err == nil })
	w.write(l.brInt, func(c *flowmgr.Change) error { return c.Set(l.forwardingOwner, n.scope(), inner) }, func(err error) {
		n.err = errors.Join(outerErr, err)
		l.flowOutcome("network "+n.key.String(), n.err, func() { l.markNetworks(func(other *network) bool { return other == n }) })
		// During a takeover the link is the one that the Python agent guarded.
		if n.err == nil && !br.guarded && (!br.linked() || !l.brInt.held) {
			n.err = fmt.Errorf("bridge %s %w", br.name, errNotLinked)
		}
		if failedBefore && n.err == nil {
			for p := range n.ports {
				l.retryNow(p)
			}
		}
	})
}

func (l *Loop) removeNetwork(w *work, n *network) {
	if n.bridge != nil {
		for _, br := range []*bridge{n.bridge, l.brInt} {
			w.remove(br, func(c *flowmgr.Change) {
				c.Drop(l.forwardingOwner, n.scope())
				c.Drop(l.forwardingOwner, n.remoteScope())
			})
		}
	}
	l.useTunnels(n, nil, true)
	l.outcome("network "+n.key.String(), nil, nil)
	l.outcome(n.remotesTask(), nil, nil)
	delete(l.dirtyRemotes, n)
	delete(l.networksByKey, n.key)
	if l.bySegment[n.key.segment] == n {
		delete(l.bySegment, n.key.segment)
	}
	siblings := slices.DeleteFunc(l.networksByID[n.key.id], func(other *network) bool { return other == n })
	l.networksByID[n.key.id] = siblings
	if len(siblings) == 0 {
		delete(l.networksByID, n.key.id)
	}
	l.vlans.allocated[n.vlan] = false
}
