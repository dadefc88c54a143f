// Package extmgr gives the L2 agent's extensions their ports, and serves their API objects. Package extrun runs
// each of them on a queue of its own, so that none can stop the agent or another.
//
// A queue holds the latest state of each port rather than events, and so never outgrows the ports.
// A Manager is safe for concurrent use, and only its Await methods wait.
package extmgr

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/extmgr/external"
	"github.com/l2agent/l2agent/agent/internal/extmgr/ownrows"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc"
)

// Options configures a Manager.
type Options struct {
	// Tun is nil when tunnelling is off.
	Int, Tun *flowmgr.Bridge
	// Physical is by physical network.
	Physical map[string]*flowmgr.Bridge
	// Own holds the extensions' own bridges by name, and Rows their ports and mirrors.
	Own    map[string]*flowmgr.Bridge
	Rows   *ownrows.Keeper
	DB     *vswitch.Switch
	Config *config.Config
	Bus    rpc.Bus
	// Remotes is the Source's method.
	Remotes func(networkID string) source.Remotes
	// OnPort is called when WaitingFor may have changed for a port. It must not block.
	OnPort func(portID string)
	// OnSynced is called when an extension has synced. It must not block.
	OnSynced func()
	// Removed holds the owners that are no longer configured. Their flows of a port go with the port.
	Removed []*flowmgr.Owner
	Log     *logrus.Entry
}

// Member is an enabled extension.
type Member struct {
	Extension extensions.Extension
	Owner     *flowmgr.Owner
	Needs     extensions.Needs
	// allocation is filled in by Allot.
	allocation extapi.Allocation
	// required and optional are the operator's choice, which overrides the extension's.
	required, optional bool
}

// Required reports whether a new port stays closed until the extension has handled it.
func (m Member) Required() bool {
	serviceOnly := m.Needs.ServiceOnly
	if program, ok := m.Extension.(*external.Extension); ok {
		serviceOnly = program.ServiceOnly()
	}
	return m.required || !m.optional && !serviceOnly
}

// Manager hands port events to the extensions.
type Manager struct {
	opts Options
	// timeout is the deadline of a callback.
	timeout time.Duration
	// bridges is the order of a callback's writes: outer bridges first.
	bridges  []*flowmgr.Bridge
	workers  []*worker
	qos      qosReconciler
	progress wake.Broadcast

	otherHosts otherHosts
}

// New returns a manager that calls no extension until Run. It sets each owner's Guard, OnConflict and OnPacket.
func New(opts Options, members []Member) *Manager {
	m := &Manager{opts: opts, timeout: opts.Config.Agent.ExtensionTimeout, bridges: slices.Collect(maps.Values(opts.Own))}
	m.bridges = slices.AppendSeq(m.bridges, maps.Values(opts.Physical))
	if opts.Tun != nil {
		m.bridges = append(m.bridges, opts.Tun)
	}
	m.bridges = append(m.bridges, opts.Int)
	m.otherHosts.remotes = opts.Remotes
	m.qos = newQoSReconciler(opts, members)
	for _, member := range members {
		m.workers = append(m.workers, newWorker(m, member))
	}
	return m
}

// Run serves the queues until ctx ends. It waits no longer than the deadline for a stuck extension.
func (m *Manager) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { m.qos.Run(ctx) })
	for _, w := range m.workers {
		wg.Go(func() { w.run(ctx) })
		w.AwaitFirstTry(ctx)
	}
	wg.Wait()
}

// HandlePort queues a new or changed port.
func (m *Manager) HandlePort(p extensions.Port) {
	for _, w := range m.workers {
		w.handlePort(p)
	}
}

// DeletePort queues a port's removal, and drops its flows without waiting for any extension.
func (m *Manager) DeletePort(portID string) {
	for _, w := range m.workers {
		// In this order, an edit that still finds the port there comes before the drop.
		w.deletePort(portID)
		w.dropScope(portID)
		m.opts.Rows.Drop(w.Owner.Name, pipeline.PortScope(portID))
	}
	tag := pipeline.PortScope(portID).Tag()
	for _, owner := range m.opts.Removed {
		m.markStale(owner, func(t cookie.Tag) bool { return t == tag })
	}
}

// markStale removes the last run's flows that are picked, though their owner has not synced.
func (m *Manager) markStale(owner *flowmgr.Owner, picks func(cookie.Tag) bool) {
	for _, b := range m.bridges {
		c := b.NewChange()
		c.MarkStale(owner, picks)
		b.Submit(c)
	}
}

// Resync queues every port again.
func (m *Manager) Resync() {
	for _, w := range m.workers {
		w.Resync()
	}
}

// WaitingFor names an extension that a new port is still waiting for, or is empty.
// With overdue set, only a required extension counts.
func (m *Manager) WaitingFor(portID string, overdue bool) string {
	for _, w := range m.workers {
		if w.holdsUp(portID, overdue) {
			return w.Owner.Name
		}
	}
	return ""
}
