package routers

import (
	"github.com/l2agent/l2agent/agent/internal/flows/dvr"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// routerInterface is a distributed router's port. It has the same MAC address on every host, so the outer bridge
// has flows that confine that address to this one.
type routerInterface struct {
	port   pipeline.Port
	uplink *topology.Bridge
	// confined is true once the switch has acknowledged those flows.
	confined bool
}

// Confined reports whether a port may open: it is no router's, or its MAC address cannot leave the host.
func (r *Routers) Confined(p pipeline.Port) bool {
	if r == nil || !dvr.IsRouter(p.Port) {
		return true
	}
	i := r.interfaces[p.ID]
	return i != nil && i.confined
}

// Track has the next Sync confine a port if it is a router's, and stop doing so if it no longer is.
func (r *Routers) Track(p pipeline.Port, uplink *topology.Bridge) {
	if r == nil {
		return
	}
	switch i := r.interfaces[p.ID]; {
	case i == nil && !dvr.IsRouter(p.Port):
		return
	case i == nil:
		r.interfaces[p.ID] = &routerInterface{port: p, uplink: uplink}
	case dvr.IsRouter(p.Port):
		i.port = p
	default:
		delete(r.interfaces, p.ID)
	}
	r.dirtyInterfaces.Add(p.ID)
}

// SetPort is called whenever a port's own flows are written.
func (r *Routers) SetPort(p pipeline.Port, uplink *topology.Bridge) {
	if r == nil {
		return
	}
	r.planner.SetPort(p)
	r.Track(p, uplink)
}

// RemovePort is called when they are removed.
func (r *Routers) RemovePort(id string) {
	if r != nil {
		r.planner.RemovePort(id)
	}
}

// Detach is called after that, if the port is leaving. A router's address stays confined until br-int has stopped
// admitting it.
func (r *Routers) Detach(w *reconcile.Writes, id string) {
	if r == nil || r.interfaces[id] == nil {
		return
	}
	delete(r.interfaces, id)
	delete(r.dirtyInterfaces, id)
	w.Barrier(r.opts.Bridges.Int.Bridge, func() {
		r.dirtyInterfaces.Add(id)
		r.opts.Bell.Ring()
	})
}

func (r *Routers) confine(w *reconcile.Writes, id string) {
	scope := pipeline.PortScope(id)
	task := "flows of router port " + id
	i := r.interfaces[id]
	if old := r.confinedOn[id]; old != nil && (i == nil || i.uplink != old) {
		w.Always(old.Bridge, func(c *flowmgr.Change) { c.Drop(r.owner, scope) })
	}
	if i == nil {
		delete(r.confinedOn, id)
		r.opts.Tasks.Clear(task)
		return
	}
	r.confinedOn[id] = i.uplink
	edit := func(c *flowmgr.Change) error { return c.Set(r.owner, scope, dvr.OuterRouter(i.port, r.own)) }
	w.Flows(i.uplink.Bridge, edit, func(err error) {
		r.opts.Tasks.FlowsDone(task, err, func() { r.dirtyInterfaces.Add(id) })
		wasConfined := i.confined
		i.confined = err == nil
		if i.confined && !wasConfined {
			r.opts.OnConfined(id)
		}
	})
}
