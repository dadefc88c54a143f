package rpcloop

import (
	"errors"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/flows/dvr"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

// routerSource is a Source that supports distributed routers. It knows the MACs by the time that it is
// ready, and tells of a change as one of its peers.
type routerSource interface {
	DVRMACs() (own resource.MAC, others []resource.MAC)
}

// routers is the state of distributed routing. Its methods do nothing if it is nil, which it is with the option off.
type routers struct {
	loop    *Loop
	owner   *flowmgr.Owner
	source  routerSource
	planner *dvr.Planner

	own resource.MAC
	// peers holds the other hosts' DVR MACs, and links the patch ports that their flows and the planner's name.
	peers set[resource.MAC]
	links []flow.OFPort
	// guards holds, by port, the flows that keep a router's MAC address on the host.
	guards map[string]*guard

	macsChanged bool
	dirtyPeers  set[resource.MAC]
	dirtyGuards set[string]
}

// guard is what an outer bridge was last told about a router's interface.
type guard struct {
	bridge *bridge
	at     *attachment
	// inForce is true once the switch has acknowledged that.
	inForce bool
}

// coreOwners names the core's owners of flows by rank, less those that are turned off, whose flows are then stale.
func (l *Loop) coreOwners() []string {
	return slices.DeleteFunc([]string{pipeline.ForwardingOwner, pipeline.FirewallOwner, pipeline.DVROwner}, func(name string) bool {
		return name == pipeline.DVROwner && !l.Config.Agent.DistributedRouting
	})
}

func (l *Loop) newRouters() (*routers, error) {
	if !l.Config.Agent.DistributedRouting {
		return nil, nil
	}
	source, ok := l.Source.(routerSource)
	if !ok {
		return nil, errors.New("[agent] enable_distributed_routing: only neutron-server can give this host a DVR MAC; turn the option off")
	}
	return &routers{
		loop: l, source: source, owner: l.owners[slices.Index(l.coreOwners(), pipeline.DVROwner)],
		planner: dvr.New(dvr.Options{Uplink: l.uplinkPort}),
		peers:   set[resource.MAC]{}, guards: map[string]*guard{},
		macsChanged: true, dirtyPeers: set[resource.MAC]{}, dirtyGuards: set[string]{},
	}, nil
}

// providerTable returns the table in which a physical bridge turns local VLANs into provider ones.
func (r *routers) providerTable() flow.Table {
	if r == nil {
		return pipeline.Entry
	}
	return pipeline.ToProvider
}

// setBase adds to the change that has a bridge's other base flows, so that those are never there alone.
func (r *routers) setBase(c *flowmgr.Change, br *bridge) error {
	switch {
	case r == nil:
		return nil
	case br.role == pipeline.Integration:
		return c.Set(r.owner, cookie.Scope{}, dvr.IntegrationBase())
	default:
		return c.Set(r.owner, cookie.Scope{}, dvr.OuterBase(dvr.Link{Role: br.role, Port: br.near.port}))
	}
}

func (r *routers) synced(c *flowmgr.Change) {
	if r != nil {
		c.Synced(r.owner)
	}
}

func (r *routers) hear(peersChanged bool) {
	if r != nil && peersChanged {
		r.macsChanged = true
	}
}

// clears reports whether a new port may go on to get its flows. A router's interface could send with
// those, so it waits until the switch has acknowledged its guard.
func (r *routers) clears(p *port) bool {
	if r == nil || !dvr.IsRouter(p.at.Port.Port) {
		return true
	}
	if g := r.guards[p.id]; g != nil && g.at == p.at && g.inForce {
		return true
	}
	r.dirtyGuards.add(p.id)
	r.loop.setState(p, control.PortBuild, "waiting for the flows that keep the router's MAC address on this host")
	return false
}

// setPort is called whenever a port's own flows are written.
func (r *routers) setPort(p pipeline.Port) {
	if r == nil {
		return
	}
	r.planner.SetPort(p)
	if dvr.IsRouter(p.Port) || r.guards[p.ID] != nil {
		r.dirtyGuards.add(p.ID)
	}
}

// removePort is called when a port is detached. Its guard stays until br-int has stopped admitting it.
func (r *routers) removePort(w *work, id string) {
	if r == nil {
		return
	}
	r.planner.RemovePort(id)
	if r.guards[id] != nil {
		w.write(r.loop.brInt, func(*flowmgr.Change) error { return nil }, func(error) {
			r.dirtyGuards.add(id)
			r.loop.inbox.bell.Ring()
		})
	}
}

// write plans the flows for all that has changed, after the pass has dealt with the ports.
func (r *routers) write(w *work) {
	if r == nil {
		return
	}
	r.readMACs()
	r.readLinks()
	r.writePeers(w)
	for id := range take(&r.dirtyGuards) {
		r.writeGuard(w, id)
	}
	for _, u := range r.planner.Updates(r.own) {
		w.write(r.loop.brInt, func(c *flowmgr.Change) error { return c.Set(r.owner, u.Scope, u.Flows) }, func(err error) {
			r.loop.flowOutcome("routing for port "+u.Scope.ID, err, func() { r.planner.Invalidate(u.Scope.ID) })
		})
	}
}

func (r *routers) readMACs() {
	if !r.macsChanged {
		return
	}
	r.macsChanged = false
	own, others := r.source.DVRMACs()
	if own != r.own {
		r.own = own
		r.loop.Log.WithField("mac", own.String()).Info("routing is distributed; this host has its DVR MAC")
		r.dirtyGuards.add(slices.Collect(maps.Keys(r.guards))...)
		r.planner.Invalidate()
	}
	gone := take(&r.peers)
	for _, mac := range others {
		if !gone.has(mac) {
			r.dirtyPeers.add(mac)
		}
		delete(gone, mac)
		r.peers.add(mac)
	}
	maps.Copy(r.dirtyPeers, gone)
}

func (r *routers) readLinks() {
	var links []flow.OFPort
	for _, br := range r.loop.outerBridges() {
		links = append(links, br.near.port, br.far.port)
	}
	if !slices.Equal(links, r.links) {
		r.links = links
		maps.Copy(r.dirtyPeers, r.peers)
		r.planner.Invalidate()
	}
}

func (r *routers) writePeers(w *work) {
	if len(r.dirtyPeers) == 0 {
		return
	}
	dirty := take(&r.dirtyPeers)
	write := func(br *bridge, flowsOf func(resource.MAC) []flow.Flow) {
		w.write(br, func(c *flowmgr.Change) error {
			for mac := range dirty {
				var flows []flow.Flow
				if r.peers.has(mac) {
					flows = flowsOf(mac)
				}
				if err := c.Set(r.owner, cookie.Scope{Kind: cookie.Named, ID: "hosts", Part: mac.String()}, flows); err != nil {
					return err
				}
			}
			return nil
		}, func(err error) {
			task := "other hosts' DVR MACs on " + br.name
			// The task has one retry, which must cover the earlier failures too.
			earlier := r.loop.retries[task]
			r.loop.flowOutcome(task, err, func() {
				maps.Copy(r.dirtyPeers, dirty)
				if earlier != nil {
					earlier()
				}
			})
		})
	}
	var links []dvr.Link
	for _, br := range r.loop.outerBridges() {
		links = append(links, dvr.Link{Role: br.role, Port: br.far.port})
		write(br, func(mac resource.MAC) []flow.Flow {
			return dvr.OuterPeer(mac, dvr.Link{Role: br.role, Port: br.near.port})
		})
	}
	write(r.loop.brInt, func(mac resource.MAC) []flow.Flow { return dvr.IntegrationPeer(mac, links) })
}

// writeGuard makes a port's guard fit its present attachment, if it has one.
func (r *routers) writeGuard(w *work, id string) {
	l, scope, task := r.loop, pipeline.PortScope(id), "guard of router port "+id
	var g *guard
	if p := l.ports[id]; p != nil && p.at != nil && dvr.IsRouter(p.at.Port.Port) {
		g = &guard{bridge: p.at.network.bridge, at: p.at}
	}
	if old := r.guards[id]; old != nil && (g == nil || g.bridge != old.bridge) {
		w.remove(old.bridge, func(c *flowmgr.Change) { c.Drop(r.owner, scope) })
	}
	if g == nil {
		delete(r.guards, id)
		l.outcome(task, nil, nil)
		return
	}
	r.guards[id] = g
	w.write(g.bridge, func(c *flowmgr.Change) error { return c.Set(r.owner, scope, dvr.OuterRouter(g.at.Port, r.own)) }, func(err error) {
		l.flowOutcome(task, err, func() { r.dirtyGuards.add(id) })
		g.inForce = err == nil
		if g.inForce && !g.at.open {
			l.inbox.port(id)
		}
	})
}
