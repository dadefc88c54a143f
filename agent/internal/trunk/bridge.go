package trunk

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"

	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// bridge is a trunk bridge, and what the last pass made of it.
type bridge struct {
	name string
	// row is the Bridge as last seen.
	row vswitch.Bridge
	// guest is the guest's interface, and parent the id of its port. Both are zero if there is none.
	guest  vswitch.Port
	parent string
	// replacedPatch is the UUID of the parent's patch port as it was when the guest's interface was last replaced.
	replacedPatch string

	// settled is false while the server has yet to say which subports there are to be.
	settled bool
	trunk   source.Trunk
	// links are those that are plugged, the parent's first.
	links  []link
	faults faults

	status source.TrunkStatus
	logged faults

	// manager is nil until the bridge's OpenFlow socket has been seen.
	manager *flowmgr.Bridge
	stop    context.CancelFunc
	written map[cookie.Scope][]flow.Flow
}

// findGuest picks the guest's interface. Of several, the one in use keeps its place.
func (b *bridge) findGuest(ports []vswitch.Port) (guest vswitch.Port) {
	for _, row := range ports {
		id := row.ExternalIDs[pipeline.PortIDKey]
		if !isPatch(row) && validID.MatchString(id) && (guest.Name == "" || row.UUID == b.guest.UUID) {
			guest = row
		}
	}
	return guest
}

// removeLinks works out the links that a bridge is to have, and removes the others.
func (m *Manager) removeLinks(r rows, b *bridge) {
	ports := m.DB.Ports(b.name)
	guest := b.findGuest(ports)
	// Whoever plugs a guest in again waits to hear its port come up, which takes a new interface on br-int.
	if b.guest.UUID != "" && b.guest.UUID != guest.UUID {
		old, _ := r.Port(newLink(parentPrefix, b.parent, "", 0).near)
		b.replacedPatch = old.UUID
	}
	m.setParent(b, guest.ExternalIDs[pipeline.PortIDKey])
	b.guest = guest
	b.settled = true
	b.trunk = source.Trunk{}
	b.links = nil
	b.faults = faults{}
	if b.parent != "" {
		m.readTrunk(b)
	}

	wanted := set.Of[string]()
	for _, l := range b.links {
		wanted.Add(l.near + l.portID)
	}
	// Subports that are not known yet stay, unless they were another parent's.
	parentLink, _ := r.Port(newLink(parentPrefix, b.parent, "", 0).near)
	keep := !b.settled && parentLink.Bridge == b.name
	for _, row := range ports {
		if !isPatch(row) {
			continue
		}
		ok := wanted.Has(row.Name + row.ExternalIDs[pipeline.PortIDKey])
		if row.UUID == b.replacedPatch || !ok && (!keep || row.Name[:2] == parentPrefix) {
			r.unplug(row.Name)
		}
	}
}

// readTrunk asks the Source which links a bridge with a guest needs. The parent's needs no answer: on br-int it
// is shut until its port is bound here.
func (m *Manager) readTrunk(b *bridge) {
	b.links = []link{newLink(parentPrefix, b.parent, b.guest.ExternalIDs[macKey], 0)}
	trunk, known := m.Source.Trunk(b.parent)
	switch parent := m.Source.Port(b.parent); {
	case parent.State == source.Unbound:
		// The server has no say on where a subport is, other than through its parent. A guest that is left
		// behind on this host must not keep them.
	case parent.State == source.Pending || !known:
		b.settled = false
	case trunk.ID == "":
		b.faults[b.parent] = "the port is the parent of no trunk, but is plugged into a trunk bridge; plug the guest in again"
	default:
		links, refused := subportLinks(trunk.Subports)
		b.trunk = trunk
		b.links = append(b.links, links...)
		b.faults = refused
	}
}

// addLinks makes the links that removeLinks has worked out.
func (m *Manager) addLinks(r rows, b *bridge) {
	r.prepare(b.name)
	if b.parent == "" {
		return
	}
	r.admit(b.guest)
	var plugged []link
	for _, l := range b.links {
		if fault := r.plug(b.name, l); fault != "" {
			b.faults[l.portID] = fault
		} else {
			plugged = append(plugged, l)
		}
	}
	b.links = plugged
	if b.trunk.ID != "" {
		r.describe(b.guest, b.trunk.ID, plugged)
	}
}

// writeFlows does not wait for the switch: no link depends on these flows.
func (m *Manager) writeFlows(ctx context.Context, b *bridge) error {
	if b.manager == nil && !m.hasSocket(b) {
		// With the switch's sockets out of reach the bridge goes without flows: given a controller, it would
		// stop switching whenever it lost that.
		return nil
	}
	if b.manager == nil {
		m.connect(ctx, b)
	}
	want := flows(b.links)
	c := b.manager.NewChange()
	for scope, list := range want {
		if reflect.DeepEqual(list, b.written[scope]) {
			continue
		}
		if err := c.Set(m.Owner, scope, list); err != nil {
			return fmt.Errorf("flows of %s: %w", b.name, err)
		}
	}
	for scope, list := range b.written {
		if want[scope] == nil && b.settled {
			c.Drop(m.Owner, scope)
		} else if want[scope] == nil {
			want[scope] = list
		}
	}
	if b.settled {
		c.Synced(m.Owner)
		c.CoreSynced()
	}
	b.manager.Submit(c)
	b.written = want
	return nil
}

// hasSocket reports whether the bridge's socket is there, and open to this process.
func (m *Manager) hasSocket(b *bridge) bool {
	socket := filepath.Join(m.Config.OVS.RunDir, b.name+".mgmt")
	return unix.Faccessat(unix.AT_FDCWD, socket, unix.W_OK, unix.AT_EACCESS) == nil
}

// connect starts a bridge's flow manager.
func (m *Manager) connect(ctx context.Context, b *bridge) {
	ovs := m.Config.OVS
	manager := flowmgr.New(flowmgr.Options{
		Name: b.name, Owners: []*flowmgr.Owner{m.Owner},
		RequestTimeout: ovs.OFRequestTimeout, ProbeInterval: ovs.OFInactivityProbe, FlowRestoreWait: m.DB.FlowRestoreWait, Log: m.Log,
		Dial: func(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) { return m.Dial(ctx, b.name, h) },
	})
	enable := manager.NewChange()
	enable.EnableWrites(nil)
	manager.Submit(enable)
	ctx, b.stop = context.WithCancel(ctx)
	m.children.Go(func() { manager.Run(ctx) })
	b.manager = manager
	m.mu.Lock()
	defer m.mu.Unlock()
	m.managers[b.name] = manager
}
