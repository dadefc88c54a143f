package dvr

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const centralisedSNAT = "network:router_centralized_snat"

// served reports whether a port is of a kind for which Neutron brings a router to its host, or is the way out.
func served(p resource.Port) bool {
	switch p.DeviceOwner {
	case "network:dhcp", "trunk:subport", "neutron:LOADBALANCER", "neutron:LOADBALANCERV2", centralisedSNAT:
		return true
	}
	return strings.HasPrefix(p.DeviceOwner, "compute:")
}

// Options configures a Planner.
type Options struct {
	// Uplink returns br-int's patch port towards a segment, or 0. Invalidate must follow a change of its answer.
	Uplink func(resource.Segment) flow.OFPort
}

// Planner plans br-int's flows for router interfaces and for the ports that they serve.
type Planner struct {
	opts     Options
	ports    map[string]pipeline.Port
	networks map[flow.VLAN]*network
	dirty    set.Set[string]
	// written holds the ports that may have flows.
	written set.Set[string]
}

// network indexes the routers and the served ports of one local VLAN.
type network struct {
	routers, served set.Set[string]
	// holders finds the served ports that receive for a MAC address.
	holders map[resource.MAC]set.Set[string]
}

// New returns a Planner with no ports.
func New(opts Options) *Planner {
	return &Planner{opts: opts, ports: map[string]pipeline.Port{}, networks: map[flow.VLAN]*network{}, dirty: set.Of[string](), written: set.Of[string]()}
}

func macsOf(p resource.Port) []resource.MAC { return append(source.PairMACs(p), p.MAC) }

// SetPort notes a wired port of any kind.
func (pl *Planner) SetPort(p pipeline.Port) {
	pl.RemovePort(p.ID)
	if !IsRouter(p.Port) && (!served(p.Port) || p.Segment.Type == resource.Local) {
		return
	}
	n := pl.networks[p.LocalVLAN]
	if n == nil {
		n = &network{routers: set.Of[string](), served: set.Of[string](), holders: map[resource.MAC]set.Set[string]{}}
		pl.networks[p.LocalVLAN] = n
	}
	pl.ports[p.ID] = p
	if IsRouter(p.Port) {
		n.routers.Add(p.ID)
	} else {
		n.served.Add(p.ID)
		for _, mac := range macsOf(p.Port) {
			if n.holders[mac] == nil {
				n.holders[mac] = set.Of[string]()
			}
			n.holders[mac].Add(p.ID)
		}
	}
	pl.touch(n, p)
}

// RemovePort forgets a port, if it is known.
func (pl *Planner) RemovePort(id string) {
	p, known := pl.ports[id]
	if !known {
		return
	}
	n := pl.networks[p.LocalVLAN]
	pl.touch(n, p)
	delete(pl.ports, id)
	delete(n.routers, id)
	delete(n.served, id)
	for _, mac := range macsOf(p.Port) {
		delete(n.holders[mac], id)
		if len(n.holders[mac]) == 0 {
			delete(n.holders, mac)
		}
	}
	if len(n.routers)+len(n.served) == 0 {
		delete(pl.networks, p.LocalVLAN)
	}
}

// touch marks the ports whose flows depend on p, itself included.
func (pl *Planner) touch(n *network, p pipeline.Port) {
	if IsRouter(p.Port) {
		maps.Copy(pl.dirty, n.routers)
		maps.Copy(pl.dirty, n.served)
		return
	}
	for _, mac := range macsOf(p.Port) {
		maps.Copy(pl.dirty, n.holders[mac])
	}
}

// Invalidate has the flows of these ports made again or, with none named, those of all.
func (pl *Planner) Invalidate(ports ...string) {
	if len(ports) == 0 {
		ports = slices.Collect(maps.Keys(pl.ports))
	}
	for _, id := range ports {
		pl.dirty.Add(id)
		pl.written.Add(id)
	}
}

// Updates returns the scopes that may have changed since the last call, given the host's DVR MAC. They belong
// in one bundle with the same ports' filters.
func (pl *Planner) Updates(host resource.MAC) []pipeline.Update {
	var updates []pipeline.Update
	for _, id := range set.Sorted(pl.dirty.Take()) {
		flows := pl.flows(id, host)
		if pl.written.Has(id) || len(flows) > 0 {
			updates = append(updates, pipeline.Update{Scope: pipeline.PortScope(id), Flows: flows})
		}
		delete(pl.written, id)
		if len(flows) > 0 {
			pl.written.Add(id)
		}
	}
	return updates
}

func (pl *Planner) flows(id string, host resource.MAC) []flow.Flow {
	p, known := pl.ports[id]
	if !known {
		return nil
	}
	patch := pl.opts.Uplink(p.Segment)
	if patch == 0 {
		return nil
	}
	n := pl.networks[p.LocalVLAN]
	in := arrivalOf(p, patch)
	if IsRouter(p.Port) {
		first := func(ipv6 bool) bool {
			return pl.router(n, func(ip resource.FixedIP) bool { return ip.Addr.Is6() == ipv6 }).ID == id
		}
		return routerPlan{Port: p, arrival: in, host: host, first4: first(false), first6: first(true)}.flows()
	}
	var flows []flow.Flow
	for _, mac := range macsOf(p.Port) {
		// The flows for an address are in the scope of its first holder.
		holders := pl.holders(n, mac)
		if len(holders) == 0 || holders[0].ID != id {
			continue
		}
		s := receiver{arrival: in, mac: mac, routerless: p.DeviceOwner == centralisedSNAT}
		s.gateway4, s.gateway6 = pl.gateways(n, p.Port)
		flows = append(flows, s.flows()...)
	}
	return flows
}

// holders returns, by id, the ports that get routed frames for a MAC address. A port that has it as its own
// shares it with none. The SNAT port needs no router beside it: it answers straight to the guests.
func (pl *Planner) holders(n *network, mac resource.MAC) []pipeline.Port {
	var holders []pipeline.Port
	for _, id := range set.Sorted(n.holders[mac]) {
		p := pl.ports[id]
		v4, v6 := pl.gateways(n, p.Port)
		switch {
		case cmp.Or(v4, v6) == resource.MAC{} && p.DeviceOwner != centralisedSNAT:
		case p.MAC == mac:
			return []pipeline.Port{p}
		default:
			holders = append(holders, p)
		}
	}
	return holders
}

// gateways returns the MAC addresses of the routers on a port's subnets. For a family that it has only in an
// address pair, any of the network's routers will do.
func (pl *Planner) gateways(n *network, p resource.Port) (v4, v6 resource.MAC) {
	find := func(ipv6 bool) resource.MAC {
		anywhere := !hasFamily(p, ipv6) && slices.ContainsFunc(p.AllowedAddressPairs, func(a resource.AddressPair) bool { return a.Prefix.Addr().Is6() == ipv6 })
		return pl.router(n, func(ip resource.FixedIP) bool {
			onSubnet := func(own resource.FixedIP) bool { return own.SubnetID == ip.SubnetID }
			return ip.Addr.Is6() == ipv6 && (anywhere || slices.ContainsFunc(p.FixedIPs, onSubnet))
		}).MAC
	}
	return find(false), find(true)
}

// router returns the router with the lowest address that fits, or the zero Port. A routed frame does not say
// which of a subnet's routers it came through, and the gateway usually has the first address.
func (pl *Planner) router(n *network, fits func(resource.FixedIP) bool) (best pipeline.Port) {
	var lowest netip.Addr
	for id := range n.routers {
		r := pl.ports[id]
		for _, ip := range r.FixedIPs {
			if fits(ip) && (!lowest.IsValid() || cmp.Or(ip.Addr.Compare(lowest), cmp.Compare(id, best.ID)) < 0) {
				best, lowest = r, ip.Addr
			}
		}
	}
	return best
}
