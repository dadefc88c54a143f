// Package trunk wires the bridges that os-vif makes for the guests of Neutron's trunks.
//
// A trunk's parent and each of its subports get a pair of patch ports to br-int. The end on the trunk bridge is an
// access port of the guest's tag, and the end on br-int is a port like any other, which the loop filters and reports.
// The bridges themselves are os-vif's: only it knows whether a guest is about to use one, so none is ever deleted here.
//
// A Manager is level-triggered like the loop, and runs beside it. Its methods are safe for concurrent use.
package trunk

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/source"
)

// Options holds what a Manager works with.
type Options struct {
	Config *config.Config
	DB     *vswitch.Switch
	Source source.TrunkSource
	Owner  *flowmgr.Owner
	// Dead is the VLAN setting that shuts a port.
	Dead vswitch.VLANSpec
	// Dial makes one attempt to reach a bridge.
	Dial func(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error)
	// Port returns the state of a port on br-int, which is zero if there is none.
	Port func(id string) control.Port
	// OnProblem hears what is wrong with something, or nil, and reports whether that is new.
	OnProblem func(what string, err error) bool
	Log       *logrus.Entry
}

// Manager keeps the trunks of one host wired.
type Manager struct {
	Options
	bell     wake.Bell
	children sync.WaitGroup

	// mu protects what others hand to Run or read from it.
	mu       sync.Mutex
	pending  changes
	managers map[string]*flowmgr.Bridge

	bridges map[string]*bridge
	// brInt is the Bridge as last seen.
	brInt vswitch.Bridge
	// bridgeOf holds the trunk bridge on which each port was last seen.
	bridgeOf map[string]string
	// failed holds the changes of a pass whose write has to be tried again.
	failed changes
}

// changes is what has changed since the last pass.
type changes struct {
	bridges, everything bool
	// interfaces holds names, and parents port ids.
	interfaces, parents set.Set[string]
}

func noChanges() changes { return changes{interfaces: set.Of[string](), parents: set.Of[string]()} }

// New subscribes to trunks, so the Source must not be running yet.
func New(opts Options) *Manager {
	m := &Manager{
		Options: opts, bell: wake.NewBell(), pending: noChanges(),
		managers: map[string]*flowmgr.Bridge{}, bridges: map[string]*bridge{}, bridgeOf: map[string]string{},
	}
	m.Source.WatchTrunks(func(parentID string) { m.note(func(n *changes) { n.parents.Add(parentID) }) })
	return m
}

func (m *Manager) note(edit func(*changes)) {
	m.mu.Lock()
	edit(&m.pending)
	m.mu.Unlock()
	m.bell.Ring()
}

// SwitchChanged passes on what the loop has read from OVSDB.
func (m *Manager) SwitchChanged(c vswitch.Changes) {
	if len(c.Ports) == 0 && !c.Bridges && !c.Connection {
		return
	}
	m.note(func(n *changes) {
		n.bridges = n.bridges || c.Bridges
		n.everything = n.everything || c.Connection
		n.interfaces.Add(c.Ports...)
	})
}

// PortChanged says that the loop has looked at the port on an interface.
func (m *Manager) PortChanged(name string) {
	if _, _, ok := ends(name); ok {
		m.note(func(n *changes) { n.interfaces.Add(name) })
	}
}

// Bridges returns the flow managers of the trunk bridges, sorted by name.
func (m *Manager) Bridges() (all []*flowmgr.Bridge) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.managers)) {
		all = append(all, m.managers[name])
	}
	return all
}

// Run keeps the trunks wired until ctx ends. It leaves all flows and rows in place.
func (m *Manager) Run(ctx context.Context) {
	defer m.children.Wait()
	poll := time.NewTicker(m.Config.Agent.PollingInterval)
	defer poll.Stop()
	for {
		polled := false
		select {
		case <-m.bell:
		case <-poll.C:
			polled = true
		case <-ctx.Done():
			return
		}
		m.pass(ctx, polled)
	}
}

// pass brings all that is dirty up to date, in one transaction.
func (m *Manager) pass(ctx context.Context, polled bool) {
	if !m.DB.Connected() {
		return // The changes keep until the connection rings.
	}
	m.mu.Lock()
	n := m.pending
	m.pending = noChanges()
	m.mu.Unlock()
	// A write fails if one of its bridges has just gone, and the others should not wait for a poll.
	if polled || n.everything || n.bridges {
		n.everything = n.everything || m.failed.everything
		maps.Copy(n.interfaces, m.failed.interfaces)
		m.failed = changes{}
	}

	r := rows{Tx: m.DB.Begin(), brInt: m.Config.OVS.IntegrationBridge, dead: m.Dead}
	dirty := m.findDirty(n, polled)
	for name := range n.interfaces {
		if near, far, ok := ends(name); ok {
			r.removeOrphan(near, far)
		}
	}
	// All that leave go first, as a subport may be moving from one trunk to another.
	for _, b := range dirty {
		m.removeLinks(r, b)
	}
	var errs []error
	for _, b := range dirty {
		m.addLinks(r, b)
		errs = append(errs, m.writeFlows(ctx, b))
	}
	_, err := r.Commit(ctx)
	if ctx.Err() != nil {
		return
	}
	err = errors.Join(append(errs, err)...)
	if err != nil {
		maps.Copy(n.interfaces, m.failed.interfaces)
		m.failed = changes{everything: true, interfaces: n.interfaces}
		// It is no fault that os-vif has removed a bridge meanwhile.
		if errors.Is(err, vswitch.ErrNoBridge) {
			return
		}
		isNew := m.OnProblem("trunks", err)
		if isNew {
			m.Log.WithError(err).Error("wiring trunks failed; retrying")
		}
		return
	}
	if !m.failed.everything {
		m.OnProblem("trunks", nil)
	}
	for _, b := range dirty {
		m.report(b)
	}
}

// findDirty follows the bridges that come and go, and returns those that the changes concern.
func (m *Manager) findDirty(n changes, polled bool) (dirty []*bridge) {
	marked := set.Of[string]()
	freed := false
	if n.bridges || n.everything {
		marked = m.findBridges()
	}
	for name := range n.interfaces {
		near, _, isEnd := ends(name)
		marked.Add(m.bridgeOf[name], m.bridgeOf[near])
		row, exists := m.DB.Port(name)
		delete(m.bridgeOf, name)
		if isBridge(row.Bridge) {
			m.bridgeOf[name] = row.Bridge
			marked.Add(row.Bridge)
		}
		freed = freed || isEnd && !exists
	}
	for _, name := range slices.Sorted(maps.Keys(m.bridges)) {
		b := m.bridges[name]
		changed := marked.Has(name) || n.parents.Has(b.parent)
		// What stands in a port's way may be on any bridge.
		blocked := len(b.faults) > 0 && (freed || polled)
		if changed || blocked || n.everything || polled && b.manager == nil && m.hasSocket(b) {
			dirty = append(dirty, b)
		}
	}
	return dirty
}

// findBridges returns the names of those that are new or changed, which is all of them if br-int is.
func (m *Manager) findBridges() set.Set[string] {
	found, changed := set.Of[string](), set.Of[string]()
	brInt, _ := m.DB.Bridge(m.Config.OVS.IntegrationBridge)
	all := brInt.UUID != m.brInt.UUID || brInt.DatapathType != m.brInt.DatapathType
	m.brInt = brInt
	for _, row := range m.DB.Bridges() {
		if !isBridge(row.Name) || m.isConfigured(row.Name) {
			continue
		}
		found.Add(row.Name)
		if m.bridges[row.Name] == nil {
			m.bridges[row.Name] = &bridge{name: row.Name}
		}
		if b := m.bridges[row.Name]; all || !reflect.DeepEqual(row, b.row) {
			b.row = row
			changed.Add(row.Name)
		}
	}
	for name, b := range m.bridges {
		if found.Has(name) {
			continue
		}
		m.setParent(b, "")
		delete(m.bridges, name)
		if b.manager != nil {
			b.stop()
		}
		m.mu.Lock()
		delete(m.managers, name)
		m.mu.Unlock()
		m.OnProblem("trunk bridge "+name, nil)
	}
	return changed
}

// isConfigured recognises a bridge of the loop's that happens to be named like a trunk's.
func (m *Manager) isConfigured(name string) bool {
	ovs := m.Config.OVS
	return name == ovs.IntegrationBridge || name == ovs.TunnelBridge ||
		slices.ContainsFunc(ovs.BridgeMappings, func(mapping config.Mapping) bool { return mapping.Bridge == name })
}

// setParent has the Source follow the trunk of a bridge's guest, and not that of the last.
func (m *Manager) setParent(b *bridge, id string) {
	old := b.parent
	if old == id {
		return
	}
	b.parent = id
	b.status = source.TrunkUnsettled
	if id != "" {
		m.Source.FollowTrunk(id)
	}
	if old == "" {
		return
	}
	m.Log.WithFields(logrus.Fields{"bridge": b.name, "port": old}).Info("a trunk's guest is gone")
	for _, other := range m.bridges {
		if other.parent == old {
			return
		}
	}
	m.Source.ForgetTrunk(old)
}
