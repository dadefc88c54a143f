// Package routers keeps the flows of distributed routers current: it follows the hosts' DVR MACs, and keeps each
// router's own MAC address from leaving this host. Package dvr makes the flows.
//
// A Routers belongs to the loop's goroutine.
package routers

import (
	"errors"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/flows/dvr"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// macSource is the part of source.Server that distributed routers need.
type macSource interface {
	DVRMACs() (own resource.MAC, others []resource.MAC)
}

// Options holds what a Routers works with.
type Options struct {
	Source  source.Source
	Bridges *topology.Topology
	Tasks   *reconcile.Tasks
	// OnConfined is called with the id of a port for which Confined has become true.
	OnConfined func(portID string)
	// Bell asks for a pass.
	Bell wake.Bell
	Log  *logrus.Entry
}

// Routers is the state of distributed routing. With that off it is nil, and its methods do nothing.
type Routers struct {
	opts    Options
	owner   *flowmgr.Owner
	source  macSource
	planner *dvr.Planner

	macsChanged bool
	own         resource.MAC
	// peers holds the other hosts' DVR MACs, and links the patch ports that their flows and the planner's name.
	peers set.Set[resource.MAC]
	links []flow.OFPort
	// dirtyPeers are to be written, and failedPeers are once their task is retried.
	dirtyPeers, failedPeers set.Set[resource.MAC]

	// interfaces holds the attached ports that are routers', and confinedOn the bridges that have their flows.
	interfaces      map[string]*routerInterface
	confinedOn      map[string]*topology.Bridge
	dirtyInterfaces set.Set[string]
}

// New returns nil unless routing is distributed.
func New(opts Options) (*Routers, error) {
	owner := opts.Bridges.Owners.DVR
	if owner == nil {
		return nil, nil
	}
	macs, ok := opts.Source.(macSource)
	if !ok {
		return nil, errors.New("[agent] enable_distributed_routing: only neutron-server can give this host a DVR MAC; turn the option off")
	}
	return &Routers{
		opts: opts, source: macs, owner: owner, planner: dvr.New(dvr.Options{Uplink: opts.Bridges.UplinkPort}), macsChanged: true,
		peers: set.Of[resource.MAC](), dirtyPeers: set.Of[resource.MAC](), failedPeers: set.Of[resource.MAC](),
		interfaces: map[string]*routerInterface{}, confinedOn: map[string]*topology.Bridge{}, dirtyInterfaces: set.Of[string](),
	}, nil
}

// ProviderTable returns the table in which a physical bridge turns local VLANs into provider ones.
func (r *Routers) ProviderTable() flow.Table {
	if r == nil {
		return pipeline.Entry
	}
	return pipeline.ToProvider
}

// SetBaseFlows adds a bridge's flows that depend on no host and no port to a change.
func (r *Routers) SetBaseFlows(c *flowmgr.Change, br *topology.Bridge) error {
	switch {
	case r == nil || br.Role == pipeline.Extension:
		return nil
	case br.Role == pipeline.Integration:
		return c.Set(r.owner, cookie.Scope{}, dvr.IntegrationBase())
	default:
		return c.Set(r.owner, cookie.Scope{}, dvr.OuterBase(dvr.Link{Role: br.Role, Port: br.OuterPatch()}))
	}
}

// InvalidateMACs has the Source asked for the DVR MACs in the next Sync.
func (r *Routers) InvalidateMACs() {
	if r != nil {
		r.macsChanged = true
	}
}

// Sync plans the flows for all that has changed, after the pass has dealt with the ports.
func (r *Routers) Sync(w *reconcile.Writes) {
	if r == nil {
		return
	}
	r.readMACs()
	r.readLinks()
	r.writePeers(w)
	for id := range r.dirtyInterfaces.Take() {
		r.confine(w, id)
	}
	for _, u := range r.planner.Updates(r.own) {
		edit := func(c *flowmgr.Change) error { return c.Set(r.owner, u.Scope, u.Flows) }
		w.Flows(r.opts.Bridges.Int.Bridge, edit, func(err error) {
			r.opts.Tasks.FlowsDone("routing for port "+u.Scope.ID, err, func() { r.planner.Invalidate(u.Scope.ID) })
		})
	}
}

func (r *Routers) readMACs() {
	if !r.macsChanged {
		return
	}
	r.macsChanged = false
	own, others := r.source.DVRMACs()
	if own != r.own {
		r.own = own
		r.opts.Log.WithField("mac", own.String()).Info("routing is distributed; this host has its DVR MAC")
		r.dirtyInterfaces.Add(slices.Collect(maps.Keys(r.confinedOn))...)
		r.planner.Invalidate()
	}
	gone := r.peers.Take()
	for _, mac := range others {
		if !gone.Has(mac) {
			r.dirtyPeers.Add(mac)
		}
		delete(gone, mac)
		r.peers.Add(mac)
	}
	maps.Copy(r.dirtyPeers, gone)
}

func (r *Routers) readLinks() {
	var links []flow.OFPort
	for _, br := range r.opts.Bridges.Outer() {
		links = append(links, br.OuterPatch(), br.IntPatch())
	}
	if !slices.Equal(links, r.links) {
		r.links = links
		maps.Copy(r.dirtyPeers, r.peers)
		r.planner.Invalidate()
	}
}

func (r *Routers) writePeers(w *reconcile.Writes) {
	if len(r.dirtyPeers) == 0 {
		return
	}
	dirty := r.dirtyPeers.Take()
	var links []dvr.Link
	for _, br := range r.opts.Bridges.Outer() {
		links = append(links, dvr.Link{Role: br.Role, Port: br.IntPatch()})
		r.writePeersOn(w, br, dirty, func(mac resource.MAC) []flow.Flow {
			return dvr.OuterPeer(mac, dvr.Link{Role: br.Role, Port: br.OuterPatch()})
		})
	}
	r.writePeersOn(w, r.opts.Bridges.Int, dirty, func(mac resource.MAC) []flow.Flow { return dvr.IntegrationPeer(mac, links) })
}

func (r *Routers) writePeersOn(w *reconcile.Writes, br *topology.Bridge, macs set.Set[resource.MAC], flowsOf func(resource.MAC) []flow.Flow) {
	edit := func(c *flowmgr.Change) error {
		for mac := range macs {
			var flows []flow.Flow
			if r.peers.Has(mac) {
				flows = flowsOf(mac)
			}
			if err := c.Set(r.owner, cookie.Scope{Kind: cookie.Named, ID: "hosts", Part: mac.String()}, flows); err != nil {
				return err
			}
		}
		return nil
	}
	w.Flows(br.Bridge, edit, func(err error) {
		if err != nil {
			maps.Copy(r.failedPeers, macs)
		}
		r.opts.Tasks.FlowsDone("other hosts' DVR MACs on "+br.Name(), err, func() { maps.Copy(r.dirtyPeers, r.failedPeers.Take()) })
	})
}
